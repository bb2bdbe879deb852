// Placement changes speed and memory, never the result.
#include "tests/endtoend/Support.h"

#include <gtest/gtest.h>

namespace allot::test {
namespace {

using namespace selftest;

class AnyPlacement : public testing::TestWithParam<int> {};

// Batches of 7, 2 and 5 rows give uneven shards on any number of devices, and empty ones on three or more.
TEST_P(AnyPlacement, GivesTheOneDeviceResult) {
  int seed = GetParam();
  Example example = must(randomGraph(seed));
  Outcome expected = must(runTrial(example, {.cluster = clusterOf(1), .backend = backendUnderTest()}));
  // Every fourth graph takes one of the named strategies, which keep longer runs in one layout.
  auto named = static_cast<Strategy::Kind>(seed / 4 % 4);
  Trial trial{.cluster = clusterOf(1 + (seed + 1) % 5, /*describesGpus=*/seed % 3 == 0),
              .strategy = {seed % 4 == 3 ? named : Strategy::Random, static_cast<uint64_t>(seed)},
              .backend = backendUnderTest()};
  EXPECT_EQ(messageOf(compareOutcomes(must(runTrial(example, trial)), expected)), "")
      << trial.cluster.spec << ", " << nameOf(trial.strategy);
}

INSTANTIATE_TEST_SUITE_P(, AnyPlacement, testing::Range(0, countFromEnvironment("ALLOT_RANDOM_GRAPHS", 30)));

} // namespace
} // namespace allot::test
