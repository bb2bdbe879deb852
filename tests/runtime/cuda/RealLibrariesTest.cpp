// What the real libraries can tell without a GPU. This program does not run on the double.
#include "codegen/cuda/CudaEmitter.h"
#include "codegen/driver/Compile.h"
#include "frontend/Import.h"
#include "ir/plan/Printer.h"
#include "ir/plan/Views.h"
#include "runtime/backend/Devices.h"
#include "runtime/cuda/ConvolutionGraph.h"
#include "runtime/cuda/Nvrtc.h"
#include "runtime/cuda/RepaddedConvolution.h"
#include "tests/ir/plan/PlanBuilder.h"
#include "tests/runtime/Tensors.h"
#include "tests/runtime/cuda/DescribedGpu.h"

#include <gmock/gmock.h>

#include <filesystem>
#include <set>

namespace allot::test {
namespace {

TEST(RealRuntime, SaysThatThereIsNoDriver) {
  if (int version = 0; cudaDriverGetVersion(&version) == cudaSuccess && version > 0)
    GTEST_SKIP() << "this machine has a driver";
  auto isTheMessage =
      testing::MatchesRegex("backend 'cuda': this machine has no NVIDIA driver\n  fix: install driver "
                            "5.. or later, or run on the CPU with --backend cpu or --cluster cpu");
  EXPECT_THAT(messageOf(Session::open(std::make_shared<plan::Plan>(samplePlan(2)), {.backend = "cuda"})),
              isTheMessage);
  EXPECT_THAT(messageOf(runtime::listCudaDevices()), isTheMessage);
}

TEST(RealNvrtc, GivesACubinOrElsePtxOrElseItsLog) {
  std::string source = cuda::kernelPreamble().str() + R"(extern "C" __global__ void f(float *x) { *x = 1; })";
  for (auto [capability, mark] : {std::pair{90, "\177ELF"}, {990, ".visible .entry f("}}) {
    cuda::Architecture architecture;
    std::string image;
    EXPECT_EQ(cuda::chooseArchitecture({.computeCapability = capability}, architecture).problem, "");
    EXPECT_EQ(cuda::compileImage(source, architecture, image).problem, "");
    EXPECT_THAT(image, testing::HasSubstr(mark));
  }
  std::string image;
  EXPECT_THAT(cuda::compileImage("nonsense", {.number = 90}, image).problem,
              testing::StartsWith("nvrtcCompileProgram failed: NVRTC_ERROR_COMPILATION: kernels.cu("));
}

/// Each distinct convolution of a plan, bound for the first of its devices.
std::vector<plan::Step> convolutionsOf(const plan::Plan &plan) {
  std::vector<plan::Step> steps;
  std::set<std::string> seen;
  for (const plan::Program &program : plan.programs)
    for (const plan::Step &symbolic : program.steps) {
      plan::Step step = plan::bind(symbolic, {plan.maxBatch, symbolic.devices.front(), plan.splits});
      const auto *call = std::get_if<plan::Convolution>(&step.work);
      if (!call)
        continue;
      step.label = std::to_string(call->direction) + plan::shapeStr(call->input.extents) +
                   plan::shapeStr(call->filter.extents) + plan::shapeStr(call->output.extents) +
                   (call->epilogue.bias ? " with bias" : "") + (call->epilogue.relu ? " with ReLU" : "");
      if (seen.insert(step.label).second)
        steps.push_back(std::move(step));
    }
  return steps;
}

struct Search {
  int architecture = 90;
  bool fused = false;
  plan::Precision precision = plan::Precision::Fp32;
  int64_t workspaceBytes = INT64_MAX;
};

struct FoundEngine {
  int rank = 0;
  /// cuDNN's own number for it.
  int64_t index = 0;
};

/// The best that qualifies.
std::optional<FoundEngine> engineFor(const plan::Convolution &call, const Search &search) {
  cuda::Descriptor gpu = describeGpu(search.architecture);
  cuda::ConvolutionGraph graph({.deviceProperties = &gpu}, search.precision,
                               search.precision == plan::Precision::Bf16 ? ElementType::BF16
                                                                         : ElementType::F32);
  EXPECT_EQ(graph.build(call, search.fused).problem, "");
  std::vector<cuda::Engine> engines = graph.findEngines(search.workspaceBytes, 1);
  if (engines.empty())
    return std::nullopt;
  return FoundEngine{engines.front().rank, engines.front().index};
}

std::optional<int> rankOf(const plan::Step &step, const Search &search) {
  std::optional<FoundEngine> found = engineFor(std::get<plan::Convolution>(step.work), search);
  return found ? std::optional(found->rank) : std::nullopt;
}

TEST(RealCudnnPadding, LeavesAFasterEngineThanTheGenericOne) {
  // TensorFlow's "same" padding of a strided 3x3 filter.
  plan::Convolution call{.input = {.extents = {32, 64, 56, 56}},
                         .filter = {.extents = {64, 64, 3, 3}},
                         .output = {.extents = {32, 64, 28, 28}},
                         .strides = {2, 2},
                         .dilations = {1, 1},
                         .padBegin = {0, 0},
                         .padEnd = {1, 1}};
  using enum plan::Convolution::Direction;
  for (int architecture : {80, 89})
    for (plan::Convolution::Direction direction : {Forward, BackwardData, BackwardFilter}) {
      call.direction = direction;
      cuda::RepaddedConvolution repadded(call, ElementType::F32, plan::Precision::Fp32);
      EXPECT_NE(engineFor(repadded.call(), {architecture}).value_or(FoundEngine()).index, 0)
          << architecture << ", direction " << int{direction};
    }
  EXPECT_EQ(cuda::RepaddedConvolution(call, ElementType::F32, plan::Precision::Tf32).copyBytes(), 0);
}

void expectRoomForKernels(const plan::Plan &plan) {
  for (const plan::Step &symbolic : plan.programs.front().steps) {
    plan::Step step = plan::bind(symbolic, {plan.maxBatch, symbolic.devices.front(), plan.splits});
    if (const auto *kernel = std::get_if<plan::Kernel>(&step.work)) {
      EXPECT_LE(must(cuda::emitKernel(*kernel, 132)).scratchBytes, step.scratchBytes) << step.label;
    }
  }
}

plan::Plan planOf(const std::string &model, plan::Precision precision) {
  return must(compile(must(importModels({.models = {model}})),
                      {.cluster = must(parseCluster("2xh100-sxm:nvswitch")),
                       .batch = 128,
                       .objectives = {objectiveForModel({LossOptions::MeanSquared})},
                       .strategy = {Strategy::Ddp},
                       .precision = precision}));
}

class RealCudnn : public testing::TestWithParam<std::string> {};

TEST_P(RealCudnn, HasAStrictEngineWithinTheScratchOfEachConvolution) {
  plan::Plan plan = planOf(GetParam(), plan::Precision::Fp32);
  expectRoomForKernels(plan);
  std::vector<plan::Step> steps = convolutionsOf(plan);
  EXPECT_FALSE(steps.empty());
  bool gainsFromTf32 = false;
  for (const plan::Step &step : steps) {
    SCOPED_TRACE(step.label);
    std::optional<int> rank = rankOf(step, {.workspaceBytes = step.scratchBytes});
    ASSERT_TRUE(rank);
    EXPECT_EQ(rank, rankOf(step, {})) << "the scratch shuts out the heuristics' first choice";
    EXPECT_TRUE(rankOf(step, {.architecture = 80, .workspaceBytes = step.scratchBytes}));
    if (std::get<plan::Convolution>(step.work).epilogue.bias) {
      EXPECT_TRUE(rankOf(step, {.fused = true, .workspaceBytes = step.scratchBytes}));
    }
    gainsFromTf32 =
        gainsFromTf32 || rankOf(step, {.precision = plan::Precision::Tf32}).value_or(*rank) < *rank;
  }
  EXPECT_TRUE(gainsFromTf32) << "strict fp32 has passed over no engine";
}

TEST_P(RealCudnn, HasABf16EngineWithinTheScratchOfEachConvolution) {
  plan::Plan plan = planOf(GetParam(), plan::Precision::Bf16);
  expectRoomForKernels(plan);
  for (const plan::Step &step : convolutionsOf(plan)) {
    SCOPED_TRACE(step.label);
    for (int architecture : {80, 90})
      EXPECT_TRUE(rankOf(step, {architecture, /*fused=*/false, plan.precision, step.scratchBytes}));
    if (std::get<plan::Convolution>(step.work).epilogue.bias) {
      EXPECT_TRUE(rankOf(step, {90, /*fused=*/true, plan.precision, step.scratchBytes}));
    }
  }
}

std::set<std::string> exampleModels() {
  std::set<std::string> paths;
  for (const auto &entry : std::filesystem::directory_iterator(ALLOT_SOURCE_DIR "/examples"))
    if (entry.path().extension() == ".pbtxt")
      paths.insert(entry.path());
  return paths;
}

INSTANTIATE_TEST_SUITE_P(, RealCudnn, testing::ValuesIn(exampleModels()),
                         [](const auto &info) { return std::filesystem::path(info.param).stem().string(); });

} // namespace
} // namespace allot::test
