// What the search decides on described machines, where an expert's answer is known.
#include "codegen/driver/Compile.h"
#include "codegen/driver/Predict.h"
#include "frontend/Import.h"
#include "ir/cluster/ClusterFile.h"
#include "ir/graph/Text.h"
#include "tests/codegen/driver/Models.h"
#include "tests/support/Objectives.h"

#include <gmock/gmock.h>
#include <llvm/Support/Format.h>

namespace allot::test {
namespace {

using testing::HasSubstr;

const plan::Distributed &homeOf(const plan::Plan &plan, llvm::StringRef name) {
  auto found = llvm::find_if(plan.variables,
                             [&](const plan::Variable &known) { return known.signature.name == name; });
  return plan.variables.at(found - plan.variables.begin()).home;
}

/// Such as "3,|16|,128": the extents, with bars round what the devices of a row share out.
std::string splitOf(const plan::Distributed &home) {
  int shared = home.state == plan::Distributed::Split ? home.axis : home.withinAxis;
  std::string text;
  for (auto [axis, extent] : llvm::enumerate(home.extents))
    text += (axis > 0 ? "," : "") + (std::cmp_equal(axis, shared) ? "|" + extent.str() + "|" : extent.str());
  return text;
}

// The two machines of docs/placement.md.
TEST(Decisions, PutAClassifierOnOneGpuOrShardIt) {
  auto holdersOn = [](llvm::StringRef cluster) {
    CompileOptions options = trainingOn(cluster, 256);
    optimizerOf(options) = {};
    plan::Plan plan = must(compile(example("alexnet"), options));
    const plan::Distributed &home = homeOf(plan, "classifier.1.weight");
    EXPECT_EQ(homeOf(plan, "features.0.weight").group.size(), plan.deviceCount());
    return std::pair(home.group.size(), home.state);
  };
  EXPECT_EQ(holdersOn("2xrtx4090:pcie3-nop2p"), std::pair(1, plan::Distributed::Replicated));
  EXPECT_EQ(holdersOn("4xrtx2080ti:pcie3-nop2p"), std::pair(4, plan::Distributed::Split));
}

constexpr Transformer wide{.vocabulary = 32000, .length = 512, .width = 4096, .heads = 32, .layers = 2};

TEST(Decisions, SplitATransformerByHeadsHiddenWidthAndVocabulary) {
  plan::Plan plan = must(compile(languageModel(wide), trainingOn("8xa100-80gb:nvswitch", 1)));
  EXPECT_EQ(splitOf(homeOf(plan, "blocks.1.qkv.weight")), "4096,3,|32|,128");
  EXPECT_EQ(splitOf(homeOf(plan, "blocks.1.out.weight")), "|32|,128,4096");
  EXPECT_EQ(splitOf(homeOf(plan, "blocks.1.up.weight")), "4096,|16384|");
  EXPECT_EQ(splitOf(homeOf(plan, "blocks.1.down.weight")), "|16384|,4096");
  EXPECT_EQ(splitOf(homeOf(plan, "embedding.weight")), "|32000|,4096");
  EXPECT_EQ(splitOf(homeOf(plan, "optimizer.exp_avg.embedding.weight")), "|32000|,4096");
  EXPECT_TRUE(reportIn(plan).searchExact);
}

TEST(Decisions, KeepTheModelWithinAHostAndTheBatchAcrossHosts) {
  Transformer shape = wide;
  shape.length = 4096;
  plan::Plan plan = must(compile(languageModel(shape), trainingOn("2x4xa100-80gb:nvswitch:ib200", 2)));
  const plan::Distributed &home = homeOf(plan, "blocks.1.up.weight");
  EXPECT_EQ(home.group.str(), "{0,1,2,3;4,5,6,7}");
  EXPECT_EQ(splitOf(home), "4096,|16384|");
}

constexpr const char *mixedMachine = R"({"version": 1, "links": [{"link": "pcie4"}], "devices": [
    {"name": "slow", "memory": "%s", "fp32_tflops": 10, "memory_gb_per_s": 500},
    {"name": "fast", "memory": "%s", "fp32_tflops": 30, "memory_gb_per_s": 1500}]})";

Cluster mixedCluster(const char *slowMemory, const char *fastMemory) {
  std::string text;
  llvm::raw_string_ostream(text) << llvm::format(mixedMachine, slowMemory, fastMemory);
  return must(parseClusterFile(text, "mixed"));
}

TEST(Decisions, GiveAFasterDeviceMoreRows) {
  plan::Plan plan = must(compile(example("resnet18"), trainingOn(mixedCluster("40GiB", "40GiB"), 256)));
  const DeviceGroup &group = plan.programs[0].inputs[0].copies[0].group;
  EXPECT_NEAR(group.shard(256, 1).size, 192, 2);
  Report report = reportIn(plan);
  EXPECT_LT(1.7 * report.stepMs, report.find("ddp")->stepMs);
}

TEST(Decisions, GiveASmallerDeviceFewerRowsIfTheyDoNotFit) {
  CompileOptions options = trainingOn(mixedCluster("40GiB", "3.5GiB"), 256);
  options.recomputation = Recomputation::None;
  Report report = reportIn(must(compile(example("resnet18"), options)));
  EXPECT_TRUE(report.fits());
  EXPECT_GT(report.devices[0].peakBytes, report.devices[1].capacityBytes);
  EXPECT_LT(report.stepMs, report.find("single")->stepMs);
}

TEST(Decisions, ShardUnderACapAndSayWhatThatMayCost) {
  Module model = languageModel({.vocabulary = 512, .length = 64, .width = 1024, .heads = 16, .layers = 4});
  CompileOptions options = trainingOn("4xv100:pcie3", 256);
  options.recomputation = Recomputation::None;
  options.microBatch = options.batch;
  Report free = must(predict(model, options));
  options.memoryCapBytes = free.devices[0].peakBytes * 92 / 100;
  Report capped = reportIn(must(compile(model, options)));
  EXPECT_TRUE(capped.fits());
  EXPECT_GT(capped.devices[0].peakBytes, *options.memoryCapBytes * 8 / 10);
  EXPECT_GT(capped.segments.front().shardedBytes, 0);
  EXPECT_LE(capped.searchGap, 1 - free.stepMs / capped.stepMs);
  EXPECT_EQ(capped.searchExact, capped.searchGap == 0);
}

TEST(Decisions, NameTheBatchThatFitsWhenNothingDoes) {
  Module model = example("digits");
  CompileOptions options = trainingOn("2xt4:pcie3", 50000);
  options.memoryCapBytes = 100 << 20;
  options.recomputation = Recomputation::None;
  int64_t largest = must(largestBatch(model, options));
  std::string message = messageOf(compile(model, options));
  ASSERT_THAT(message, testing::ContainsRegex(
                           "smallest plan found needs .* use --batch [0-9]+, which fits, or use more"));
  options.batch = std::stoll(message.substr(message.rfind("--batch ") + 8));
  EXPECT_LE(std::abs(options.batch - largest), largest / 50);
  EXPECT_EQ(messageOf(compile(model, options)), "");
  options.batch = largest * 105 / 100;
  EXPECT_FALSE(must(predict(model, options)).fits());

  options.memoryCapBytes = 1 << 10;
  EXPECT_EQ(must(largestBatch(model, options)), 0);
  EXPECT_THAT(messageOf(compile(model, options)), HasSubstr("not even one row at a time fits"));
}

TEST(Inference, SharesOneBatchForLatencyAndRunsReplicasForThroughput) {
  Module model = example("vgg16");
  CompileOptions options{.cluster = must(parseCluster("4xa100-80gb:nvswitch")), .batch = 1};
  Report latency = reportIn(must(compile(model, options)));
  EXPECT_EQ(latency.replicas, 1);
  EXPECT_LT(latency.stepMs, latency.find("single")->stepMs);

  options.goal = InferenceGoal::Throughput;
  plan::Plan plan = must(compile(model, options));
  Report throughput = reportIn(plan);
  EXPECT_EQ(throughput.replicas, 4);
  EXPECT_EQ(plan.maxBatch, 4);
  EXPECT_THAT(throughput.collectives, testing::Each(testing::Pair(testing::_, 0)));
  EXPECT_GT(4 / throughput.stepMs, 1 / latency.stepMs);

  // Half a model fits a device, and a whole one does not.
  options.memoryCapBytes = 420 << 20;
  EXPECT_EQ(must(predict(model, options)).replicas, 2);
  options.objectives = {objectiveForModel({})};
  EXPECT_THAT(messageOf(compile(model, options)), HasSubstr("--objective throughput: it is for inference"));
}

TEST(Inference, LeavesRoomToKeepItsRoundedWeights) {
  Module model = languageModel({.vocabulary = 512, .length = 2048, .width = 2048, .heads = 16, .layers = 1});
  CompileOptions options{.cluster = must(parseCluster("4xh100-sxm:nvswitch")),
                         .precision = plan::Precision::Bf16};
  options.pins = {must(parsePin("head=model-parallel"))};
  options.memoryCapBytes = must(predict(model, options)).fullest().peakBytes * 9 / 10;
  EXPECT_GT(must(compile(model, options)).programs[0].setupStepCount, 0);
}

TEST(Inference, HasNoReplicasWhereRowsAffectEachOther) {
  Module model = must(parseModule(R"(graph @infer(%x: f32[B,4096,4096]) {
      %y = softmax %x {axis = 0}
      return %y
    })",
                                  "rows.ir"));
  CompileOptions options{.cluster = must(parseCluster("2xv100:nvlink")), .batch = 4};
  options.goal = InferenceGoal::Throughput;
  EXPECT_EQ(must(compile(model, options)).maxBatch, 4);
}

} // namespace
} // namespace allot::test
