// Steps are taken in the program's order, as devices submit them. A step waits for its own queue and, as in
// the runtime, for any step of the other queue with which it shares memory that one of them writes. That
// covers both the flow of data and the reuse of the arena.
#include "codegen/simulate/Simulate.h"

#include "codegen/simulate/StepWork.h"
#include "ir/cluster/Timing.h"
#include "ir/plan/Footprint.h"

#include <llvm/Support/MathExtras.h>

#include <map>

namespace allot {
namespace {

using plan::Footprint;

struct Span {
  const plan::Step *step = nullptr;
  double begin = 0, end = 0;
};

struct DeviceState {
  /// Both in order of time.
  std::vector<Span> computed, transferred;
  /// One for each of `transferred`.
  std::vector<Footprint> transferFootprints;
  double computeFree = 0;
  /// What transfers took from compute steps that were timed before them. The next one pays it.
  double owedSeconds = 0;
  DeviceLoad load;

  double transferFree() const { return transferred.empty() ? 0 : transferred.back().end; }
  size_t firstTransferAfter(double time) const {
    return llvm::partition_point(transferred, [&](const Span &span) { return span.end <= time; }) -
           transferred.begin();
  }

  /// When compute that takes `seconds` by itself ends, slowed by the transfers beside it.
  double computeEnd(double time, double seconds) const {
    constexpr double pace = 1 - overlapInterference;
    for (const Span &transfer : llvm::drop_begin(transferred, firstTransferAfter(time))) {
      double beside = std::max(time, transfer.begin);
      if (time + seconds <= beside)
        break;
      seconds -= beside - time;
      if (seconds <= pace * (transfer.end - beside))
        return beside + seconds / pace;
      seconds -= pace * (transfer.end - beside);
      time = transfer.end;
    }
    return time + seconds;
  }
};

class Simulator {
public:
  Simulator(const plan::Plan &plan, const plan::Program &program, const Cluster &cluster,
            std::optional<plan::Precision> whatIf, std::vector<SimulatedStep> *record)
      : plan(plan), program(program), cluster(cluster), arithmetic(whatIf.value_or(plan.precision)),
        record(record), devices(plan.deviceCount()) {}

  double run() {
    if (cluster.backend == "cpu")
      loadInputs();
    for (const plan::Step &step : llvm::drop_begin(program.steps, program.setupStepCount)) {
      const auto *collective = std::get_if<plan::Collective>(&step.work);
      if (!collective)
        computeStep(step);
      else if (collective->kind == plan::CollectiveKind::Local)
        localStep(step);
      else
        collectiveStep(step, collective->kind);
    }
    DeviceSet used;
    double end = 0;
    for (auto [position, device] : llvm::enumerate(devices)) {
      if (!device.computed.empty() || !device.transferred.empty())
        used.push_back(static_cast<int>(position));
      end = std::max({end, device.computeFree + device.owedSeconds, device.transferFree()});
    }
    // Starting the devices, and learning that all are done, is like an empty all-reduce.
    return end + (used.size() > 1 ? linkOf(used).time(plan::CollectiveKind::AllReduce, 0).total() : 0);
  }

  const DeviceLoad &loadOf(int device) const { return devices[device].load; }

private:
  const GroupLink &linkOf(const DeviceSet &group) {
    return links.try_emplace(group, cluster, group).first->second;
  }

  Footprint footprintOf(const plan::Step &step, int device) const { return {plan, program, step, device}; }

  double copySeconds(int device, double bytes) const {
    return stepSeconds(cluster.devices[device], {WorkKind::Map, 0, 2 * bytes, bytes}, plan::Precision::Fp32);
  }

  /// A CPU device copies its inputs itself.
  void loadInputs() {
    for (const plan::Input &input : program.inputs)
      for (const plan::Distributed &copy : input.copies)
        for (int device : copy.group.devices)
          devices[device].computeFree += copySeconds(
              device, static_cast<double>(plan.buffer(program, copy.buffer).onDevice[device].sizeBytes));
  }

  void computeStep(const plan::Step &step) {
    StepWork stepWork(plan, program, step);
    bool touchesActivations = arithmetic == plan::Precision::Bf16 && plan.precision != plan::Precision::Bf16;
    forEachBuffer(step, [&](plan::BufferId id, plan::BufferUse use) {
      touchesActivations &= id.space == plan::Space::Arena || use == plan::BufferUse::Read;
    });
    for (int device : step.devices) {
      Work work = stepWork.on(device);
      // Updates of the master weights stay in fp32.
      if (touchesActivations) {
        work.bytes /= 2;
        work.costlyBytes /= 2;
      }
      devices[device].load.bytesMoved += work.bytes;
      compute(step, device, stepSeconds(cluster.devices[device], work, arithmetic));
    }
  }

  void localStep(const plan::Step &step) {
    for (int device : step.devices) {
      int64_t bytes = 0;
      for (const plan::Conversion &conversion : std::get<plan::Collective>(step.work).conversions)
        bytes += plan.buffer(program, conversion.to.buffer).onDevice[device].sizeBytes;
      compute(step, device, copySeconds(device, static_cast<double>(bytes)));
    }
  }

  void compute(const plan::Step &step, int device, double seconds) {
    DeviceState &state = devices[device];
    double begin = state.computeFree;
    if (size_t first = state.firstTransferAfter(begin); first < state.transferred.size()) {
      Footprint footprint = footprintOf(step, device);
      for (size_t i = first; i < state.transferred.size(); ++i)
        if (footprint.conflictsWith(state.transferFootprints[i]))
          begin = state.transferred[i].end;
    }
    // What is owed is lost in any wait.
    double owed = std::max(0.0, std::exchange(state.owedSeconds, 0) - (begin - state.computeFree));
    occupy(step, device, SimulatedStep::Compute, begin, state.computeEnd(begin, seconds + owed));
  }

  void collectiveStep(const plan::Step &step, plan::CollectiveKind kind) {
    double begin = 0;
    for (int device : step.devices)
      begin = std::max(begin, cluster.overlaps ? queueTransfer(step, device) : devices[device].computeFree);
    const GroupLink &link = linkOf(step.devices);
    TransferTime time = link.time(kind, wholeBytesOf(plan, program, step));
    double end = begin + time.total();
    for (const GroupLink::SharedLink &shared : link.sharedLinks()) {
      double &free = sharedLinkFree[shared.id];
      free = std::max(free, begin + time.latencySeconds) + shared.share * time.streamSeconds;
      end = std::max(end, free);
    }
    for (int device : step.devices) {
      if (cluster.overlaps)
        chargeEarlierCompute(devices[device], begin, end);
      occupy(step, device, cluster.overlaps ? SimulatedStep::Transfer : SimulatedStep::Compute, begin, end);
    }
  }

  /// Notes the transfer's memory, and gives the time at which the device is ready for it.
  double queueTransfer(const plan::Step &step, int device) {
    DeviceState &state = devices[device];
    const Footprint &footprint = state.transferFootprints.emplace_back(footprintOf(step, device));
    double free = state.transferFree();
    for (const Span &span : llvm::reverse(state.computed))
      if (span.end <= free || footprint.conflictsWith(footprintOf(*span.step, device)))
        return std::max(free, span.end);
    return free;
  }

  static void chargeEarlierCompute(DeviceState &state, double begin, double end) {
    for (const Span &span : llvm::reverse(state.computed)) {
      if (span.end <= begin)
        break;
      state.owedSeconds +=
          overlapInterference * std::max(0.0, std::min(span.end, end) - std::max(span.begin, begin));
    }
  }

  void occupy(const plan::Step &step, int device, SimulatedStep::Queue queue, double begin, double end) {
    DeviceState &state = devices[device];
    (queue == SimulatedStep::Compute ? state.computed : state.transferred).push_back({&step, begin, end});
    if (queue == SimulatedStep::Compute)
      state.computeFree = end;
    ++state.load.launches;
    const auto *collective = std::get_if<plan::Collective>(&step.work);
    if (!collective || collective->kind == plan::CollectiveKind::Local)
      state.load.computeSeconds += end - begin;
    if (collective)
      forEachBuffer(step, [&](plan::BufferId id, plan::BufferUse) {
        state.load.bytesMoved += static_cast<double>(plan.buffer(program, id).onDevice[device].sizeBytes);
      });
    if (record)
      record->push_back({static_cast<int>(&step - program.steps.data()), device, queue, begin, end});
  }

  const plan::Plan &plan;
  const plan::Program &program;
  const Cluster &cluster;
  plan::Precision arithmetic;
  /// Null if only the total is wanted.
  std::vector<SimulatedStep> *record;
  std::vector<DeviceState> devices;
  std::map<DeviceSet, GroupLink> links;
  std::map<int, double> sharedLinkFree;
};

} // namespace

Timeline simulateTimeline(const plan::Plan &plan, const plan::Program &program, const Cluster &cluster,
                          std::optional<plan::Precision> whatIf) {
  Timeline timeline;
  Simulator simulator(plan, program, cluster, whatIf, &timeline.steps);
  timeline.seconds = simulator.run();
  for (int device = 0; device < plan.deviceCount(); ++device)
    timeline.loads.push_back(simulator.loadOf(device));
  return timeline;
}

double simulate(const plan::Plan &plan, const plan::Program &program, const Cluster &cluster,
                std::optional<plan::Precision> whatIf) {
  return Simulator(plan, program, cluster, whatIf, nullptr).run();
}

} // namespace allot
