#include "codegen/Compile.h"
#include "codegen/Scratch.h"
#include "codegen/StepWork.h"
#include "ir/cluster/Calibration.h"
#include "tools/machine/Measure.h"
#include "tools/machine/ProbeModels.h"
#include "tools/machine/TimedRuns.h"

namespace allot {
namespace {

/// Batches grow by this factor, until a step takes long enough to keep the devices full.
constexpr int64_t smallestBatch = 2, batchGrowth = 4, largestBatch = 512;
constexpr double enoughSeconds = 0.1;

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
  ALLOT_ASSIGN(plan::Plan plan, compile(module, {.cluster = one,
                                                 .batch = batch,
                                                 .loss = LossOptions{LossOptions::Output, "loss"},
                                                 .optimizer = {.learningRate = 1e-9, .momentum = 0.9},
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

struct DeviceTimings {
  std::vector<TimedWork> steps;
  double seconds = 0;
};

llvm::Error timeProbe(selftest::Example &probe, const Cluster &cluster, bool isQuick,
                      std::vector<DeviceTimings> &timings) {
  probe.module.graphs.resize(1);
  double slowestSeconds = 0;
  for (int64_t batch = smallestBatch; batch <= (isQuick ? smallestBatch : largestBatch);
       batch *= batchGrowth) {
    // Two batches tell the cost of the weights from that of the rows.
    if (slowestSeconds >= enoughSeconds && batch > smallestBatch * batchGrowth)
      break;
    ALLOT_ASSIGN(plan::Plan compiled, compileProbe(probe.module, cluster, batch));
    if (batch > smallestBatch && !leavesRoom(compiled, cluster))
      break;
    auto plan = std::make_shared<const plan::Plan>(std::move(compiled));
    ALLOT_ASSIGN(std::unique_ptr<Session> session, Session::open(plan, {.traceSteps = true}));
    ALLOT_ASSIGN(StepTimes times, timeSteps(*session, probe.makeData(batch, 0), isQuick ? 1 : 3));
    const plan::Program &program = plan->programs.front();
    std::vector<double> totals(cluster.size());
    for (auto [step, ofStep] : llvm::zip(program.steps, times)) {
      Work work = StepWork(*plan, program, step).on(0);
      for (auto [device, total, seconds] : llvm::zip(timings, totals, ofStep)) {
        device.steps.push_back({work, seconds});
        device.seconds += seconds;
        total += seconds;
      }
    }
    slowestSeconds = std::ranges::max(totals);
  }
  return llvm::Error::success();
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
  ALLOT_ASSIGN(std::deque<selftest::Example> probes, makeProbeModels(isQuick));
  std::vector<DeviceTimings> timings(cluster.size());
  for (selftest::Example &probe : probes)
    ALLOT_TRY(timeProbe(probe, cluster, isQuick, timings));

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
