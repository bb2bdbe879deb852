// Placement changes speed and memory, never the result.
#include "codegen/driver/Compile.h"
#include "codegen/report/Report.h"
#include "ir/graph/Layout.h"
#include "ir/graph/Ops.h"
#include "passes/Pipeline.h"
#include "tests/endtoend/Support.h"
#include "tests/support/Transformer.h"

#include <gmock/gmock.h>

#include <set>

namespace allot::test {
namespace {

using namespace selftest;

constexpr int usualSeedCount = 36;

// Batches of 7, 2 and 5 rows give uneven shards on any number of devices, and empty ones on three or more.
Trial trialFor(int seed) {
  // Every fourth graph takes one of the named strategies, which keep longer runs in one layout.
  auto named = static_cast<Strategy::Kind>(seed / 4 % 4);
  constexpr std::array deviceCounts{2, 4, 6, 3, 5, 1, 4};
  return {.cluster = clusterOf(deviceCounts[seed % deviceCounts.size()], /*describesGpus=*/seed % 3 == 0),
          .strategy = {seed % 4 == 3 ? named : Strategy::Random, static_cast<uint64_t>(seed)},
          .backend = backendUnderTest()};
}

void expectTheOneDeviceResult(const Example &example, const Trial &trial) {
  Outcome expected = must(
      runTrial(example, {.cluster = clusterOf(1), .backend = backendUnderTest(), .batches = trial.batches}));
  EXPECT_EQ(messageOf(compareOutcomes(must(runTrial(example, trial)), expected)), "")
      << trial.cluster.spec << ", " << nameOf(trial.strategy);
}

class AnyPlacement : public testing::TestWithParam<int> {};

TEST_P(AnyPlacement, GivesTheOneDeviceResult) {
  expectTheOneDeviceResult(must(randomGraph(GetParam())), trialFor(GetParam()));
}

INSTANTIATE_TEST_SUITE_P(, AnyPlacement,
                         testing::Range(0, countFromEnvironment("ALLOT_RANDOM_GRAPHS", usualSeedCount)));

/// Words for what is special about a placed node.
void addKinds(std::set<std::string> &kinds, const Node &node) {
  Layout layout = Layout::of(node.type, node.group);
  if (node.is(ops::convert)) {
    Layout from = sourceLayout(node), to = targetLayout(node);
    if (GridAxis over = axisOfConversion(from, to); over != GridAxis::Both)
      kinds.insert((nameOf(collectiveFor(from, to)) + " " + nameOf(over)).str());
    else if (from.group != to.group && from.group.isGrid() && to.group.isGrid())
      kinds.insert("between grids");
  }
  std::string holder = node.is(ops::read) ? "home" : node.op->name.str();
  if (layout.across.isSplit() && layout.within.isSplit() && node.group.isGrid())
    kinds.insert(holder + (layout.isUniform() ? " nested" : " in tiles"));
  auto usesOnly = [&](GridAxis over) {
    return llvm::any_of(node.inputs, [&](Value input) {
      return llvm::any_of(input->type.shape,
                          [&](const Dim &dim) { return dim.cut && dim.cut->over == over; });
    });
  };
  if (usesOnly(GridAxis::Across) && usesOnly(GridAxis::Within))
    kinds.insert(holder + " on both axes");
  if (layout.isSplit() && !node.group.weights.empty())
    kinds.insert(node.group.isGrid() ? "unequal grid" : "unequal line");
}

void addKinds(std::set<std::string> &kinds, Module module, const Trial &trial) {
  must(runPasses(module, {"add-loss", "simplify", "place", "partition", "differentiate"}, trial.options()));
  for (const auto &node : module.graphs[0].nodes)
    addKinds(kinds, *node);
}

TEST(RandomPlacements, SplitConvolutionsAlongBothAxesOfAGrid) {
  ExampleMaker maker(1);
  Value x = maker.tensor({Extent::batch(), 4, 3, 3});
  for (int layer = 0; layer < 8; ++layer)
    x = maker.builder().conv(x, maker.parameter({4, layer % 3 == 2 ? 2 : 4, 2, 1}, {-0.6, 0.6}),
                             {{1, 1}, {1, 1}, {1, 0}, {0, 0}});
  Example example = must(maker.finish(x));
  std::set<std::string> kinds;
  for (uint64_t seed = 0; seed < 3; ++seed) {
    Trial trial{clusterOf(4), {Strategy::Random, seed}, backendUnderTest()};
    addKinds(kinds, example.module.clone(), trial);
    expectTheOneDeviceResult(example, trial);
  }
  EXPECT_THAT(kinds, testing::Contains("conv on both axes"));
}

TEST(RandomPlacements, ReachEveryKindOfLayout) {
  std::set<std::string> kinds;
  for (int seed = 0; seed < usualSeedCount; ++seed)
    addKinds(kinds, must(randomGraph(seed)).module, trialFor(seed));
  for (std::string kind : {"local", "all_reduce", "all_gather", "reduce_scatter", "all_to_all"})
    EXPECT_THAT(kinds, testing::IsSupersetOf({kind + " across", kind + " within"}));
  EXPECT_THAT(kinds, testing::IsSupersetOf({"between grids", "unequal grid", "unequal line", "home in tiles",
                                            "home nested", "input in tiles", "matmul in tiles"}));
}

Example smallTransformer(int64_t length = 3) {
  ExampleMaker maker(1);
  Value tokens = maker.input({Extent::batch(), length}, {0, 11}, ElementType::I64);
  return must(
      maker.finish(Transformer{.vocabulary = 11, .length = length, .width = 6, .heads = 2, .layers = 1}.build(
          maker.builder(), tokens, [&](const std::string &, const allot::Shape &shape) {
            return maker.parameter(shape, {-0.4, 0.4});
          })));
}

TEST(Transformers, GiveTheOneDeviceResultOnTheGridThatTheSearchPicks) {
  // Devices this slow are worth any traffic. Attention is much of the work, and its two rows and two heads
  // fill four devices only as a grid.
  Trial trial{
      .cluster = clusterOf(4, /*describesGpus=*/true), .backend = backendUnderTest(), .batches = {2, 1, 2}};
  for (DeviceModel &device : trial.cluster.devices)
    device.fp32Flops = 1e3;
  Example example = smallTransformer(24);
  std::string text = must(compile(example.module, trial.options())).report;
  Report report = must(parseReport(text, "plan"));
  EXPECT_THAT(report.segments, testing::Contains(testing::Field(&Report::Segment::columns, 2))) << text;
  expectTheOneDeviceResult(example, trial);
}

TEST(Transformers, GiveTheOneDeviceResultAtRandom) {
  for (uint64_t seed = 0; seed < 2; ++seed)
    expectTheOneDeviceResult(
        smallTransformer(),
        {clusterOf(4 + 2 * static_cast<int>(seed)), {Strategy::Random, seed}, backendUnderTest()});
}

} // namespace
} // namespace allot::test
