// The search over degrees, micro-batches and recomputation, and what it reports.
#include "codegen/driver/MeshSearch.h"

#include "codegen/driver/Predict.h"
#include "codegen/driver/StageCuts.h"
#include "codegen/simulate/Simulate.h"
#include "passes/placement/Narrow.h"
#include "tests/codegen/driver/Models.h"

#include <gmock/gmock.h>

namespace allot::test {
namespace {

using testing::ContainsRegex;
using testing::HasSubstr;

constexpr Transformer gpt{.vocabulary = 4096, .length = 1024, .width = 2048, .heads = 16, .layers = 6};

Report::Degrees degreesIn(const Report &report) {
  return report.degrees.value_or(Report::Degrees{.data = 0});
}

TEST(MeshSearch, EstimatesWhatLoweringFinds) {
  Module model = languageModel(gpt);
  for (const char *strategy : {"fsdp", "data=2,tensor=2,pipeline=2"}) {
    CompileOptions options = trainingOn("2x4xa100-80gb:nvswitch:4xib200", 64, strategy);
    options.precision = plan::Precision::Bf16;
    options.microBatch = 4;
    Module prepared = must(prepareModule(model, options));
    must(narrowGraphs(prepared));
    std::unique_ptr<MeshSearch> search = must(MeshSearch::create(prepared, options));
    MeshEstimate estimate = must(search->rank({.strategy = options.strategy}, 1)).front();
    Report estimated = search->reportOf(estimate), lowered = must(search->lower(estimate, false)).report;
    EXPECT_NEAR(estimated.stepMs / lowered.stepMs, 1, 0.1) << strategy;
    EXPECT_NEAR(static_cast<double>(estimated.fullest().peakBytes) /
                    static_cast<double>(lowered.fullest().peakBytes),
                1, 0.1)
        << strategy;
  }
}

TEST(MeshSearch, PutsAPipelineAcrossASlowNetwork) {
  Transformer shape = gpt;
  shape.vocabulary = 512;
  shape.length = 128;
  shape.layers = 4;
  Report report = reportIn(must(compile(languageModel(shape), trainingOn("2x1xa100-80gb:pcie4:eth10", 64))));
  ASSERT_EQ(degreesIn(report).pipeline, 2);
  EXPECT_GT(degreesIn(report).microBatches, 4);
  EXPECT_LT(2 * report.stepMs, report.find("fsdp")->stepMs);
  for (const Report::Stage &stage : report.stages) {
    EXPECT_GT(stage.bubbleMs, 0);
    EXPECT_LE(stage.bubbleMs + stage.computeMs, report.stepMs);
  }
  EXPECT_EQ(report.stages.front().modules.front(), "embedding");
  // A block ends with its result and that result's norm. Only they and the tied table cross, once each way.
  int64_t crossings = 2 * degreesIn(report).interleave - 1;
  EXPECT_NEAR(
      static_cast<double>(report.linkBytes["eth10"]) /
          static_cast<double>(2 * 4 * shape.width * (2 * crossings * 64 * shape.length + shape.vocabulary)),
      1, 0.01);
}

TEST(MeshSearch, IsNotBeatenByOtherDegreesWhereSendsHoldUpSplitLayers) {
  Module model =
      languageModel({.vocabulary = 4096, .length = 4096, .width = 8192, .heads = 64, .layers = 32});
  auto stepMs = [&](llvm::StringRef strategy) {
    CompileOptions options = trainingOn("4x8xh100-sxm:nvswitch:eth25", 64, strategy);
    options.precision = plan::Precision::Bf16;
    return must(predict(model, options)).stepMs;
  };
  double searched = stepMs("auto");
  for (const char *strategy : {"tensor=8,pipeline=4", "data=2,tensor=4,pipeline=4", "tensor=4,pipeline=8"})
    EXPECT_LE(searched, 1.02 * stepMs(strategy)) << strategy;
}

TEST(MeshSearch, RefusesABatchThatCpuDevicesHaveNoRoomBeside) {
  Module model = modelOf([](Builder &b, const ParameterMaker &parameter) {
    return b.matmul(b.input("x", {ElementType::F32, {Extent::batch(), 64}}), parameter("w", {64, 2}));
  });
  CompileOptions options = trainingOn("cpu:2", 100'000);
  for (DeviceModel &device : options.cluster.devices)
    device.memoryBytes = 8 << 20;
  EXPECT_THAT(messageOf(compile(model, options)),
              HasSubstr("its inputs and outputs alone need more memory than the machine's 16.0 MiB"));
  options.batch = 50'000;
  EXPECT_EQ(messageOf(compile(model, options)), "");
}

TEST(MeshSearch, GivesAFasterStageMoreBlocks) {
  CompileOptions options = trainingOn("1xt4+1xrtx3080:pcie4", 8, "pipeline=2");
  options.memoryCapBytes = int64_t{64} << 30;
  options.interleave = 1;
  Report report = must(predict(languageModel(gpt), options));
  ASSERT_EQ(report.stages.size(), 2U);
  EXPECT_THAT(report.stages[0].devices, testing::ElementsAre(1));
  EXPECT_GE(report.stages[0].modules.size(), 2 * report.stages[1].modules.size());
}

TEST(MeshSearch, InterleavesEqualRunsOfBlocks) {
  std::vector<Unit> units(9, Unit{.block = "block"});
  for (int outside : {0, 1, 8})
    units[outside].block.clear();
  EXPECT_THAT(dealChunks(units, {5, 4}, 3), testing::ElementsAre(3, 4, 5, 6, 7, 9));
}

TEST(MeshSearch, RecomputesOnlyAsManyBlocksAsMemoryNeeds) {
  Module model = languageModel(gpt);
  CompileOptions options = trainingOn("1xa100-80gb", 16);
  options.microBatch = 16;
  Report free = must(predict(model, options));
  EXPECT_EQ(degreesIn(free).selectiveBlocks + degreesIn(free).fullBlocks, 0);
  options.memoryCapBytes = free.fullest().peakBytes - free.fullest().memory.activationBytes / 10;
  Report capped = must(predict(model, options));
  EXPECT_TRUE(capped.fits());
  EXPECT_THAT(degreesIn(capped).selectiveBlocks + degreesIn(capped).fullBlocks,
              testing::AllOf(testing::Gt(0), testing::Lt(6)));
  EXPECT_GT(capped.stepMs, free.stepMs);
}

TEST(MeshSearch, TakesMicroBatchesWhereTheBatchDoesNotFit) {
  Report report = must(predict(languageModel(gpt), trainingOn("1xt4", 256)));
  EXPECT_TRUE(report.fits());
  EXPECT_GT(degreesIn(report).microBatches, 1);
}

TEST(MeshSearch, SaysWhatFillsMemoryAndWhatWouldFit) {
  Module model = languageModel(gpt);
  CompileOptions options = trainingOn("4xt4:pcie3", 16, "ddp");
  options.memoryCapBytes = int64_t{3} << 30;
  EXPECT_THAT(messageOf(compile(model, options)),
              ContainsRegex("has 3.00 GiB: 2.3. GiB of optimizer state, .* of weights.*leave out --strategy, "
                            "for a plan of about"));
  options = trainingOn("1xt4", 16);
  options.memoryCapBytes = int64_t{3} << 30;
  EXPECT_THAT(messageOf(compile(model, options)),
              ContainsRegex("not even one row at a time fits, .* at least [23] such devices"));
}

TEST(MeshSearch, RefusesDegreesThatCannotBe) {
  Module model = languageModel({.vocabulary = 8, .length = 4, .width = 8, .heads = 2, .layers = 1});
  auto faultOf = [&](const CompileOptions &options) { return messageOf(compile(model, options)); };
  EXPECT_THAT(faultOf(trainingOn("cpu:4", 8, "data=2,tensor=4")),
              HasSubstr("that takes 8 devices, and cpu:4 has 4"));
  EXPECT_THAT(faultOf(trainingOn("cpu:8", 8, "pipeline=8")),
              HasSubstr("layers with parameters, which is too few for 8 stages"));
  CompileOptions options = trainingOn("cpu:2", 8, "pipeline=2");
  options.interleave = 4;
  EXPECT_THAT(faultOf(options), HasSubstr("too few for 2 stages of 4 runs each"));
  options.pins = {must(parsePin("head=device:0"))};
  EXPECT_THAT(faultOf(options), HasSubstr("leave out --pin, or the pipeline"));
  options = trainingOn("cpu:2", 8, "fsdp");
  options.sharding = Sharding::Optimizer;
  EXPECT_THAT(faultOf(options), HasSubstr("contradicts --shard optimizer"));
}

TEST(Symmetry, OneDeviceOfEachClassGivesTheTimeOfAll) {
  Transformer shape = gpt;
  shape.layers = 2;
  // Three replicas share the four rows of a micro-batch unevenly, and a host has one adapter for two of them.
  CompileOptions options = trainingOn("3x4xa100-80gb:nvswitch:ib200", 22, "data=3,tensor=2,pipeline=2");
  options.microBatch = 2;
  plan::Plan plan = must(compile(languageModel(shape), options));
  Timeline few = simulate(plan, plan.programs[0], options.cluster);
  EXPECT_LT(std::set(few.standIns.begin(), few.standIns.end()).size(), 12U);
  for (auto [position, device] : llvm::enumerate(options.cluster.devices))
    device.launchSeconds += 1e-18 * static_cast<double>(position);
  Timeline all = simulate(plan, plan.programs[0], options.cluster);
  EXPECT_EQ(std::set(all.standIns.begin(), all.standIns.end()).size(), 12U);
  EXPECT_NEAR(few.seconds / all.seconds, 1, 0.01);
}

TEST(Symmetry, ALongLoopTakesWhatItsRoundsAddUpTo) {
  Transformer shape = gpt;
  shape.layers = 2;
  CompileOptions options = trainingOn("2xa100-80gb:nvlink", 1000, "pipeline=2");
  options.microBatch = options.interleave = 1;
  plan::Plan plan = must(compile(languageModel(shape), options));
  auto runOf = [&](int64_t batch) {
    plan.maxBatch = batch;
    return simulate(plan, plan.programs[0], options.cluster);
  };
  Timeline whole = runOf(1000), eight = runOf(8), ten = runOf(10);
  EXPECT_EQ(whole.microBatchCount, 6);
  EXPECT_EQ(ten.microBatchCount, 10);
  EXPECT_NEAR(whole.seconds / (ten.seconds + 495 * (ten.seconds - eight.seconds)), 1, 0.002);
}

TEST(Figures, AStepIsOneWholeUpdate) {
  Module model = languageModel({.vocabulary = 4096, .length = 1024, .width = 1024, .heads = 16, .layers = 1});
  CompileOptions options = trainingOn("1xa100-80gb", 8);
  Report one = reportIn(must(compile(model, options)));
  options.accumulation = 3;
  Report three = reportIn(must(compile(model, options)));
  EXPECT_NEAR(three.stepMs / one.stepMs, 3, 0.05);
  EXPECT_NEAR(three.tokensPerSecond() / one.tokensPerSecond(), 1, 0.02);
  EXPECT_DOUBLE_EQ(one.tokensPerSecond(), 8 * 1024 * 1e3 / one.stepMs);

  // Six operations for each weight and token, and attention's two products over half of the pairs.
  double weightCount = (12 * 1024 + 4096) * 1024.0;
  EXPECT_NEAR(one.flops / (8 * 1024 * 6 * (weightCount + 1024 * 1024)), 1, 0.06);
  EXPECT_DOUBLE_EQ(one.shareOfPeak(), one.flops / (one.stepMs / 1e3) / 19.5e12);
  for (const Report &report : {one, three}) {
    const Report::Device &device = report.devices.front();
    EXPECT_EQ(device.memory.total(), device.peakBytes);
    EXPECT_NEAR(static_cast<double>(device.memory.weightBytes) / (4 * weightCount), 1, 0.01);
    EXPECT_NEAR(static_cast<double>(device.memory.optimizerBytes) / (8 * weightCount), 1, 0.01);
  }
  EXPECT_GE(static_cast<double>(three.devices.front().memory.gradientBytes), 4 * weightCount);
}

TEST(Baselines, SplitAFixedBatch) {
  Module model = modelOf([](Builder &b, const ParameterMaker &parameter) {
    Value x = b.input("x", {ElementType::F32, {4096, 512}});
    return b.add(b.matmul(x, parameter("weight", {512, 1024})), parameter("bias", {1024}));
  });
  plan::Plan plan = must(compile(model, trainingOn("4xv100:nvlink", 4096, "ddp")));
  Report report = reportIn(plan);
  EXPECT_EQ(report.segments.front().placement, "data-parallel");
  EXPECT_EQ(plan.programs[0].inputs[0].copies[0].state, plan::Distributed::Split);
  EXPECT_LT(report.computeMs, 0.4 * report.find("single")->computeMs);
}

} // namespace
} // namespace allot::test
