// What the compiler makes of the example models, read from their plans.
#include "codegen/driver/Compile.h"

#include "codegen/report/Report.h"
#include "frontend/Import.h"
#include "passes/Pipeline.h"
#include "tests/codegen/driver/Models.h"
#include "tests/support/Errors.h"
#include "tests/support/Objectives.h"

#include <gmock/gmock.h>

namespace allot::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

constexpr llvm::StringLiteral slowLinks = "4xrtx2080ti:pcie3-nop2p";

CompileOptions training(llvm::StringRef cluster, int64_t batch, llvm::StringRef strategy = "auto") {
  return {.cluster = must(parseCluster(cluster)),
          .batch = batch,
          .objectives = {objectiveForModel({}, {.momentum = 0.9})},
          .strategy = must(parseStrategy(strategy))};
}

Report reportOf(const plan::Plan &plan) { return must(parseReport(plan.report, "plan")); }

const Report::Segment &segmentOf(const Report &report, const std::string &parameter) {
  auto found = llvm::find_if(report.segments, [&](const Report::Segment &segment) {
    return llvm::is_contained(segment.parameters, parameter);
  });
  return report.segments.at(found - report.segments.begin());
}

template <class Work> std::vector<const Work *> stepsOf(const plan::Plan &plan) {
  std::vector<const Work *> found;
  for (const plan::Step &step : plan.programs[0].steps)
    if (const Work *work = std::get_if<Work>(&step.work))
      found.push_back(work);
  return found;
}

TEST(Search, KeepsAHeavyClassifiersGradientsOffASlowLink) {
  Report report = reportOf(must(compile(example("alexnet"), training(slowLinks, 256))));
  EXPECT_EQ(segmentOf(report, "features.0.weight").placement, "data-parallel");
  EXPECT_THAT(segmentOf(report, "features.0.weight").devices, ElementsAre(0, 1, 2, 3));
  EXPECT_THAT(segmentOf(report, "classifier.1.weight").placement, testing::AnyOf("device", "model-parallel"));
  for (const Report::Baseline &baseline : report.baselines)
    EXPECT_LT(1.5 * report.stepMs, baseline.stepMs) << baseline.name;
}

TEST(Search, LeavesATinyModelOnOneDeviceAndTheOthersUntouched) {
  Report report = reportOf(must(compile(example("digits"), training(slowLinks, 16))));
  ASSERT_EQ(report.segments.size(), 1U);
  EXPECT_THAT(report.segments[0].modules, ElementsAre("features", "classifier", "(loss)"));
  EXPECT_THAT(report.collectives, testing::Each(testing::Pair(testing::_, 0)));
  EXPECT_EQ(report.devices[1].peakBytes, 0);
}

TEST(Search, TradesTimeForMemoryUnderACap) {
  Module model = example("resnet18");
  CompileOptions options = training(slowLinks, 4);
  optimizerOf(options).kind = OptimizerOptions::AdamW;
  Report free = reportOf(must(compile(model, options)));
  options.memoryCapBytes = free.devices[0].peakBytes * 6 / 10;
  Report capped = reportOf(must(compile(model, options)));
  EXPECT_THAT(capped.devices, testing::Each(testing::Field(&Report::Device::peakBytes,
                                                           testing::Le(*options.memoryCapBytes))));
  EXPECT_GT(capped.stepMs, free.stepMs);

  options.memoryCapBytes = 1 << 20;
  EXPECT_THAT(
      messageOf(compile(model, options)),
      testing::ContainsRegex("resnet18.pbtxt: .* the smallest plan found needs .* of memory on device"));
  options.strategy = {Strategy::Ddp};
  EXPECT_THAT(messageOf(compile(model, options)), HasSubstr("of optimizer state"));
}

/// Whether each side's buffers follow one another, on every device that has them.
bool liesEndToEnd(const plan::Plan &plan, const plan::Collective &collective) {
  for (auto side : {&plan::Conversion::from, &plan::Conversion::to})
    for (int device : (collective.conversions[0].*side).group.devices)
      for (auto [earlier, later] :
           llvm::zip(collective.conversions, llvm::drop_begin(collective.conversions))) {
        const plan::Allocation &first =
            plan.buffer(plan.programs[0], (earlier.*side).buffer).onDevice[device];
        int64_t gap = plan.buffer(plan.programs[0], (later.*side).buffer).onDevice[device].offsetBytes -
                      first.offsetBytes - first.sizeBytes;
        if (gap < 0 || gap >= plan::bufferAlignment)
          return false;
      }
  return true;
}

TEST(Merging, LeavesOneBroadcastOfOneRangeOfMemory) {
  Module model = example("digits");
  CompileOptions options = training(slowLinks, 64);
  options.pins = {must(parsePin("features=broadcast")), must(parsePin("classifier=broadcast"))};
  plan::Plan merged = must(compile(model, options));
  options.mergeRegions = false;
  Report apart = reportOf(must(compile(model, options)));
  EXPECT_EQ(apart.collectives["broadcast"], 2);
  EXPECT_EQ(reportOf(merged).collectives["broadcast"], 1);
  EXPECT_LT(reportOf(merged).stepMs, apart.stepMs);

  const plan::Collective &broadcast = *stepsOf<plan::Collective>(merged).front();
  EXPECT_EQ(broadcast.conversions.size(), 10U);
  EXPECT_TRUE(liesEndToEnd(merged, broadcast));
}

TEST(Schedule, ReducesGradientBucketsWhileTheBackwardPassGoesOn) {
  CompileOptions options = training("4xv100:nvlink", 128, "ddp");
  plan::Plan plan = must(compile(example("resnet50"), options));
  int buckets = 0, convolutionsSinceFirst = 0;
  for (const plan::Step &step : plan.programs[0].steps) {
    const auto *collective = std::get_if<plan::Collective>(&step.work);
    if (collective && collective->conversions.size() > 4) {
      EXPECT_TRUE(liesEndToEnd(plan, *collective));
      ++buckets;
    }
    convolutionsSinceFirst += buckets > 0 && std::holds_alternative<plan::Convolution>(step.work);
  }
  // 97.5 MiB of gradients. Each of the 53 BatchNorms adds one all-reduce each way, and the loss a few.
  EXPECT_EQ(buckets, 4);
  EXPECT_GT(convolutionsSinceFirst, 90);
  EXPECT_LE(reportOf(plan).collectives["all_reduce"], buckets + 2 * 53 + 3);
}

TEST(Fusion, PutsBiasAndReluInTheLibraryCallsAndUpdatesInPlace) {
  plan::Plan plan = must(compile(example("alexnet"), training("cpu", 32)));
  auto isFused = [](const auto *call) { return call->epilogue.bias && call->epilogue.relu; };
  EXPECT_EQ(llvm::count_if(stepsOf<plan::Convolution>(plan), isFused), 5);
  EXPECT_EQ(llvm::count_if(stepsOf<plan::Matmul>(plan), isFused), 2);
  // The image needs no gradient.
  EXPECT_EQ(stepsOf<plan::Convolution>(plan).size(), 14U);

  int updates = 0;
  for (const plan::Step &step : plan.programs[0].steps) {
    int written = 0;
    forEachBuffer(step, [&](plan::BufferId id, plan::BufferUse use) {
      written += id.space == plan::Space::Store && use == plan::BufferUse::Write;
    });
    EXPECT_EQ(written % 2, 0) << "a weight and its momentum go together: " << step.label;
    updates += written / 2;
  }
  EXPECT_EQ(updates, 16);
  // Each gradient is freed by its update, so the 233 MiB of them are never all there beside the activations.
  EXPECT_LT(plan.programs[0].arena.sizeBytes[0], int64_t{280} << 20);
}

TEST(Fusion, BatchNormTakesTwoPassesEachWay) {
  plan::Plan plan = must(compile(example("resnet18"), training("cpu", 8)));
  auto coversActivations = [](const plan::Kernel *kernel) {
    return kernel->loops.size() >= 4 &&
           llvm::any_of(kernel->loops, [](const plan::Size &loop) { return !loop.isConstant(); });
  };
  // 20 BatchNorms, with their ReLUs and residual sums; the image's transposition, and pooling each way.
  EXPECT_LE(llvm::count_if(stepsOf<plan::Kernel>(plan), coversActivations), 20 * 4 + 4);
}

TEST(Compile, RefusesWhatItCannotPlan) {
  Module model = example("digits");
  EXPECT_THAT(messageOf(compile(model, training("cpu", 0))), HasSubstr("a batch has at least one row"));
  EXPECT_THAT(messageOf(compile(model, training("cpu", int64_t{1} << 50))), HasSubstr("fits in no memory"));
  EXPECT_THAT(messageOf(compile(Module(), training("cpu", 1))), HasSubstr("there is no graph to compile"));
  must(runPasses(model, {"place"}, training("cpu", 1)));
  EXPECT_THAT(messageOf(compile(model, training("cpu", 1))), HasSubstr("this node is placed already"));
  EXPECT_THAT(messageOf(parseReport("{}", "m.allot")),
              HasSubstr("m.allot: the plan's report cannot be read"));
}

} // namespace
} // namespace allot::test
