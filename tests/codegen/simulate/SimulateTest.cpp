#include "codegen/simulate/Simulate.h"

#include "codegen/simulate/Extrapolation.h"
#include "tests/ir/cluster/Support.h"

namespace allot::test {
namespace {

/// A program over buffers of one size, each with memory of its own unless a test moves it.
class Steps {
public:
  explicit Steps(llvm::StringRef spec) : cluster(must(parseCluster(spec))) {
    plan.backend = cluster.backend;
    plan.deviceOrdinals.resize(cluster.size());
    program.name = trainProgram;
    for (int64_t buffer = 0; buffer < 8; ++buffer)
      program.arena.buffers.push_back(
          {.onDevice = std::vector(cluster.size(), plan::Allocation{buffer * bytes, bytes})});
  }

  Steps &matmul(int from, int to, const DeviceSet &devices = {0, 1}) {
    auto viewOf = [](int buffer) { return plan::View{{.index = buffer}, 0, {1, side, side}, {1, side, 1}}; };
    program.steps.push_back(
        {.devices = devices, .work = plan::Matmul{viewOf(from), viewOf(from), viewOf(to)}});
    return *this;
  }
  Steps &convolution(int64_t channelsOfEach) {
    plan::View images{{.index = 0}, 0, {32, 64, 56, 56}, {1, 1, 1, 1}},
        filter{{.index = 1}, 0, {64, channelsOfEach, 3, 3}, {1, 1, 1, 1}};
    program.steps.push_back(
        {.devices = {0},
         .work = plan::Convolution{
             .input = images, .filter = filter, .output = images, .strides = {1, 1}, .dilations = {1, 1}}});
    return *this;
  }
  Steps &allReduce(int from, int to, const DeviceSet &devices = {0, 1}) {
    plan::Conversion conversion{{.buffer = {.index = from}},
                                {.buffer = {.index = to}, .extents = {side, side}}};
    program.steps.push_back(
        {.devices = devices, .work = plan::Collective{.kind = AllReduce, .conversions = {conversion}}});
    return *this;
  }
  Steps &copy(int from, int to, int sender, int receiver) {
    plan::Conversion conversion{{.buffer = {.index = from}},
                                {.buffer = {.index = to}, .extents = {side, side}}};
    conversion.from.group = DeviceGroup::single(sender);
    conversion.to.group = DeviceGroup::single(receiver);
    program.steps.push_back({.devices = {std::min(sender, receiver), std::max(sender, receiver)},
                             .work = plan::Collective{.conversions = {conversion}}});
    return *this;
  }

  SimulatedStep at(int step) const {
    Timeline timeline = simulateTimeline(plan, program, cluster);
    EXPECT_EQ(timeline.seconds, simulate(plan, program, cluster).seconds);
    return *llvm::find_if(timeline.steps, [&](const SimulatedStep &each) { return each.step == step; });
  }
  double secondsOf(int step) const { return at(step).endSeconds - at(step).beginSeconds; }
  std::vector<std::string> extrapolations(std::optional<plan::Precision> whatIf = std::nullopt) const {
    return findExtrapolations(plan, program, cluster, whatIf);
  }

  static constexpr int64_t side = 4096, bytes = 4 * side * side;
  Cluster cluster;
  plan::Plan plan;
  plan::Program &program = plan.programs.emplace_back();
};

TEST(Simulation, ATransferRunsBesideComputeAndCostsItAQuarterOfItsTime) {
  Steps steps("2xv100:pcie3");
  steps.matmul(0, 1).allReduce(1, 2).matmul(0, 3).matmul(2, 4);
  EXPECT_EQ(steps.at(1).queue, SimulatedStep::Transfer);
  EXPECT_EQ(steps.at(1).beginSeconds, steps.at(0).endSeconds);
  EXPECT_EQ(steps.at(2).beginSeconds, steps.at(0).endSeconds);
  EXPECT_NEAR(steps.secondsOf(2), steps.secondsOf(0) + steps.secondsOf(1) / 4, 1e-12);
  EXPECT_NEAR(steps.secondsOf(3), steps.secondsOf(0), 1e-12);
}

TEST(Simulation, ATransferThatIsListedLateCostsTheSame) {
  Steps early("2xv100:pcie3"), late("2xv100:pcie3");
  early.matmul(0, 1).allReduce(1, 2).matmul(0, 3).matmul(2, 4);
  late.matmul(0, 1).matmul(0, 3).allReduce(1, 2).matmul(2, 4);
  EXPECT_NEAR(late.at(3).endSeconds, early.at(3).endSeconds, 1e-12);
}

TEST(Simulation, ComputeWaitsForATransfersResultOrForItsMemory) {
  Steps reads("2xv100:pcie3"), reuses("2xv100:pcie3");
  reads.allReduce(1, 2).matmul(2, 3);
  EXPECT_EQ(reads.at(1).beginSeconds, reads.at(0).endSeconds);
  reuses.allReduce(1, 2).matmul(0, 3);
  EXPECT_EQ(reuses.at(1).beginSeconds, 0);
  reuses.program.arena.buffers[3] = reuses.program.arena.buffers[1];
  EXPECT_EQ(reuses.at(1).beginSeconds, reuses.at(0).endSeconds);
}

TEST(Simulation, CpuDevicesTransferOnTheirOwnThreadsOnceAllAreReady) {
  Steps steps("cpu:2");
  steps.matmul(0, 3, {1}).allReduce(1, 2).matmul(0, 4);
  EXPECT_EQ(steps.at(1).queue, SimulatedStep::Compute);
  EXPECT_EQ(steps.at(1).beginSeconds, steps.at(0).endSeconds);
  EXPECT_EQ(steps.at(2).beginSeconds, steps.at(1).endSeconds);
}

TEST(Simulation, GroupsQueueForALinkThatTheyShare) {
  for (auto [spec, slowdown] : {std::pair{"2x2xt4:pcie3:eth10", 2}, {"2x2xt4:pcie3:2xeth10", 1}}) {
    Steps steps(spec);
    steps.allReduce(1, 2, {0, 2}).allReduce(1, 3, {1, 3});
    EXPECT_NEAR(steps.at(1).endSeconds / steps.at(0).endSeconds, slowdown, 0.05) << spec;
    // The lines of one collective start together, and share the link.
    Steps wave(spec);
    wave.allReduce(1, 2, {0, 2}).allReduce(1, 2, {1, 3});
    EXPECT_EQ(wave.at(0).endSeconds, wave.at(1).endSeconds);
    EXPECT_NEAR(wave.at(1).endSeconds / steps.at(1).endSeconds, 1, 0.05) << spec;
  }
}

TEST(Simulation, CopiesQueueOnlyInTheSameDirection) {
  Steps together("2x2xt4:pcie3:eth10"), opposed("2x2xt4:pcie3:eth10");
  together.copy(1, 2, 0, 2).copy(3, 4, 1, 3);
  opposed.copy(1, 2, 0, 2).copy(3, 4, 3, 1);
  EXPECT_NEAR(together.at(1).endSeconds / together.at(0).endSeconds, 2, 0.05);
  EXPECT_EQ(opposed.at(1).endSeconds, opposed.at(0).endSeconds);
}

TEST(Simulation, CountsEachDevicesLaunchesAndMemoryTraffic) {
  Steps steps("2xv100:pcie3");
  steps.matmul(0, 1, {1}).allReduce(1, 2);
  std::vector<DeviceLoad> loads = simulateTimeline(steps.plan, steps.program, steps.cluster).loads;
  EXPECT_EQ(loads[0].launches, 1);
  EXPECT_EQ(loads[1].launches, 2);
  EXPECT_EQ(loads[0].bytesMoved, 2 * Steps::bytes);
  EXPECT_EQ(loads[1].bytesMoved, 5 * Steps::bytes);
  EXPECT_EQ(loads[1].computeSeconds, steps.secondsOf(0));
}

TEST(Simulation, EstimatesOtherArithmetic) {
  Steps steps("2xa100-80gb:nvlink");
  steps.matmul(0, 1);
  auto seconds = [&](plan::Precision arithmetic) {
    return simulate(steps.plan, steps.program, steps.cluster, arithmetic).seconds;
  };
  EXPECT_GT(seconds(plan::Precision::Fp32), 5 * seconds(plan::Precision::Tf32));
  EXPECT_GT(seconds(plan::Precision::Tf32), 1.8 * seconds(plan::Precision::Bf16));
}

TEST(Extrapolation, NamesWhatNoMeasurementBacks) {
  EXPECT_THAT(Steps("2xv100:nvlink").convolution(64).allReduce(1, 2).extrapolations(), testing::IsEmpty());
  EXPECT_THAT(Steps("2xh200:pcie5").convolution(64).allReduce(1, 2).extrapolations(),
              ElementsAre("no measurement of the h200 in fp32", "no measurement of transfers over pcie5"));
  EXPECT_THAT(Steps("1xa100-80gb").convolution(64).extrapolations(plan::Precision::Tf32), testing::IsEmpty());
  EXPECT_THAT(Steps("1xa100-80gb").convolution(64).extrapolations(plan::Precision::Bf16),
              ElementsAre(HasSubstr("bf16")));
  EXPECT_THAT(Steps("1xv100").convolution(1).extrapolations(), ElementsAre(HasSubstr("depthwise")));
  EXPECT_THAT(Steps("2xv100:nvlink").matmul(0, 1).extrapolations(),
              ElementsAre(HasSubstr("other than convolutional")));

  Steps cpu("cpu");
  EXPECT_THAT(cpu.matmul(0, 1, {0}).extrapolations(), ElementsAre("no measurement of the CPU in fp32"));
  cpu.cluster.devices[0].measured = std::make_shared<MeasuredRates>();
  EXPECT_THAT(cpu.extrapolations(), testing::IsEmpty());
}

} // namespace
} // namespace allot::test
