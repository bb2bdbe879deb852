// How algorithms, engines and kernels are chosen, cached and replayed. CallsTest.cpp has the numbers for
// every shape.
#include "tests/runtime/cuda/OnTheDouble.h"

#include <cmath>
#include <fstream>

namespace allot::test {
namespace {
using namespace plan;
using testing::HasSubstr;

constexpr int64_t rows = 6, depth = 3, width = 4;
constexpr int64_t roomyScratch = 1 << 20;

enum class Call { Matmul, Convolution };

/// relu(x · wᵀ + bias) into the variable "result", by a matmul or by a 1x1 convolution, on each device.
Plan layerPlan(Call call, int deviceCount = 1, int64_t scratchBytes = roomyScratch) {
  PlanBuilder builder(deviceCount, 1);
  DeviceGroup all = DeviceGroup::firstDevices(deviceCount);
  BufferId result =
      builder
          .variable("result", {.extents = {rows, width}, .group = all}, std::vector<float>(rows * width, 9))
          .buffer;
  builder.beginProgram("layer");
  BufferId x = builder.input("x", {.extents = {rows, depth}, .group = all}).buffer;
  BufferId w = builder.input("w", {.extents = {width, depth}, .group = all}).buffer;
  Epilogue epilogue{builder.viewOf(builder.input("bias", {.extents = {width}, .group = all})), /*relu=*/true};
  auto image = [](BufferId buffer, int64_t count, int64_t channels) {
    return View{buffer, 0, {count, channels, 1}, {channels, 1, channels}};
  };
  if (call == Call::Matmul)
    builder.add("layer", all,
                Matmul{{x, 0, {1, rows, depth}, {0, depth, 1}},
                       {w, 0, {1, depth, width}, {0, 1, depth}},
                       {result, 0, {1, rows, width}, {0, width, 1}},
                       epilogue});
  else
    builder.add("layer", all,
                Convolution{Convolution::Forward,
                            image(x, rows, depth),
                            image(w, width, depth),
                            image(result, rows, width),
                            {1},
                            {1},
                            {0},
                            {0},
                            epilogue});
  builder.program().steps.back().scratchBytes = scratchBytes;
  return builder.plan;
}

/// `x` needs more bits than TF32 keeps, and the first bias is NaN.
TensorMap layerInputs() {
  return {{"x", tensorOf({rows, depth}, std::vector<double>(rows * depth, 4097))},
          {"w", tensorOf({width, depth}, {1, 1, 1, 1, 0, 0, -1, 0, 0, 1, 1, 0})},
          {"bias", tensorOf({width}, {NAN, 1, 2, 3})}};
}

std::vector<double> firstRowOf(Session &session) {
  must(session.run("layer", layerInputs()));
  std::vector<double> values = valuesOf(must(session.readVariable("result")));
  values.resize(width);
  return values;
}

auto isExact() { return testing::ElementsAre(testing::IsNan(), 4098, 0, 8197); }

class Libraries : public OnTheDouble, public testing::WithParamInterface<Call> {
protected:
  void SetUp() override { useEmptyCache(); }
};

TEST_P(Libraries, LeaveTheStoreAloneWhilePreparing) {
  auto session = open(layerPlan(GetParam()));
  EXPECT_EQ(messageOf(session->prepare("layer", 1)), "");
  EXPECT_THAT(valuesOf(must(session->readVariable("result"))), testing::Each(9));
  EXPECT_THAT(firstRowOf(*session), isExact());
}

TEST_P(Libraries, UseTf32OnlyOnRequest) {
  Plan plan = layerPlan(GetParam());
  EXPECT_THAT(firstRowOf(*open(plan)), isExact());
  plan.precision = Precision::Tf32;
  // Timing may prefer one of cuDNN's strict engines.
  if (std::vector<double> row = firstRowOf(*open(plan)); GetParam() == Call::Matmul || row[1] != 4098) {
    EXPECT_THAT(row, testing::ElementsAre(testing::IsNan(), 4097, 0, 8195));
  }
}

TEST_P(Libraries, FuseTheEpilogue) {
  EXPECT_THAT(firstRowOf(*open(layerPlan(GetParam()))), isExact());
  EXPECT_EQ(allotDoubleCalls("cudaLaunchKernel"), 0);
}

TEST_P(Libraries, LeaveToOurKernelWhatTheyCannotFuse) {
  allotDoubleInject("no-epilogue-algorithms,no-fused-engines");
  EXPECT_THAT(firstRowOf(*open(layerPlan(GetParam()))), isExact());
  EXPECT_EQ(allotDoubleCalls("cudaLaunchKernel"), 1);
}

TEST_P(Libraries, LeaveToOurKernelAReluThatWouldHideNaN) {
  allotDoubleInject("relu-drops-nan");
  EXPECT_THAT(firstRowOf(*open(layerPlan(GetParam()))), isExact());
  EXPECT_EQ(allotDoubleCalls("cudaLaunchKernel"), 1);
}

TEST_P(Libraries, RunWithNoScratch) {
  EXPECT_THAT(firstRowOf(*open(layerPlan(GetParam(), 1, /*scratchBytes=*/0))), isExact());
}

TEST_P(Libraries, MayHaveNothingToOffer) {
  allotDoubleInject("no-algorithms,no-engines");
  EXPECT_THAT(
      messageOf(open(layerPlan(GetParam()))->prepare("layer", 1)),
      HasSubstr(GetParam() == Call::Matmul
                    ? "'layer'): cuBLASLt has no algorithm for [1,6,3] times [1,3,4] on GPU 0"
                    : "'layer'): cuDNN has no deterministic fp32 engine on GPU 0 (Allot CUDA double) for "
                      "input [6,3,1] and filter [4,3,1]\n  fix: "));
}

INSTANTIATE_TEST_SUITE_P(, Libraries, testing::Values(Call::Matmul, Call::Convolution), [](const auto &info) {
  return info.param == Call::Matmul ? "Matmul" : "Convolution";
});

class Caches : public OnTheDouble {
protected:
  void SetUp() override { useEmptyCache(); }

  void damageEveryFile() const {
    std::error_code code;
    for (llvm::sys::fs::directory_iterator file(cacheFolder, code), end; file != end; file.increment(code))
      if (file->type() == llvm::sys::fs::file_type::regular_file)
        std::fstream(file->path(), std::ios::in | std::ios::out).seekp(33) << "damage";
  }
};

TEST_F(Caches, TimeEachConvolutionOnceForAllDevicesAndSessions) {
  // How often an engine is timed depends on its times, but each has the same runs before that.
  long timed = 0;
  auto untimedRunsFor = [&](int deviceCount) {
    Counter timings{"cudaEventElapsedTime"}, runs{"cudnnBackendExecute"};
    EXPECT_THAT(firstRowOf(*open(layerPlan(Call::Convolution, deviceCount))), isExact());
    timed = timings();
    return runs() - timed;
  };
  long coldAlone = untimedRunsFor(1);
  EXPECT_GT(timed, 1);
  long warmUps = coldAlone - untimedRunsFor(1), cached = untimedRunsFor(4);
  EXPECT_EQ(timed, 0);
  EXPECT_GT(warmUps, 1);
  damageEveryFile();
  EXPECT_EQ(untimedRunsFor(4) - cached, warmUps);
}

TEST_F(Caches, CompileAProgramsKernelsTogetherAndOnce) {
  auto compilationsFor = [](int deviceCount) {
    Counter compilations{"nvrtcCompileProgram"};
    lossOf(*open(samplePlan(deviceCount)));
    return compilations();
  };
  EXPECT_EQ(compilationsFor(3), 1);
  EXPECT_EQ(compilationsFor(3), 0);
  // Shards of two rows have been seen, and are loaded from the first bundle. Those of one row are new.
  Counter libraries{"cudaLibraryLoadData"};
  lossOf(*open(samplePlan(3)), 4);
  EXPECT_EQ(libraries(), 2);
  damageEveryFile();
  EXPECT_EQ(compilationsFor(3), 1);
}

TEST_F(Caches, AreNotNeeded) {
  double expected = lossOf(*open(samplePlan(2)));
  std::string file = cacheFolder.str().str() + "/file";
  std::ofstream(file) << "not a folder";
  setVariable("ALLOT_CACHE_DIR", file);
  EXPECT_EQ(lossOf(*open(samplePlan(2))), expected);
}

using Replay = OnTheDouble;

TEST_F(Replay, LaunchesGraphsAndAllocatesNothing) {
  auto session = open(samplePlan(1));
  lossOf(*session);
  Counter graphs{"cudaGraphLaunch"};
  std::vector<Counter> others;
  for (const char *function : {"cudaLaunchKernel", "cublasLtMatmul", "cudaMalloc", "cudaHostAlloc",
                               "cudaEventCreateWithFlags", "cudaGraphInstantiate"})
    others.push_back({function});
  lossOf(*session);
  EXPECT_EQ(graphs(), 1);
  for (const Counter &counter : others)
    EXPECT_EQ(counter(), 0) << counter.function;
}

} // namespace
} // namespace allot::test
