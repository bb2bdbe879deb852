// Steps are taken in the order that devices submit them. A step waits for its own queue and, as in the
// runtime, for any step of the other queue with which it shares memory that one of them writes. That covers
// both the flow of data and the reuse of the arena.
#include "codegen/simulate/Simulate.h"

#include "codegen/simulate/StepWork.h"
#include "codegen/simulate/Symmetry.h"
#include "ir/plan/Loops.h"
#include "ir/plan/Waits.h"

#include <llvm/ADT/DenseMap.h>

namespace allot {
namespace {

/// What a step costs one simulated device, for a full micro-batch and for the last one.
struct Part {
  int device = 0;
  std::array<double, 2> seconds{}, bytes{};
};

/// The steps of a program, priced for the devices that stand for the others.
class PricedSteps {
public:
  PricedSteps(const plan::Plan &plan, const plan::Program &program, const Cluster &cluster,
              plan::Precision arithmetic)
      : plan(plan), program(program), cluster(cluster), links(program, cluster),
        standIns(findStandIns(plan, program, cluster, links)),
        rows{plan.rowsAtOnce(program),
             plan::rowsOfMicroBatch(program, plan.maxBatch,
                                    plan::microBatchCount(program, plan.maxBatch) - 1)},
        parts(program.steps.size()), arithmetic(arithmetic) {
    for (int index = program.setupStepCount; index < std::ssize(program.steps); ++index) {
      for (int device : program.steps[index].devices)
        if (standIns[device] == device)
          parts[index].push_back({device});
      if (parts[index].empty())
        continue;
      simulated.push_back(index);
      if (std::holds_alternative<plan::Collective>(program.steps[index].work))
        priceCollective(index);
      else
        priceCompute(index);
    }
  }

  /// Those of the visit's steps that a simulated device takes part in.
  llvm::ArrayRef<int> stepsOf(const plan::Visit &visit) const {
    const int *end = simulated.data() + simulated.size();
    return {std::lower_bound(simulated.data(), end, visit.begin),
            std::lower_bound(simulated.data(), end, visit.end)};
  }
  bool isTransfer(int step) const { return cluster.overlaps && links.linkOf(step); }

  double copySeconds(int device, double bytes) const {
    return stepSeconds(cluster.devices[device], {WorkKind::Map, 0, 2 * bytes, bytes}, plan::Precision::Fp32);
  }

  const plan::Plan &plan;
  const plan::Program &program;
  const Cluster &cluster;
  CollectiveLinks links;
  std::vector<int> standIns;
  std::array<int64_t, 2> rows;
  /// By step.
  std::vector<llvm::SmallVector<Part, 1>> parts;

private:
  void priceCompute(int index) {
    const plan::Step &step = program.steps[index];
    StepWork stepWork(plan, program, step);
    // Updates of the master weights stay in fp32.
    bool isHalved = arithmetic == plan::Precision::Bf16 && plan.precision != plan::Precision::Bf16;
    if (isHalved)
      forEachBuffer(step, [&](plan::BufferId id, plan::BufferUse use) {
        isHalved &= id.space == plan::Space::Arena || use == plan::BufferUse::Read;
      });
    for (Part &part : parts[index]) {
      Work work;
      for (size_t which : {0, 1}) {
        if (which == 0 || rows[1] != rows[0]) {
          work = stepWork.on(part.device, rows[which]);
          work.bytes /= isHalved ? 2 : 1;
          work.costlyBytes /= isHalved ? 2 : 1;
        }
        part.seconds[which] = stepSeconds(cluster.devices[part.device], work, arithmetic);
        part.bytes[which] = work.bytes;
      }
    }
  }

  /// The time of a real transfer depends on what else is under way.
  void priceCollective(int index) {
    for (Part &part : parts[index]) {
      double written = 0, all = 0;
      forEachBuffer(program.steps[index], [&](plan::BufferId id, plan::BufferUse use) {
        auto bytes = static_cast<double>(plan.buffer(program, id).onDevice[part.device].sizeBytes);
        all += bytes;
        written += use == plan::BufferUse::Write ? bytes : 0;
      });
      part.bytes.fill(all);
      part.seconds.fill(copySeconds(part.device, written));
    }
  }

  plan::Precision arithmetic;
  std::vector<int> simulated;
};

struct Span {
  double begin = 0, end = 0;
};

struct DeviceState {
  /// Both in order of time.
  std::vector<Span> computed, transferred;
  /// For each launch of the run, the one on the other queue that it waits for, and when those so far end.
  std::vector<std::optional<size_t>> waits;
  std::vector<double> ends;
  double computeFree = 0;
  /// What transfers took from compute steps that were timed before them. The next one pays it.
  double owedSeconds = 0;
  /// The visit of its latest compute step.
  const plan::Visit *visit = nullptr;
  DeviceLoad load;

  double transferFree() const { return transferred.empty() ? 0 : transferred.back().end; }
  /// When the other queue lets the next launch begin.
  double awaitedEnd() const {
    if (std::optional<size_t> awaited = waits.empty() ? std::nullopt : waits[ends.size()])
      return ends[*awaited];
    return 0;
  }

  /// When compute that takes `seconds` by itself ends, slowed by the transfers beside it.
  double computeEnd(double time, double seconds) const {
    constexpr double pace = 1 - overlapInterference;
    auto first = llvm::partition_point(transferred, [&](const Span &span) { return span.end <= time; });
    for (const Span &transfer : llvm::make_range(first, transferred.end())) {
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

  void chargeEarlierCompute(Span transfer) {
    for (const Span &span : llvm::reverse(computed)) {
      if (span.end <= transfer.begin)
        break;
      owedSeconds += overlapInterference *
                     std::max(0.0, std::min(span.end, transfer.end) - std::max(span.begin, transfer.begin));
    }
  }
};

/// Whether a copy goes to a device with a higher number.
bool sendsUpward(const plan::Collective &copy) {
  const auto &[from, to] = copy.conversions.front();
  return from.group.devices.front() < to.group.devices.front();
}

class Simulator {
public:
  Simulator(const PricedSteps &priced, int64_t batch, bool recordsSteps)
      : priced(priced), plan(priced.plan), program(priced.program), cluster(priced.cluster),
        visits(plan::visitsOf(program, batch)), recordsSteps(recordsSteps), devices(plan.deviceCount()) {
    timeline.microBatchCount = plan::microBatchCount(program, batch);
  }

  Timeline run() {
    if (cluster.overlaps)
      findWaits();
    if (cluster.backend == "cpu")
      loadInputs();
    for (const plan::Visit &visit : visits)
      for (int step : priced.stepsOf(visit))
        if (const GroupLink *link = priced.links.linkOf(step))
          transfer(step, *link, visit);
        else
          for (const Part &part : priced.parts[step])
            compute(step, part, visit);
    return finish();
  }

private:
  size_t sizeOf(const plan::Visit &visit) const { return visit.rows == priced.rows[0] ? 0 : 1; }

  void findWaits() {
    std::vector<std::vector<std::pair<int, int>>> launches(devices.size());
    for (const plan::Visit &visit : visits)
      for (int step : priced.stepsOf(visit))
        for (const Part &part : priced.parts[step])
          launches[part.device].emplace_back(step, visit.microBatch);
    for (auto [device, own] : llvm::enumerate(launches)) {
      if (llvm::none_of(own, [&](std::pair<int, int> launch) { return priced.isTransfer(launch.first); }))
        continue;
      std::vector<plan::Footprint> footprints;
      std::vector<plan::QueuedWork> work;
      footprints.reserve(own.size());
      for (auto [step, microBatch] : own)
        work.push_back(
            {priced.isTransfer(step), &footprints.emplace_back(plan, program, program.steps[step],
                                                               static_cast<int>(device), microBatch)});
      devices[device].waits = plan::deriveWaits(work);
    }
  }

  /// A CPU device copies its inputs itself.
  void loadInputs() {
    for (const plan::Input &input : program.inputs)
      for (const plan::Distributed &copy : input.copies)
        for (int device : copy.group.devices)
          devices[device].computeFree += priced.copySeconds(
              device, static_cast<double>(plan.buffer(program, copy.buffer).onDevice[device].sizeBytes *
                                          timeline.microBatchCount));
  }

  void compute(int step, const Part &part, const plan::Visit &visit) {
    DeviceState &state = devices[part.device];
    double begin = std::max(state.computeFree, state.awaitedEnd());
    // What is owed is lost in any wait.
    double owed = std::max(0.0, std::exchange(state.owedSeconds, 0) - (begin - state.computeFree));
    Span span{begin, state.computeEnd(begin, part.seconds[sizeOf(visit)] + owed)};
    if (std::exchange(state.visit, &visit) != &visit)
      state.load.bubbleSeconds += begin - (state.computed.empty() ? 0 : lastComputeEnds[part.device]);
    lastComputeEnds[part.device] = span.end;
    state.load.computeSeconds += span.end - span.begin;
    occupy(step, part, visit, SimulatedStep::Compute, span);
  }

  void transfer(int step, const GroupLink &link, const plan::Visit &visit) {
    Span span;
    for (const Part &part : priced.parts[step]) {
      const DeviceState &state = devices[part.device];
      span.begin = std::max(span.begin, cluster.overlaps ? std::max(state.transferFree(), state.awaitedEnd())
                                                         : state.computeFree);
    }
    const auto &collective = std::get<plan::Collective>(program.steps[step].work);
    TransferTime time =
        link.time(collective.kind, wholeBytesOf(plan, program, program.steps[step], visit.rows));
    span.end = span.begin + time.total();
    for (const GroupLink::SharedLink &shared : link.sharedLinks())
      for (bool isOutward : {false, true}) {
        if (collective.kind == plan::CollectiveKind::Copy &&
            isOutward != (shared.isOfFirst == sendsUpward(collective)))
          continue;
        // The first step of a wave books the link for all of them.
        Booking &booking = bookings[{shared.id, isOutward}];
        if (std::pair wave(&visit, priced.links.waveOf(step)); std::exchange(booking.wave, wave) != wave)
          booking.end = std::max(booking.end, span.begin + time.latencySeconds) +
                        priced.links.demandOn(step, shared) * time.streamSeconds;
        span.end = std::max(span.end, booking.end);
      }
    for (const Part &part : priced.parts[step]) {
      if (cluster.overlaps)
        devices[part.device].chargeEarlierCompute(span);
      occupy(step, part, visit, cluster.overlaps ? SimulatedStep::Transfer : SimulatedStep::Compute, span);
    }
  }

  void occupy(int step, const Part &part, const plan::Visit &visit, SimulatedStep::Queue queue, Span span) {
    DeviceState &state = devices[part.device];
    (queue == SimulatedStep::Compute ? state.computed : state.transferred).push_back(span);
    if (queue == SimulatedStep::Compute)
      state.computeFree = span.end;
    state.ends.push_back(span.end);
    ++state.load.launches;
    state.load.bytesMoved += part.bytes[sizeOf(visit)];
    if (recordsSteps)
      timeline.steps.push_back(
          {step, part.device, queue, span.begin, span.end, static_cast<int>(visit.microBatch)});
  }

  Timeline finish() {
    DeviceSet used;
    double end = 0;
    for (auto [position, standIn] : llvm::enumerate(priced.standIns)) {
      const DeviceState &state = devices[standIn];
      if (!state.ends.empty())
        used.push_back(static_cast<int>(position));
      end = std::max({end, state.computeFree + state.owedSeconds, state.transferFree()});
    }
    for (int standIn : priced.standIns)
      timeline.loads.emplace_back(devices[standIn].load).bubbleSeconds += end - lastComputeEnds[standIn];
    // Starting the devices, and learning that all are done, is like an empty all-reduce.
    if (used.size() > 1)
      end += GroupLink(cluster, used).time(plan::CollectiveKind::AllReduce, 0).total();
    timeline.seconds = timeline.simulatedSeconds = end;
    timeline.standIns = priced.standIns;
    return std::move(timeline);
  }

  struct Booking {
    double end = 0;
    std::pair<const plan::Visit *, int> wave;
  };

  const PricedSteps &priced;
  const plan::Plan &plan;
  const plan::Program &program;
  const Cluster &cluster;
  std::vector<plan::Visit> visits;
  bool recordsSteps;
  std::vector<DeviceState> devices;
  /// By device. Unlike `computeFree`, it leaves out transfers on the compute queue.
  std::vector<double> lastComputeEnds = std::vector<double>(devices.size());
  /// By shared link and direction. A copy takes one direction, and any other collective both.
  std::map<std::pair<int, bool>, Booking> bookings;
  Timeline timeline;
};

/// A pipeline is in its steady state after two micro-batches for each stage. What one more for each stage
/// adds, every further such round adds too.
Timeline simulateRun(const plan::Plan &plan, const plan::Program &program, const Cluster &cluster,
                     std::optional<plan::Precision> whatIf, bool recordsSteps) {
  PricedSteps priced(plan, program, cluster, whatIf.value_or(plan.precision));
  int64_t round = 1;
  for (const plan::Loop &loop : program.loops)
    round = std::max<int64_t>(round, loop.stageCount);
  int64_t roundsLeftOut = plan::microBatchCount(program, plan.maxBatch) / round - 3;
  if (roundsLeftOut <= 2)
    return Simulator(priced, plan.maxBatch, recordsSteps).run();
  int64_t roundRows = round * program.microBatchRows, batch = plan.maxBatch - roundsLeftOut * roundRows;
  Timeline shorter = Simulator(priced, batch - roundRows, /*recordsSteps=*/false).run();
  Timeline timeline = Simulator(priced, batch, recordsSteps).run();
  auto times = static_cast<double>(roundsLeftOut);
  timeline.seconds += times * (timeline.seconds - shorter.seconds);
  for (auto [load, before] : llvm::zip(timeline.loads, shorter.loads)) {
    DeviceLoad ofOneRound = load;
    ofOneRound.add(before, -1);
    load.add(ofOneRound, times);
  }
  return timeline;
}

} // namespace

Timeline simulateTimeline(const plan::Plan &plan, const plan::Program &program, const Cluster &cluster,
                          std::optional<plan::Precision> whatIf) {
  return simulateRun(plan, program, cluster, whatIf, /*recordsSteps=*/true);
}

Timeline simulate(const plan::Plan &plan, const plan::Program &program, const Cluster &cluster,
                  std::optional<plan::Precision> whatIf) {
  return simulateRun(plan, program, cluster, whatIf, /*recordsSteps=*/false);
}

std::map<std::string, double> bytesOnLinks(const plan::Plan &plan, const plan::Program &program,
                                           const Cluster &cluster) {
  CollectiveLinks links(program, cluster);
  std::map<std::string, double> bytes;
  auto add = [&](int begin, int end, int64_t rows, int64_t times) {
    for (int index = std::max(begin, program.setupStepCount); index < end; ++index)
      if (const GroupLink *link = links.linkOf(index))
        link->addTraffic(bytes, std::get<plan::Collective>(program.steps[index].work).kind,
                         static_cast<double>(times) *
                             wholeBytesOf(plan, program, program.steps[index], rows));
  };
  int64_t last = plan::microBatchCount(program, plan.maxBatch) - 1;
  add(0, static_cast<int>(program.steps.size()), plan::rowsOfMicroBatch(program, plan.maxBatch, last), 1);
  for (const plan::Loop &loop : program.loops)
    add(loop.begin(), loop.end(), program.microBatchRows, last);
  return bytes;
}

} // namespace allot
