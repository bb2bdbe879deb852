// Recomputation and regathering save memory, and change no result.
#include "codegen/memory/Scratch.h"
#include "ir/graph/Text.h"
#include "passes/memory/Blocks.h"
#include "tests/endtoend/Trainer.h"
#include "tests/support/Transformer.h"

#include <llvm/Support/FormatVariadic.h>

namespace allot::test {
namespace {

using namespace selftest;
using testing::ElementsAre;

Example transformer() {
  ExampleMaker maker(1);
  Builder &b = maker.builder();
  Value tokens = maker.input({Extent::batch(), 6}, {0, 11}, ElementType::I64);
  auto parameter = [&](const std::string &, const allot::Shape &shape) {
    return maker.parameter(shape, {-0.4, 0.4});
  };
  return must(maker.finish(Transformer{11, 6, 8, 2, 3}.build(b, tokens, parameter)));
}

Outcome train(const Example &example, const CompileOptions &options) {
  return Trainer(compilePlan(example.module, options))
      .outcomeOf({example.makeData(7, 1), example.makeData(2, 2)});
}

class SavingMemory : public testing::TestWithParam<int> {};

TEST_P(SavingMemory, GivesTheOneDeviceResult) {
  int seed = GetParam();
  Example example = seed % 3 == 0 ? transformer() : must(randomGraph(seed));
  CompileOptions options = Trial{.cluster = clusterOf(1)}.options();
  Outcome expected = train(example, options);
  options.cluster = clusterOf(1 + seed % 4, /*describesGpus=*/seed % 5 == 0);
  options.strategy = {Strategy::Random, static_cast<uint64_t>(seed)};
  options.recomputation = seed % 2 == 0 ? Recomputation::Full : Recomputation::Selective;
  options.sharding = Sharding::Full;
  EXPECT_EQ(messageOf(compareOutcomes(train(example, options), expected)), "");
}

INSTANTIATE_TEST_SUITE_P(, SavingMemory, testing::Range(0, countFromEnvironment("ALLOT_RANDOM_GRAPHS", 12)));

/// Residual blocks of two products, the first of them four times as wide. `module` is formatted with a
/// block's number.
Module residualNetwork(int blockCount, int width, const char *module) {
  std::string weights, body = llvm::formatv("graph @train(%x0: f32[B,{0}]) {{\n", width);
  for (int block = 0; block < blockCount; ++block) {
    weights += llvm::formatv("parameter @up{0}: f32[{1},{2}]\nparameter @down{0}: f32[{2},{1}]\n", block,
                             width, 4 * width);
    body += llvm::formatv(
        "%u{0} = read {{name = \"up{0}\"} in \"{2}\"\n%d{0} = read {{name = \"down{0}\"} in \"{2}\"\n"
        "%h{0} = matmul %x{0}, %u{0} in \"{2}\"\n%s{0} = sin %h{0} in \"{2}\"\n"
        "%y{0} = matmul %s{0}, %d{0} in \"{2}\"\n%x{1} = add %x{0}, %y{0} in \"{2}\"\n",
        block, block + 1, llvm::formatv(false, module, block).str());
  }
  return modelFromIr(weights + body + llvm::formatv("return %x{0}\n}", blockCount).str());
}

/// In activations as wide as the residual stream.
double peakOf(const char *module, Recomputation recomputation) {
  constexpr int rows = 4096, width = 16;
  CompileOptions options = trainingOptions(1, "single", rows, "mse");
  options.recomputation = recomputation;
  plan::Plan plan = compilePlan(residualNetwork(16, width, module), options);
  return static_cast<double>(peakBytes(plan).front()) / (rows * width * sizeof(float));
}

TEST(Recomputation, KeepsOnlyWhatItsKindSays) {
  // Each block has an input of 1, a product of 4 and a sine of 4. One block's backward pass comes on top.
  EXPECT_GT(peakOf("layers.{0}", Recomputation::None), 16 * 9);
  EXPECT_NEAR(peakOf("layers.{0}", Recomputation::Selective), 16 * 5 + 8, 8);
  EXPECT_NEAR(peakOf("layers.{0}", Recomputation::Full), 16 * 1 + 12, 8);
}

TEST(Recomputation, FollowsCheckpointsUnasked) {
  EXPECT_LT(peakOf("body.(checkpoint {0})", Recomputation::None), 36);
}

TEST(Recomputation, NeedsNoModuleNames) { EXPECT_LT(peakOf("", Recomputation::Full), 56); }

std::vector<std::string> blockNames(const char *module) {
  std::vector<std::string> names;
  for (const Block &block : findBlocks(residualNetwork(4, 2, module).graphs.front()))
    names.push_back(block.name);
  return names;
}

TEST(Blocks, AreTheOutermostModulesThatRepeat) {
  EXPECT_THAT(blockNames("0.body.{0}.mlp.0"), ElementsAre("0.body.0", "0.body.1", "0.body.2", "0.body.3"));
  EXPECT_THAT(blockNames("body"), ElementsAre("up0", "up2"));
}

} // namespace
} // namespace allot::test
