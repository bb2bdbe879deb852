#include "codegen/driver/Compile.h"
#include "codegen/memory/Scratch.h"
#include "codegen/simulate/StepWork.h"
#include "ir/cluster/Calibration.h"
#include "tools/calibrate/Measure.h"
#include "tools/calibrate/ProbeModels.h"
#include "tools/calibrate/TimedRuns.h"

#include <cmath>

namespace allot {
namespace {

/// Batches grow by this factor, until a step takes long enough to keep the devices full.
constexpr int64_t smallestProbeBatch = 2, batchGrowth = 4, largestProbeBatch = 512;
constexpr double enoughSeconds = 0.1;
/// Other work on a machine comes in spells of seconds, and only ever slows a step. So each probe is timed
/// this often, with the others in between, and its fastest pass counts.
constexpr int passCount = 3;

/// Turns a plan for one device into one in which each of the cluster's does the same work by itself. They
/// then compete for memory, cache and power as they do in training, and no link comes into it.
void copyToEveryDevice(plan::Plan &plan, const Cluster &cluster) {
  DeviceGroup all = DeviceGroup::firstDevices(cluster.size());
  auto widen = [&](plan::MemoryPlan &memory) {
    memory.sizeBytes = std::vector(cluster.size(), memory.sizeBytes.front());
    for (plan::Buffer &buffer : memory.buffers)
      buffer.onDevice = std::vector(cluster.size(), buffer.onDevice.front());
  };
  plan.deviceOrdinals.clear();
  for (const DeviceModel &device : cluster.devices)
    plan.deviceOrdinals.push_back(device.ordinal);
  widen(plan.store);
  for (plan::Variable &variable : plan.variables)
    variable.home.group = all;
  plan::Program &program = plan.programs.front();
  widen(program.arena);
  for (plan::Input &input : program.inputs)
    for (plan::Distributed &copy : input.copies)
      copy.group = all;
  for (plan::Step &step : program.steps)
    step.devices = all.devices;
}

llvm::Expected<plan::Plan> compileProbe(const Module &module, const Cluster &cluster, int64_t batch) {
  Cluster one{.spec = cluster.spec,
              .backend = cluster.backend,
              .devices = {cluster.devices.front()},
              .network = std::make_shared<Network>(1, Link())};
  ALLOT_ASSIGN(plan::Plan plan,
               compile(module, {.cluster = one,
                                .batch = batch,
                                .objectives = {objectiveForModel({LossOptions::Output, "loss"},
                                                                 {.learningRate = 1e-9, .momentum = 0.9})},
                                .memoryCapBytes = INT64_MAX}));
  copyToEveryDevice(plan, cluster);
  return plan;
}

/// Others may be using the machine, and a CPU's devices all have the same memory.
bool leavesRoom(const plan::Plan &plan, const Cluster &cluster) {
  int64_t neededBytes = 2 * peakBytes(plan).front() * (cluster.backend == "cpu" ? cluster.size() : 1);
  return llvm::all_of(cluster.devices,
                      [&](const DeviceModel &device) { return neededBytes <= device.memoryBytes; });
}

/// One probe at one batch.
struct TimedProbe {
  std::shared_ptr<const plan::Plan> plan;
  TensorMap inputs;
  /// Of the fastest pass so far, and the sum on its slowest device.
  StepTimes times;
  double seconds = HUGE_VAL;

  llvm::Error timeOnePass(bool isQuick) {
    ALLOT_ASSIGN(std::unique_ptr<Session> session, Session::open(plan, {.traceSteps = true}));
    ALLOT_ASSIGN(StepTimes measured, timeSteps(*session, inputs, isQuick ? 1 : 3));
    std::vector<double> totals(plan->deviceCount());
    for (const std::vector<double> &ofStep : measured)
      std::ranges::transform(totals, ofStep, totals.begin(), std::plus());
    if (double slowest = std::ranges::max(totals); slowest < seconds) {
      seconds = slowest;
      times = std::move(measured);
    }
    return llvm::Error::success();
  }
};

/// Adds the probe at each batch that is worth timing, after its first pass.
llvm::Error addProbe(selftest::Example &probe, const Cluster &cluster, bool isQuick,
                     std::vector<TimedProbe> &timed) {
  probe.module.graphs.resize(1);
  for (int64_t batch = smallestProbeBatch; batch <= (isQuick ? smallestProbeBatch : largestProbeBatch);
       batch *= batchGrowth) {
    // Two batches tell the cost of the weights from that of the rows.
    if (batch > smallestProbeBatch * batchGrowth && timed.back().seconds >= enoughSeconds)
      break;
    ALLOT_ASSIGN(plan::Plan compiled, compileProbe(probe.module, cluster, batch));
    if (batch > smallestProbeBatch && !leavesRoom(compiled, cluster))
      break;
    timed.push_back({std::make_shared<const plan::Plan>(std::move(compiled)), probe.makeData(batch, 0)});
    ALLOT_TRY(timed.back().timeOnePass(isQuick));
  }
  return llvm::Error::success();
}

struct DeviceTimings {
  std::vector<TimedWork> steps;
  double seconds = 0;
};

llvm::Expected<std::vector<DeviceTimings>> timeDevices(const Cluster &cluster, bool isQuick) {
  ALLOT_ASSIGN(std::deque<selftest::Example> probes, makeProbeModels(isQuick));
  std::vector<TimedProbe> timed;
  for (selftest::Example &probe : probes)
    ALLOT_TRY(addProbe(probe, cluster, isQuick, timed));
  for (int pass = 1; pass < passCount && !isQuick; ++pass)
    for (TimedProbe &probe : timed)
      ALLOT_TRY(probe.timeOnePass(isQuick));

  std::vector<DeviceTimings> timings(cluster.size());
  for (const TimedProbe &probe : timed) {
    const plan::Program &program = probe.plan->programs.front();
    for (auto [step, ofStep] : llvm::zip(program.steps, probe.times)) {
      Work work = StepWork(*probe.plan, program, step).on(0);
      for (auto [device, seconds] : llvm::zip(timings, ofStep)) {
        device.steps.push_back({work, seconds});
        device.seconds += seconds;
      }
    }
  }
  return timings;
}

/// Devices of one kind get one set of rates, so that noise does not give them unequal shares of a model.
bool areAlike(const Cluster &cluster, llvm::ArrayRef<DeviceTimings> timings, int a, int b) {
  constexpr double noise = 1.15;
  const DeviceModel &first = cluster.devices[a], &second = cluster.devices[b];
  auto [faster, slower] = std::minmax(timings[a].seconds, timings[b].seconds);
  return first.name == second.name && first.fp32Flops == second.fp32Flops &&
         (slower <= noise * faster || (cluster.backend == "cpu" && first.host == second.host));
}

} // namespace

llvm::Error measureDevices(Cluster &cluster, bool isQuick) {
  ALLOT_ASSIGN(std::vector<DeviceTimings> timings, timeDevices(cluster, isQuick));
  std::vector<bool> isFitted(cluster.size());
  for (int first = 0; first < cluster.size(); ++first) {
    std::vector<int> alike;
    std::vector<TimedWork> steps;
    for (int other = first; other < cluster.size() && !isFitted[first]; ++other)
      if (!isFitted[other] && areAlike(cluster, timings, first, other)) {
        alike.push_back(other);
        llvm::append_range(steps, timings[other].steps);
      }
    auto rates = std::make_shared<const MeasuredRates>(fitRates(steps));
    for (int device : alike) {
      cluster.devices[device].measured = rates;
      isFitted[device] = true;
    }
  }
  return llvm::Error::success();
}

} // namespace allot
