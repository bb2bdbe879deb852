// Which calls a collective comes to. ConversionTest.cpp has the numbers for every pair of layouts.
#include "tests/runtime/cuda/OnTheDouble.h"
#include "tests/runtime/executor/Conversions.h"

namespace allot::test {
namespace {
using namespace plan;

class Collectives : public OnTheDouble {
protected:
  using Calls = std::map<std::string, long>;

  /// The calls of NCCL that one run makes, once it is prepared.
  static Calls callsOf(const Conversions &cases, int64_t batch) {
    auto session = open(cases.builder.plan);
    cases.expectCorrect(*session, batch);
    std::vector<Counter> counters;
    for (const char *function :
         {"ncclAllReduce", "ncclBroadcast", "ncclReduce", "ncclAllGather", "ncclReduceScatter", "ncclSend"})
      counters.push_back({function});
    cases.expectCorrect(*session, batch);
    Calls calls;
    for (const Counter &counter : counters)
      if (counter() > 0)
        calls[counter.function] = counter();
    return calls;
  }

  static Calls callsOf(Distributed from, const Distributed &to, int64_t batch = 6) {
    Conversions cases(5, 6);
    from.extents = {PlanBuilder::batch(), 3};
    cases.add(from, to);
    return callsOf(cases, batch);
  }

  const DeviceGroup subset{{1, 2, 4}}, shuffled{{4, 1, 2}}, one = DeviceGroup::single(2);
  const Distributed replicas{.group = subset}, terms{.group = shuffled, .state = Distributed::Partial},
      rows{.group = subset, .state = Distributed::Split};
};

TEST_F(Collectives, AreNcclsOwnWhereThePiecesAreFlatAndEven) {
  EXPECT_EQ(callsOf(terms, replicas), (Calls{{"ncclAllReduce", 3}}));
  EXPECT_EQ(callsOf(terms, {.group = one}), (Calls{{"ncclReduce", 3}}));
  EXPECT_EQ(callsOf({.group = one}, {.group = shuffled}), (Calls{{"ncclBroadcast", 3}}));
  EXPECT_EQ(callsOf(rows, replicas), (Calls{{"ncclAllGather", 3}}));
  EXPECT_EQ(callsOf(terms, rows), (Calls{{"ncclReduceScatter", 3}}));
  EXPECT_EQ(allotDoubleTouchedGpus(), 0b10110);
}

TEST_F(Collectives, AreMessagesOtherwise) {
  const Calls betweenAll = {{"ncclSend", 6}};
  EXPECT_EQ(callsOf(rows, replicas, /*batch=*/5), betweenAll);
  EXPECT_EQ(callsOf(terms, rows, /*batch=*/2), (Calls{{"ncclSend", 4}}));
  EXPECT_EQ(callsOf({.group = shuffled, .state = Distributed::Split}, replicas), betweenAll);
  EXPECT_EQ(callsOf({.group = {subset.devices, {1, 2, 3}}, .state = Distributed::Split}, replicas),
            betweenAll);
  EXPECT_EQ(callsOf(terms, {.group = subset, .state = Distributed::Split, .axis = 1}), betweenAll);
}

TEST_F(Collectives, FitBesideAPlanThatFillsItsGpus) {
  // Among eight, NCCL would take 2.6 GiB for the link check or for the messages. A plan leaves it less.
  constexpr int64_t arenaBytes = 16 << 20;
  setVariable("ALLOT_DOUBLE_LINKS", "nvswitch");
  setVariable("ALLOT_DOUBLE_MEMORY_MIB", std::to_string(16 + 512));
  Conversions cases(8, 8);
  DeviceGroup all = DeviceGroup::firstDevices(8);
  Distributed partial{.extents = {PlanBuilder::batch(), 8}, .group = all, .state = Distributed::Partial};
  cases.add(partial, {.group = all});
  cases.add(partial, {.group = all, .state = Distributed::Split, .axis = 1});
  llvm::fill(cases.builder.program().arena.sizeBytes, arenaBytes);
  EXPECT_EQ(callsOf(cases, 8), (Calls{{"ncclAllReduce", 8}, {"ncclSend", 56}}));
}

TEST_F(Collectives, TakeMemoryOnlyForThePairsThatThePlanJoins) {
  setVariable("ALLOT_DOUBLE_LINKS", "nvswitch");
  Conversions cases(8, 8);
  DeviceGroup all = DeviceGroup::firstDevices(8);
  cases.add({.extents = {PlanBuilder::batch(), 8}, .group = all, .state = Distributed::Partial},
            {.group = all, .state = Distributed::Split, .axis = 1});
  auto session = open(cases.builder.plan);
  EXPECT_EQ(allotDoubleLargestUse() >> 20, 0);
  // With memory to spare, messages get every channel.
  cases.expectCorrect(*session, 8);
  EXPECT_EQ(allotDoubleLargestUse() >> 20, 7 * 32 * 12);
}

TEST_F(Collectives, AreCopiesOnASharedGpuUnlessNcclAllowsIt) {
  Conversions cases(3, 4);
  cases.builder.plan.deviceOrdinals = {0, 0, 0};
  DeviceGroup all = DeviceGroup::firstDevices(3);
  cases.add({.extents = {PlanBuilder::batch(), 99}, .group = all, .state = Distributed::Partial},
            {.group = all});
  setVariable("NCCL_MULTI_RANK_GPU_ENABLE", "1");
  EXPECT_EQ(callsOf(cases, 4), Calls{});
  EXPECT_EQ(allotDoubleCalls("ncclCommInitRankConfig"), 0);
  allotDoubleInject("nccl-2.30");
  EXPECT_EQ(callsOf(cases, 4), (Calls{{"ncclAllReduce", 3}}));
  setVariable("NCCL_MULTI_RANK_GPU_ENABLE", "0");
  allotDoubleInject("nccl-2.30");
  EXPECT_EQ(callsOf(cases, 4), Calls{});
}

} // namespace
} // namespace allot::test
