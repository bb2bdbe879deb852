// The real cuDNN plans attention without a GPU. This program runs with a stand-in for the driver.
#include "runtime/cuda/Nvrtc.h"
#include "runtime/cuda/attention/FusedTile.h"
#include "tests/runtime/cuda/DescribedGpu.h"
#include "tests/runtime/cuda/FusedCases.h"

#include <set>

namespace allot::test {
namespace {

/// Plans each distinct tile as the backend describes it, and expects room for its workspace.
void expectEngines(const plan::AttentionCall &call, int64_t scratchBytes, int architecture) {
  cuda::Architecture unused;
  ASSERT_EQ(cuda::chooseArchitecture({.computeCapability = architecture}, unused).problem, "");
  cuda::Descriptor gpu = describeGpu(architecture);
  plan::AttentionTiling tiling(call, plan::AttentionRoute::Fused, scratchBytes);
  std::vector<uint8_t> scratch(tiling.scratch.sizeBytes);
  auto nowhere = [](plan::BufferId) -> uint8_t * { return nullptr; };
  std::set<cuda::FusedProblem> problems;
  for (const plan::AttentionTile &tile : tiling.tiles) {
    std::optional<cuda::FusedProblem> problem =
        cuda::FusedTile({tile, call, nowhere}, tiling.scratch, scratch.data()).problem();
    ASSERT_TRUE(problem);
    problems.insert(*problem);
  }
  for (const cuda::FusedProblem &problem : problems) {
    cuda::AttentionGraph graph({.deviceProperties = &gpu}, problem);
    ASSERT_EQ(graph.build().problem, "");
    EXPECT_EQ(graph.findEngines(tiling.scratch.workspaceBytes, 1).size(), 1)
        << (call.isGradient ? "backward" : "forward") << " on " << architecture;
  }
}

void expectEngines(const AttentionCase &c, int architecture) {
  for (const plan::AttentionCall &call : AttentionProgram(c, 1).calls())
    expectEngines(call, AttentionProgram::scratchBytesOf(c, call), architecture);
}

class RealAttention : public testing::TestWithParam<AttentionCase> {};

TEST_P(RealAttention, HasADeterministicEngineOnHopper) { expectEngines(GetParam(), 90); }

INSTANTIATE_TEST_SUITE_P(, RealAttention, testing::ValuesIn(fusedCases()),
                         [](const auto &info) { return info.param.name; });

TEST(RealAttentionOfModels, HasADeterministicEngineOnEachGeneration) {
  // One row of GPT-2's, and one group of a Llama's.
  AttentionCase gpt{.heads = 12,
                    .groups = 12,
                    .queries = 1024,
                    .keys = 1024,
                    .keyWidth = 64,
                    .valueWidth = 64,
                    .type = ElementType::BF16,
                    .maxOffset = 0,
                    .scratchBytes = -1};
  AttentionCase llama{.heads = 4,
                      .queries = 512,
                      .keys = 512,
                      .keyWidth = 128,
                      .valueWidth = 128,
                      .type = ElementType::BF16,
                      .mask = {1, 1, 1, 512},
                      .maxOffset = 0,
                      .scratchBytes = -1};
  expectEngines(gpt, 90);
  for (int architecture : {80, 89, 100})
    expectEngines(llama, architecture);
}

} // namespace
} // namespace allot::test
