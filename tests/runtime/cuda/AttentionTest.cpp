// Which route attention takes, in which tiles and in how much memory. The CPU's cases also run on the double.
#include "tests/runtime/cuda/FusedCases.h"
#include "tests/runtime/cuda/OnTheDouble.h"
#include "tools/selftest/Bf16Checks.h"

namespace allot::test {
namespace {

using enum ElementType;
using testing::HasSubstr;
using testing::Not;

constexpr double halfTolerance = 6e-3, floatTolerance = 3e-6;

class GpuAttention : public OnTheDouble {
protected:
  void SetUp() override { startLog(); }

  static AttentionCase causal() { return fusedCases()[1]; }
};

class FusedAttention : public GpuAttention, public testing::WithParamInterface<AttentionCase> {};

TEST_P(FusedAttention, RunsOnCudnn) {
  AttentionProgram(GetParam(), 1).expectReferenceResults(halfTolerance);
  EXPECT_EQ(allotDoubleCalls("cublasLtMatmul"), 0) << log();
  EXPECT_THAT(log(), testing::AllOf(HasSubstr("attention backward"), Not(HasSubstr("NOT captured"))));
}

INSTANTIATE_TEST_SUITE_P(, FusedAttention, testing::ValuesIn(fusedCases()),
                         [](const auto &info) { return info.param.name; });

TEST_F(GpuAttention, NeedsNoKernelForABand) {
  AttentionProgram(causal(), 1).expectReferenceResults(halfTolerance);
  EXPECT_EQ(allotDoubleCalls("cudaLaunchKernel"), 8) << "only the casts of four inputs and four outputs";
  EXPECT_THAT(log(), HasSubstr("attention forward [2,4/2,70x70,8]: cuDNN engine 6"));
}

TEST_F(GpuAttention, GivesNanOnCudnnForAQueryThatSeesNoKey) {
  AttentionCase c = causal();
  c.keys = 131;
  c.mask = {1, 1, 1, 131};
  AttentionProgram program(c, 1);
  program.expectReferenceResults(halfTolerance, /*withGradients=*/false);
  EXPECT_THAT(log(), Not(HasSubstr("in blocks")));
}

TEST_F(GpuAttention, SaysWhyItWorksInBlocks) {
  auto expectBlocks = [&](const AttentionCase &c, const char *reason) {
    AttentionProgram(c, 1).expectReferenceResults(c.type == BF16 ? halfTolerance : floatTolerance);
    EXPECT_THAT(log(), HasSubstr(std::string("in blocks, since ") + reason));
  };
  expectBlocks({.queries = 9, .keys = 9}, "it is not bf16");
  expectBlocks({.queries = 9, .keys = 9, .type = BF16}, "a head's width is not a multiple of 8 up to 256");
  AttentionCase c{.queries = 9, .keys = 9, .keyWidth = 8, .valueWidth = 8, .type = BF16}, changed = c;
  changed.bias = {1, 1, 9, 9};
  expectBlocks(changed, "the bias has a gradient");
  changed = c;
  changed.maxOffset = 0;
  changed.fill = -2;
  expectBlocks(changed, "hidden keys have a finite score");
  changed = c;
  changed.keys = 1;
  expectBlocks(changed, "cuDNN does not take its strides or its band");
  allotDoubleInject("no-attention-engines");
  expectBlocks(c, "cuDNN has no deterministic engine for it");
  setVariable("ALLOT_DOUBLE_ARCH", "75");
  expectBlocks(c, "the GPU is older than Ampere");
}

TEST_F(GpuAttention, MayGoForwardInBlocksAndBackwardOnCudnn) {
  allotDoubleInject("no-attention-engines=1");
  AttentionCase c = causal();
  c.keys = 131;
  c.bias = {2, 1, 70, 131};
  c.mask = {1, 1, 1, 131};
  c.zeroesEmptyRows = true;
  AttentionProgram(c, 1).expectReferenceResults(halfTolerance);
  EXPECT_THAT(log(),
              testing::ContainsRegex("attention forward .*in blocks.*attention backward .*cuDNN engine"));
}

TEST_F(GpuAttention, SumsOverBlocksOfRowsGroupsAndQueries) {
  AttentionCase c{.batch = 2,
                  .heads = 4,
                  .groups = 2,
                  .queries = 135,
                  .keys = 140,
                  .bias = {1, 4, 1, 140},
                  .minOffset = -40,
                  .maxOffset = 3,
                  .dropout = 0.2};
  AttentionProgram(c, 1).expectReferenceResults(floatTolerance);
  c.type = c.biasType = BF16;
  c.bias = {2, 1, 135, 140};
  AttentionProgram(c, 1).expectReferenceResults(halfTolerance);
}

TEST_F(GpuAttention, StaysWithinThePlansScratch) {
  for (ElementType type : {F32, BF16}) {
    AttentionCase c = fusedCases()[8];
    c.type = type;
    auto session = open(AttentionProgram(c, 1).built());
    Counter allocations{"cudaMalloc"};
    EXPECT_EQ(messageOf(session->prepare("call", 1)), "");
    EXPECT_EQ(allocations(), 1) << "only the arena is left to allocate";
  }
}

TEST_F(GpuAttention, TakesCudnnInEachOfTheSelftestsModels) {
  for (const selftest::OpCase &model : selftest::bf16Table())
    EXPECT_EQ(messageOf(selftest::checkInBf16(must(model.example()), must(parseCluster("1xh100-sxm")))), "")
        << model.name.str();
  EXPECT_THAT(log(), testing::AllOf(HasSubstr("with bias with dropout: cuDNN"), Not(HasSubstr("in blocks"))));
}

TEST(AttentionTiles, NeedScratchInProportionToTheLength) {
  AttentionProgram program({.heads = 32,
                            .groups = 8,
                            .queries = 2,
                            .keys = 2,
                            .keyWidth = 128,
                            .valueWidth = 128,
                            .type = BF16,
                            .maxOffset = 0},
                           1);
  plan::AttentionCall call = program.calls().back();
  auto bytesAt = [&](int64_t length) {
    call.queryCount = call.keyCount = length;
    call.minOffset = -length;
    int64_t sizeBytes = plan::gpuAttentionScratchBytes(call);
    for (auto route : {plan::AttentionRoute::Fused, plan::AttentionRoute::Blocked}) {
      plan::AttentionScratch scratch = plan::AttentionTiling(call, route, sizeBytes).scratch;
      EXPECT_LE(scratch.sizeBytes + scratch.workspaceBytes, sizeBytes) << length;
    }
    return sizeBytes;
  };
  EXPECT_LE(bytesAt(8192), 256 << 20);
  EXPECT_LE(bytesAt(1 << 18), 4 * bytesAt(1 << 16));
}

} // namespace
} // namespace allot::test
