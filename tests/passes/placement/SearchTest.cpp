// The search against brute force, and the parts that it is made of.
#include "ir/cluster/ClusterFile.h"
#include "ir/graph/Builder.h"
#include "passes/placement/Budget.h"
#include "passes/placement/Place.h"
#include "passes/training/BucketGradients.h"
#include "tests/support/Errors.h"

#include <gmock/gmock.h>

#include <cmath>
#include <random>

namespace allot::test {
namespace {

using testing::Contains;
using testing::ElementsAre;

/// Products with two shared weights, and sums of earlier values, which close diamonds.
struct SmallModel {
  explicit SmallModel(uint64_t seed) {
    std::mt19937_64 random(seed);
    int64_t width = int64_t{64} << (random() % 7);
    options = {.cluster =
                   must(parseCluster(std::array{"2xv100:pcie3", "2xv100:nvlink", "3xt4:pcie3"}[seed % 3])),
               .batch = int64_t{2} << (random() % 12),
               .objectives = {objectiveForModel({}, {.kind = OptimizerOptions::Adam})}};
    Graph &graph = module.graphs.emplace_back(Graph{.name = trainProgram.str()});
    Builder b(graph);
    std::vector<Value> weights, values = {b.input("x", {ElementType::F32, {Extent::batch(), width}})};
    for (const char *name : {"first", "second"})
      weights.push_back(
          b.read(module.addVariable({.name = name, .type = {ElementType::F32, {width, width}}})));
    for (int layer = 0; layer < 4; ++layer) {
      bool isProduct = layer < 2 || random() % 2 == 0;
      Value other = isProduct ? weights[layer < 2 ? layer : random() % 2] : values[1 + random() % layer];
      values.push_back(isProduct ? b.matmul(values.back(), other) : b.add(values.back(), other));
    }
    graph.outputs = {{"loss", b.sum(b.mul(values.back(), values[1 + random() % 3]), {0, 1})}};
    must(b.takeError());
    problem = GraphSearch(module, graph, options, searchSpaces(options)[0], PinTable()).problem;
  }

  Module module;
  CompileOptions options;
  PlacementProblem problem;
};

/// Tries every combination, and gives up on one only when its costs so far rule it out.
class BruteForce {
public:
  BruteForce(const PlacementProblem &problem, std::vector<double> budgets)
      : problem(problem), budgets(std::move(budgets)), values(problem.valueCounts.size()) {
    visit(0, {.residentBytes = std::vector<double>(problem.deviceCount)});
  }

  double leastSeconds = HUGE_VAL;

private:
  void visit(int decision, const Answer &sofar) {
    if (sofar.seconds >= leastSeconds || !llvm::equal(sofar.residentBytes, budgets, std::less_equal()))
      return;
    if (decision == std::ssize(values)) {
      leastSeconds = sofar.seconds;
      return;
    }
    for (values[decision] = 0; values[decision] < problem.valueCounts[decision]; ++values[decision]) {
      Answer next = sofar;
      for (const PlacementProblem::Term &term : problem.terms)
        if (std::max(term.first, term.second) == decision)
          problem.charge(next, problem.priceOf(term, values), 1);
      visit(decision + 1, next);
    }
  }

  const PlacementProblem &problem;
  std::vector<double> budgets;
  std::vector<int> values;
};

constexpr double rounding = 1e-12;

TEST(Search, EqualsBruteForceOnGraphsWithDiamondsAndSharedWeights) {
  int parallel = 0;
  for (uint64_t seed = 0; seed < 60; ++seed) {
    SmallModel model(seed);
    Answer answer = model.problem.solve({});
    BruteForce all(model.problem, std::vector(model.problem.deviceCount, HUGE_VAL));
    EXPECT_TRUE(answer.exact);
    EXPECT_NEAR(answer.seconds, all.leastSeconds, rounding) << seed;
    parallel += answer.residentBytes[1] > 0;
  }
  EXPECT_GT(parallel, 10);
  EXPECT_LT(parallel, 50);
}

TEST(Search, UnderCapsEqualsBruteForceOrBoundsItsGap) {
  int possible = 0, equal = 0, missed = 0;
  for (uint64_t seed = 0; seed < 300; ++seed) {
    SmallModel model(seed);
    double unlimited = std::ranges::max(model.problem.solve({}).residentBytes);
    std::vector<double> budgets(model.problem.deviceCount,
                                unlimited * (0.95 - 0.1 * static_cast<double>(seed % 4)));
    budgets.back() *= seed % 5 == 0 ? 0.8 : 1;
    BudgetedAnswer found = solveWithin(model.problem, 1, budgets);
    BruteForce all(model.problem, budgets);
    missed += !found.fits() && all.leastSeconds < HUGE_VAL;
    if (!found.fits())
      continue;
    EXPECT_THAT(found.answer.residentBytes, testing::Pointwise(testing::Le(), budgets));
    EXPECT_LE(found.leastSeconds, all.leastSeconds + rounding) << seed;
    EXPECT_GE(found.answer.seconds, all.leastSeconds - rounding) << seed;
    ++possible;
    equal += found.answer.seconds < all.leastSeconds + rounding;
  }
  RecordProperty("possible", possible);
  RecordProperty("equal", equal);
  RecordProperty("missed", missed);
  EXPECT_EQ(missed, 0);
  EXPECT_GT(possible, 100);
  EXPECT_GT(2 * equal, possible);
}

std::vector<std::string> groupsOf(const Cluster &cluster) {
  std::vector<std::string> names;
  for (const SearchSpace &space : searchSpaces({.cluster = cluster}))
    for (const DeviceGroup &group : space.groups)
      if (!llvm::is_contained(names, group.str()))
        names.push_back(group.str());
  return names;
}

TEST(Spaces, FollowTheLinks) {
  EXPECT_THAT(
      groupsOf(must(parseCluster("2x3xt4:pcie3:eth10"))),
      ElementsAre("{0}", "{0,1,2,3,4,5}", "{0,1,2}", "{0,1,2,3}", "{0,1}", "{0,1,2;3,4,5}", "{0,1;2,3;4,5}"));
  std::vector<std::string> bridged = groupsOf(must(parseClusterFile(R"({"version": 1,
      "devices": [{"gpu": "rtx3090", "count": 4}],
      "links": [{"link": "pcie4-nop2p"}, {"devices": [0, 2], "link": "nvlink"}, {"devices": [1, 3], "link": "nvlink"}]})",
                                                                    "bridged")));
  EXPECT_THAT(bridged, testing::IsSupersetOf({"{0,2}", "{0,2;1,3}"}));
  EXPECT_THAT(bridged, testing::Not(Contains("{0,1}")));
}

TEST(Spaces, ShareOutBySpeedOrByMemory) {
  EXPECT_THAT(groupsOf(must(parseClusterFile(R"({"version": 1, "links": [{"link": "pcie4"}], "devices": [
      {"name": "slow", "memory": "49.5GiB", "fp32_tflops": 10, "memory_gb_per_s": 500},
      {"name": "fast", "count": 2, "memory": "17.5GiB", "fp32_tflops": 20, "memory_gb_per_s": 1000}]})",
                                             "mixed"))),
              ElementsAre("{1}", "{0:1,1:2,2:2}", "{0:64,1:21,2:21}", "{1,2}"));
}

TEST(Grids, EveryTwoLayoutsAreJoinedByAFewDirectConversions) {
  std::vector<Sharing> sharings = {{},
                                   Sharing::partial(),
                                   Sharing::split(0, {6, 1}),
                                   Sharing::split(0, {3, 2}),
                                   Sharing::split(1, {4, 1})};
  std::vector<Layout> layouts = {Layout::replicated(DeviceGroup::single(1))};
  for (const Sharing &across : sharings) {
    layouts.push_back(Layout::uniform(DeviceGroup::firstDevices(3), across));
    for (const Sharing &within : sharings)
      for (int columns : {2, 3})
        if (Layout layout{{.devices = {0, 1, 2, 3, 4, 5}, .columns = columns}, across, within};
            layout.isValid())
          layouts.push_back(layout);
  }
  for (const Layout &from : layouts)
    for (const Layout &to : layouts) {
      llvm::SmallVector<Layout, 2> path = conversionPath(from, to);
      EXPECT_LE(path.size(), from.group == to.group ? 4U : 6U);
      Layout held = from;
      for (const Layout &next : path) {
        EXPECT_TRUE(next.isValid() && isDirectConversion(held, next) &&
                    isDirectConversion(next.dual(), held.dual()));
        held = next;
      }
      EXPECT_TRUE(held == to);
    }
}

TEST(Grids, RowsShareFirstAndNoShardShrinksAsThePartsGrow) {
  DeviceGroup grid{.devices = {0, 1, 2, 3, 4, 5}, .weights = {2, 1, 3, 1, 9, 9}, .columns = 3};
  for (int64_t parts = 0; parts < 40; ++parts)
    for (int rank = 0; rank < grid.size(); ++rank) {
      ShardBounds row = grid.lines(GridAxis::Across)[rank % 3].shard(parts, rank / 3);
      ShardBounds inRow = grid.lines(GridAxis::Within)[rank / 3].shard(row.size, rank % 3);
      EXPECT_EQ(grid.shard(parts, rank, GridAxis::Across).size, row.size);
      EXPECT_EQ(grid.shard(parts, rank).begin, row.begin + inRow.begin);
      EXPECT_EQ(grid.shard(parts, rank).size, inRow.size);
      EXPECT_LE(inRow.size, grid.shard(parts + 1, rank).size);
    }
}

TEST(Buckets, AreFewWhileTheLinkHasTimeAndSmallAtTheEnd) {
  std::vector<ReadyGradient> gradients;
  for (int layer = 1; layer <= 64; ++layer)
    gradients.push_back({.readySeconds = 10.0 * layer, .sizeBytes = 1});
  auto quick = [](double bytes) { return 1 + bytes; };
  EXPECT_THAT(chooseBuckets(gradients, HUGE_VAL, quick), ElementsAre(43, 62, 64));
  EXPECT_EQ(chooseBuckets(gradients, 8, quick).size(), 9U);
  // Where latency is all that counts, one bucket is best.
  EXPECT_THAT(chooseBuckets(gradients, HUGE_VAL, [](double bytes) { return 1000 + bytes; }), ElementsAre(64));
}

} // namespace
} // namespace allot::test
