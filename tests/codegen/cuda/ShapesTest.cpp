// The grids and the code that the main patterns get on a large GPU.
#include "codegen/kernel/KernelVariants.h"
#include "tests/codegen/cuda/Cases.h"
#include "tests/support/KernelPatterns.h"

#include <gmock/gmock.h>

#include <set>

namespace allot::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;

cuda::EmittedKernel emit(const KernelCase &kernelCase) {
  return llvm::cantFail(cuda::emitKernel(kernelCase.toEmit(), manyMultiprocessors));
}

/// Each launch as "shape blocks x threads".
std::vector<std::string> launchesOf(const cuda::EmittedKernel &emitted) {
  std::vector<std::string> launches;
  for (const cuda::KernelLaunch &launch : emitted.launches)
    launches.push_back(launch.entry.substr(launch.entry.rfind('_') + 1) + " " +
                       std::to_string(launch.blockCount.highest()) + "x" +
                       std::to_string(launch.blockThreads));
  return launches;
}

size_t countOf(const cuda::EmittedKernel &emitted, llvm::StringRef text) {
  return llvm::StringRef(emitted.source).count(text);
}

TEST(CudaShapes, VectorisesWhatIsAligned) {
  cuda::EmittedKernel adam = emit(adamCase(1 << 20));
  EXPECT_THAT(launchesOf(adam), ElementsAre("points 1024x256"));
  EXPECT_EQ(countOf(adam, "*(const float4 *)"), 4);
  EXPECT_EQ(countOf(adam, "*(float4 *)"), 3);
  EXPECT_THAT(adam.source, Not(HasSubstr("u64")));

  cuda::EmittedKernel odd = emit(geluCase((1 << 20) + 3));
  EXPECT_THAT(launchesOf(odd), ElementsAre("points 1025x256"));
  EXPECT_THAT(odd.source, HasSubstr("float4"));
  EXPECT_THAT(emit(biasReluCase({8, 64, 7, false})).source, Not(HasSubstr("float4")));
}

TEST(CudaShapes, KeepsAThreadOnItsChannels) {
  cuda::EmittedKernel apply = emit(batchNormApplyCase({32, 64, 112}));
  EXPECT_THAT(launchesOf(apply), ElementsAre("points 3136x256"));
  EXPECT_LT(apply.source.rfind("sqrt"), apply.source.find("for ("));
}

TEST(CudaShapes, TransposesThroughSharedMemory) {
  cuda::EmittedKernel square = emit(transposeCase({8, 64, 32}));
  EXPECT_THAT(launchesOf(square), ElementsAre("tiles 512x256"));
  EXPECT_THAT(square.source, HasSubstr("[32][33]"));
  EXPECT_THAT(emit(transposeCase({8, 3, 224, false})).source, HasSubstr("[3][257]"));
}

TEST(CudaShapes, ReducesRowsInOneLaunch) {
  cuda::EmittedKernel softmax = emit(softmaxCase(8192, 1024, 1));
  EXPECT_THAT(launchesOf(softmax), ElementsAre("rows 1024x256"));
  EXPECT_THAT(softmax.source, HasSubstr("combined<Max, 32, 1>"));
  EXPECT_THAT(softmax.source, Not(HasSubstr("__shared__")));
  EXPECT_THAT(emit(softmaxCase(8192, 10, 1)).source, HasSubstr("combined<Sum, 8, 1>"));
  EXPECT_THAT(launchesOf(emit(crossEntropyCase(1024, 50257))), ElementsAre("rows 1024x512"));
}

TEST(CudaShapes, MovesTheLogitsSixteenBytesAtATimeInAnyLayout) {
  for (ElementType type : {ElementType::F32, ElementType::BF16})
    for (const Numbers &strides : {Numbers{50257, 1}, Numbers{50304, 1}, Numbers{1, 8192}}) {
      std::string vector = type == ElementType::F32 ? "float4" : "int4";
      Logits logits{8192, 50257, strides, type};
      cuda::EmittedKernel forward = emit(logSumExpCase(logits)), backward = emit(logitsGradientCase(logits));
      EXPECT_EQ(countOf(forward, "*(const " + vector + " *)&p0["), 2) << forward.source;
      EXPECT_EQ(countOf(backward, "*(const " + vector + " *)&p0["), 1) << backward.source;
      EXPECT_EQ(countOf(backward, "*(" + vector + " *)&p3["), 1) << backward.source;
      // Neighbouring threads take neighbouring vectors.
      EXPECT_THAT(launchesOf(forward)[0], HasSubstr(strides[1] == 1 ? "rows" : "columns"));
    }
}

TEST(CudaShapes, MovesEightBfloatsAtOnce) {
  cuda::EmittedKernel gradient = emit(halfBiasGradientCase(8192, 3072));
  EXPECT_EQ(countOf(gradient, "*(const int4 *)"), 1);
  EXPECT_EQ(countOf(gradient, "*(int4 *)"), 1);
}

TEST(CudaShapes, AddsInFloat64OnlyOnceForABlockOfTerms) {
  std::string source = emit(sumOfSquaresCase(1 << 30)).source;
  EXPECT_THAT(source, testing::ContainsRegex("float a[0-9]+ = 0"));
  size_t innermost = source.find("for (u32 step"), afterIt = source.find('}', innermost);
  EXPECT_THAT(source.substr(innermost, afterIt - innermost),
              testing::Not(testing::ContainsRegex("double|Total")));
  EXPECT_THAT(source.substr(afterIt), HasSubstr("Total +="));
}

TEST(CudaShapes, HasOneSourceForManyLengths) {
  plan::Size rows = plan::Size::of({});
  KernelBuilder b({rows, 768}, {});
  b.stage();
  b.output({768, 1}, b.apply(ScalarOp::Add, {b.input({768, 1}), b.input({0, 1})}));
  plan::Step step{.work = b.finish("bias").kernel};
  plan::KernelSpecializer specializer(step, cuda::maxVectorWidth);
  std::set<std::string> names;
  for (int64_t length = 17; length < 1024; length += 7) {
    plan::SymbolValues values;
    cuda::EmittedKernel emitted = llvm::cantFail(cuda::emitKernel(
        specializer.specialize(specializer.classify({length}, {1024}, values)), manyMultiprocessors));
    names.insert(emitted.name);
    EXPECT_THAT(emitted.source, HasSubstr("float4"));
    EXPECT_EQ(emitted.launches[0].blockCount.at(values), ((length * 192) + 255) / 256);
  }
  EXPECT_EQ(names.size(), 1U);
}

TEST(CudaShapes, KeepsARowInRegisters) {
  for (int64_t classes : {10, 128, 768, 1024, 4096}) {
    cuda::EmittedKernel softmax = emit(softmaxCase(8192, classes, 1));
    EXPECT_EQ(countOf(softmax, "p0["), 1) << classes;
    EXPECT_EQ(countOf(softmax, "expf("), classes == 10 ? 2 : 4) << classes;
  }
}

TEST(CudaShapes, CutsReductionsWithFewResults) {
  cuda::EmittedKernel statistics = emit(batchNormStatisticsCase({32, 64, 112}));
  EXPECT_THAT(launchesOf(statistics), ElementsAre("columns 524x256", "columns 4x256"));
  EXPECT_THAT(statistics.source, HasSubstr("float4"));
  EXPECT_LT(statistics.scratchBytes, 1 << 20);
  EXPECT_THAT(launchesOf(emit(biasGradientCase({32, 64, 112}))),
              ElementsAre("columns 524x256", "columns 4x256"));
  EXPECT_THAT(launchesOf(emit(sumOfSquaresCase(1 << 24))), ElementsAre("rows 256x512", "rows 1x128"));
  EXPECT_THAT(launchesOf(emit(biasGradientCase({256, 4096, 1}))), ElementsAre("columns 128x256"));
}

TEST(CudaShapes, UnrollsWindowsInOneThread) {
  for (auto *make : {maxPoolCase, maxPoolGradientCase}) {
    cuda::EmittedKernel pool = emit(make({32, 64, 112}, {3, 2, 1}));
    EXPECT_THAT(launchesOf(pool), ElementsAre(HasSubstr("points")));
    EXPECT_THAT(pool.source,
                testing::AllOf(HasSubstr("#pragma unroll\n"), HasSubstr("float4"), Not(HasSubstr("i64"))));
  }
}

TEST(CudaShapes, ConcatenatesInOneLaunch) {
  EXPECT_THAT(launchesOf(emit(stagedConcatCase(1024, {64, 32, 128}))), ElementsAre("points 224x256"));
}

TEST(CudaShapes, ScattersInParallel) {
  cuda::EmittedKernel large = emit(scatterAddCase(8192, 50257, 768));
  EXPECT_THAT(launchesOf(large), ElementsAre("points 37693x256", "scatter 384x256"));
  EXPECT_EQ(large.scratchBytes, 0);
  EXPECT_THAT(launchesOf(emit(scatterAddCase(1024, 8192, 256))),
              ElementsAre("points 2048x256", "scatter 64x256"));
  EXPECT_THAT(launchesOf(emit(scatterAddCase(8192, 2, 768))), testing::Contains("scatter 384x256"));
}

TEST(CudaShapes, CountsInSixtyFourBitsWhereItMust) {
  cuda::EmittedKernel copy = emit(hugeCopyCase());
  EXPECT_THAT(launchesOf(copy), ElementsAre("points 5242880x256"));
  EXPECT_THAT(copy.source, HasSubstr("const u64 point"));
}

TEST(CudaShapes, LaunchesNothingForNoWork) {
  cuda::EmittedKernel empty = emit(adamCase(0));
  EXPECT_TRUE(empty.launches.empty());
  EXPECT_EQ(empty.source, "");
}

TEST(CudaShapes, NamesKernelsByTheirCode) {
  KernelCase moved = adamCase(100);
  moved.kernel.operands[0].buffer.index += 9;
  EXPECT_EQ(emit(moved).name, emit(adamCase(100)).name);
  EXPECT_NE(emit(adamCase(101)).name, emit(adamCase(100)).name);
}

TEST(CudaShapes, RefusesWhatNoLaunchTakes) {
  KernelCase crowded = geluCase(8);
  crowded.kernel.operands.resize(5000);
  EXPECT_THAT(toString(cuda::emitKernel(crowded.kernel, 1).takeError()), HasSubstr("5000 operands"));
  EXPECT_THAT(toString(cuda::emitKernel(geluCase(int64_t{1} << 42).kernel, 1).takeError()),
              HasSubstr("4294967296 blocks"));
}

} // namespace
} // namespace allot::test
