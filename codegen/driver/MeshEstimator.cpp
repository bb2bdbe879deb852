#include "codegen/driver/MeshEstimator.h"

#include "codegen/driver/Candidate.h"
#include "codegen/driver/StageCuts.h"
#include "ir/support/ProgramName.h"
#include "passes/training/Objectives.h"

#include <llvm/Support/MathExtras.h>

#include <cmath>
#include <numeric>

namespace allot {
namespace {

using enum plan::CollectiveKind;

/// Packing an arena leaves gaps of about this share of what it holds.
constexpr double packingLoss = 0.04;
/// For what the estimate leaves out, such as the scratch of the plan's other programs.
constexpr double shareKeptFree = 0.02;
/// The backward pass takes two thirds of a micro-batch's compute.
constexpr double backwardShare = 2.0 / 3;

GroupLink linkOfLines(const Cluster &cluster, const DeviceGroup &group, GridAxis over, int length) {
  if (length == 1)
    return {cluster, group.devices.front()};
  std::vector<DeviceSet> lines;
  for (const DeviceGroup &line : group.lines(group.isGrid() ? over : GridAxis::Both))
    lines.push_back(line.devices);
  return GroupLink::sideBySide(cluster, lines);
}

GroupLink linkBetween(const Cluster &cluster, const DeviceGroup &from, const DeviceGroup &to) {
  if (from == to)
    return {cluster, from.devices.front()};
  std::vector<DeviceSet> pairs;
  for (auto [sender, receiver] : llvm::zip_equal(from.devices, to.devices))
    pairs.push_back({sender, receiver});
  return GroupLink::sideBySide(cluster, pairs);
}

bool needsAllGradientsAtOnce(const CompileOptions &options) {
  return llvm::any_of(options.objectives, [](const Objective &objective) {
    return objective.clipNorm || objective.skipsNonFinite;
  });
}

} // namespace

/// What a unit takes on one stage, at one size of micro-batch.
struct UnitTime {
  double compute = 0, exchange = 0, update = 0;
  /// Among the data-parallel devices.
  double gather = 0, scatter = 0, allReduce = 0;
};

/// The devices of one stage, as the estimate sees them.
class MeshEstimator::Stage {
public:
  Stage(const MeshEstimator &owner, const Strategy &degrees, const Mesh &mesh, size_t index)
      : tensorLink(linkOfLines(owner.options.cluster, mesh.stages[index], GridAxis::Within, mesh.tensor)),
        dataLink(linkOfLines(owner.options.cluster, mesh.stages[index], GridAxis::Across, mesh.data)),
        sendLink(linkBetween(owner.options.cluster, mesh.stages[index],
                             mesh.stages[(index + 1) % mesh.stages.size()])),
        precision(owner.options.precision), hasReplicas(mesh.data > 1) {
    llvm::ArrayRef<int> devices = mesh.stages[index].devices;
    int slowest = std::ranges::min(devices, {}, [&](int each) { return owner.speeds[each]; });
    device = &owner.options.cluster.devices[slowest];
    double speed = 0;
    for (int each : devices) {
      speed += owner.speeds[each];
      capacityBytes = std::min(capacityBytes, static_cast<double>(owner.options.memoryCapBytes.value_or(
                                                  owner.options.cluster.devices[each].memoryBytes)));
    }
    if (sharesBySpeed(degrees))
      slowestShare = owner.speeds[slowest] * static_cast<double>(devices.size()) / speed;
  }

  llvm::ArrayRef<UnitTime> timesOf(const std::vector<UnitCost> &costs, int64_t rows) {
    auto [entry, isNew] = times.try_emplace({&costs, rows});
    if (isNew)
      for (const UnitCost &cost : costs)
        entry->second.push_back(timeOf(cost, static_cast<double>(rows)));
    return entry->second;
  }

  GroupLink tensorLink, dataLink, sendLink;
  const DeviceModel *device = nullptr;
  double capacityBytes = HUGE_VAL;

private:
  UnitTime timeOf(const UnitCost &cost, double rows) const {
    auto seconds = [&](plan::CollectiveKind kind, double bytes, int launches) {
      return hasReplicas && bytes > 0 ? launches * dataLink.time(kind, bytes / launches).total() : 0;
    };
    UnitTime time{.compute = cost.computeSeconds(*device, precision, rows * slowestShare),
                  .exchange = cost.exchangeSeconds(tensorLink, rows),
                  .gather = seconds(AllGather, cost.gatheredBytes, std::max(cost.matrixCount, 1)),
                  .scatter = seconds(ReduceScatter, cost.sentGradientBytes, 1),
                  .allReduce = seconds(AllReduce, cost.sentGradientBytes, 1)};
    for (const Work &work : cost.updates)
      time.update += stepSeconds(*device, work, precision);
    return time;
  }

  plan::Precision precision;
  bool hasReplicas;
  /// The slowest device's share of the work, where 1 is an equal one.
  double slowestShare = 1;
  std::map<std::pair<const void *, int64_t>, std::vector<UnitTime>> times;
};

/// Prices the ways to lay the units out over the stages, under one set of settings.
class MeshEstimator::Layout {
public:
  Layout(MeshEstimator &owner, const MeshSettings &settings, size_t modeCount)
      : owner(owner), settings(settings), stages(owner.stagesOf(settings.degrees)),
        stageCount(settings.degrees.pipeline), rows(static_cast<double>(settings.rows)),
        replicaRows(llvm::divideCeil(owner.options.batch, settings.degrees.data)),
        microBatchCount(llvm::divideCeil(replicaRows, settings.rows)),
        shardCount(settings.sharding == Sharding::None ? 1 : settings.degrees.data), times(stageCount) {
    for (Recomputation mode : llvm::ArrayRef(owner.modes).take_front(modeCount)) {
      const std::vector<UnitCost> &own = owner.costs.at({settings.degrees.tensor, mode});
      costs.emplace_back(own);
      for (auto [stage, byMode] : llvm::zip(stages, times))
        byMode.push_back(stage.timesOf(own, settings.rows));
    }
  }

  std::vector<int> evenCounts() const {
    return balanceStages(std::ssize(owner.chain.units), stageCount, settings.interleave,
                         [&](int stage, int unit) {
                           const UnitTime &time = timeOf(stage, unit, 0);
                           return time.compute + time.exchange;
                         });
  }

  /// `counts` has the number of units on each stage.
  MeshEstimate price(llvm::ArrayRef<int> counts) const {
    MeshEstimate estimate{settings, microBatchCount,
                          dealChunks(owner.chain.units, counts, settings.interleave)};
    estimate.recomputation.resize(owner.chain.units.size());
    double slowest = 0, all = 0, once = 0;
    for (int stage = 0; stage < stageCount; ++stage) {
      const MeshEstimate::Stage &own = estimate.stages.emplace_back(priceStage(stage, estimate));
      slowest = std::max(slowest, own.roundSeconds);
      all += own.roundSeconds + (stageCount > 1 ? 2 * settings.interleave * sendSeconds(stage, estimate) : 0);
      once = std::max(once, own.onceSeconds);
      estimate.computeSeconds = std::max(estimate.computeSeconds, rounds() * own.computeSeconds);
      estimate.fullness = std::max(estimate.fullness, own.fullness);
    }
    // One chunk's worth of work passes through every stage, and the slowest sets the pace of the rest.
    double chunk = 1.0 / settings.interleave;
    estimate.seconds = (rounds() - chunk) * slowest + chunk * all + once;
    return estimate;
  }

private:
  /// A unit on a stage, with the number of micro-batches whose activations it keeps at once.
  struct Member {
    int unit = 0, run = 0;
    double slotCount = 1;
    size_t mode = 0;
  };

  const UnitCost &costOf(int unit, size_t mode) const { return costs[mode][owner.shortened.standIns[unit]]; }
  const UnitTime &timeOf(int stage, int unit, size_t mode) const {
    return times[stage][mode][owner.shortened.standIns[unit]];
  }
  double rounds() const {
    return stageCount > 1 ? static_cast<double>(microBatchCount) : static_cast<double>(replicaRows) / rows;
  }
  bool isFullySharded() const { return settings.sharding == Sharding::Full && shardCount > 1; }

  double sendSeconds(int stage, const MeshEstimate &estimate) const {
    return stages[stage]
        .sendLink
        .time(Copy,
              rows * costOf(estimate.chunkEnds[stage == stageCount - 1 ? 0 : stage] - 1, 0).sentBytesPerRow)
        .total();
  }

  /// For one micro-batch to enter and leave each of the stage's chunks, through its one queue.
  double crossingSeconds(int stage, const MeshEstimate &estimate) const {
    int previous = (stage + stageCount - 1) % stageCount;
    return (settings.interleave - (stage == 0)) * sendSeconds(previous, estimate) +
           (settings.interleave - (stage == stageCount - 1)) * sendSeconds(stage, estimate);
  }

  /// As ir/plan/Loops.h gives them.
  double slotsOf(int chunk) const {
    int chunkCount = stageCount * settings.interleave;
    bool isSpreadOut = settings.sendsAhead || settings.interleave > 1;
    int lifeRounds = isSpreadOut ? 2 * (chunkCount - chunk) - 1 : chunkCount - chunk;
    int slots = lifeRounds / chunkCount * stageCount + std::min(lifeRounds % chunkCount, stageCount);
    return static_cast<double>(std::min<int64_t>(slots, microBatchCount));
  }

  MeshEstimate::Stage priceStage(int stage, MeshEstimate &estimate) const {
    std::vector<Member> members;
    for (int chunk = stage; chunk < std::ssize(estimate.chunkEnds); chunk += stageCount)
      for (int unit = chunk == 0 ? 0 : estimate.chunkEnds[chunk - 1]; unit < estimate.chunkEnds[chunk];
           ++unit)
        members.push_back({unit, chunk / stageCount, slotsOf(chunk)});
    // Each chunk keeps what it receives for every micro-batch in flight, and has buffers for its sends.
    double inTransitBytes = 0;
    for (int chunk = stage; stageCount > 1 && chunk < std::ssize(estimate.chunkEnds); chunk += stageCount)
      inTransitBytes +=
          (slotsOf(chunk) + 4) * rows * costOf(estimate.chunkEnds.front() - 1, 0).sentBytesPerRow;
    MeshEstimate::Stage priced{.memory = memoryOf(members, inTransitBytes)};
    double reservedBytes = owner.reservedBytes + shareKeptFree * stages[stage].capacityBytes;
    double roomBytes = stages[stage].capacityBytes - reservedBytes;
    if (static_cast<double>(priced.memory.total()) > roomBytes && costs.size() > 1) {
      recomputeToSave(stage, members, static_cast<double>(priced.memory.total()) - roomBytes);
      priced.memory = memoryOf(members, inTransitBytes);
    }
    priced.fullness =
        (static_cast<double>(priced.memory.total()) + reservedBytes) / stages[stage].capacityBytes;
    for (const Member &member : members)
      estimate.recomputation[member.unit] = owner.modes[member.mode];
    addTimes(priced, stage, members, stageCount > 1 ? crossingSeconds(stage, estimate) : 0);
    priced.roundSeconds += unevenSeconds(stage, members);
    return priced;
  }

  /// Stages take their runs of layers in step, so each run lasts as long as the longest.
  double unevenSeconds(int stage, llvm::ArrayRef<Member> members) const {
    std::vector<double> byRun(settings.interleave);
    for (const Member &member : members) {
      const UnitTime &time = timeOf(stage, member.unit, member.mode);
      byRun[member.run] += time.compute + time.exchange;
    }
    return settings.interleave * std::ranges::max(byRun) - std::reduce(byRun.begin(), byRun.end());
  }

  double workingBytes(llvm::ArrayRef<Member> members) const {
    double most = 0;
    for (const Member &member : members)
      most = std::max(most, rows * costOf(member.unit, member.mode).workingBytesPerRow);
    return most;
  }

  Report::Memory memoryOf(llvm::ArrayRef<Member> members, double inTransitBytes) const {
    double weights = 0, optimizer = 0, gathered = 0, gradients = 0, saved = 0, tied = 0;
    double largestGathered = 0, largestGradient = 0, scratch = 0;
    for (const Member &member : members) {
      const UnitCost &cost = costOf(member.unit, member.mode);
      weights += cost.weightBytes;
      optimizer += cost.optimizerBytes;
      gathered += cost.gatheredBytes;
      gradients += cost.gradientBytes;
      saved += member.slotCount * rows * cost.savedBytesPerRow;
      tied += stageCount > 1 ? cost.tiedBytes : 0;
      largestGathered = std::max(largestGathered, cost.gatheredBytes);
      largestGradient = std::max(largestGradient, cost.gradientBytes);
      scratch = std::max(scratch, cost.scratchBytes);
    }
    if (isFullySharded())
      gathered = std::min(gathered, 2 * largestGathered);
    bool keepsGradients = microBatchCount > 1 || needsAllGradientsAtOnce(owner.options);
    // A product adds straight into a whole sum, so fewer gradients are on their way at once.
    if (microBatchCount > 1 && !isFullySharded())
      largestGradient /= 2;
    gradients = largestGradient + (keepsGradients ? gradients / (isFullySharded() ? shardCount : 1) : 0);
    double arenaWeights = tied + (shardCount > 1 ? gathered : 0),
           activations = saved + workingBytes(members) + inTransitBytes;
    return {.weightBytes = std::llround(weights / shardCount + arenaWeights),
            .optimizerBytes = std::llround(optimizer / shardCount),
            .gradientBytes = std::llround(gradients),
            .activationBytes = std::llround((1 + packingLoss) * activations),
            .scratchBytes = std::llround(scratch)};
  }

  /// Takes first the steps from one mode to another that cost the least time for each byte that they free.
  void recomputeToSave(int stage, llvm::MutableArrayRef<Member> members, double excessBytes) const {
    struct Step {
      double secondsPerByte, savedBytes;
      Member *member;
      size_t mode;
    };
    std::vector<Step> steps;
    for (Member &member : members)
      for (size_t from = 0; from + 1 < costs.size() && !owner.chain.units[member.unit].block.empty();) {
        Step best{.secondsPerByte = HUGE_VAL};
        for (size_t to = from + 1; to < costs.size(); ++to) {
          const UnitTime &before = timeOf(stage, member.unit, from), &after = timeOf(stage, member.unit, to);
          double bytes =
              member.slotCount * rows *
              (costOf(member.unit, from).savedBytesPerRow - costOf(member.unit, to).savedBytesPerRow);
          double seconds = after.compute + after.exchange - before.compute - before.exchange;
          if (bytes > 0 && seconds / bytes < best.secondsPerByte)
            best = {seconds / bytes, bytes, &member, to};
        }
        if (!best.member)
          break;
        from = steps.emplace_back(best).mode;
      }
    std::ranges::stable_sort(steps, {}, &Step::secondsPerByte);
    double working = workingBytes(members);
    for (const Step &step : steps) {
      if (excessBytes <= 0)
        break;
      step.member->mode = step.mode;
      // A block that is computed again has all its activations at once, for a moment.
      double before = std::exchange(working, std::max(working, workingBytes(*step.member)));
      excessBytes -= (1 + packingLoss) * (step.savedBytes - (working - before));
    }
  }

  /// What a transfer adds to the step, if it may run beside `besideSeconds` of compute.
  double exposed(double seconds, double besideSeconds) const {
    if (!owner.options.cluster.overlaps)
      return seconds;
    return std::max(overlapInterference * seconds, seconds - (1 - overlapInterference) * besideSeconds);
  }

  void addTimes(MeshEstimate::Stage &priced, int stage, llvm::ArrayRef<Member> members,
                double crossing) const {
    UnitTime sum;
    double gradientBytes = 0;
    for (const Member &member : members) {
      for (double UnitTime::*part : {&UnitTime::compute, &UnitTime::exchange, &UnitTime::update,
                                     &UnitTime::gather, &UnitTime::scatter, &UnitTime::allReduce})
        sum.*part += timeOf(stage, member.unit, member.mode).*part;
      gradientBytes += costOf(member.unit, 0).gradientBytes;
      if (double tied = costOf(member.unit, 0).tiedBytes; stageCount > 1 && tied > 0)
        priced.onceSeconds += stages[stage].sendLink.time(Copy, tied / shardCount).total();
    }
    // Each micro-batch reads its gradients and their sums, and writes the sums.
    if (microBatchCount > 1)
      sum.compute +=
          kernelSeconds(*stages[stage].device, 0, 2.5 * gradientBytes / (isFullySharded() ? shardCount : 1));
    priced.computeSeconds = sum.compute;
    priced.roundSeconds = sum.compute + sum.exchange;
    priced.onceSeconds += sum.update / shardCount;

    // Nothing hides the first unit's gather, or the reduction of its gradients. And where layers are split,
    // their exchanges wait in one queue with the weights.
    const UnitTime &first = timeOf(stage, members.front().unit, 0);
    double beside = settings.degrees.tensor > 1 ? sum.compute / 4 : sum.compute;
    if (isFullySharded()) {
      double ends = first.gather + first.scatter;
      priced.roundSeconds +=
          ends +
          exposed((owner.trains ? 2 : 1) * (sum.gather - first.gather) + sum.scatter - first.scatter, beside);
    } else {
      auto reduce = [&](const UnitTime &time) { return shardCount > 1 ? time.scatter : time.allReduce; };
      beside = microBatchCount > 1 ? 0 : beside;
      priced.onceSeconds += reduce(first) + exposed(reduce(sum) - reduce(first), backwardShare * beside);
      if (shardCount > 1)
        priced.onceSeconds += exposed(sum.gather, (1 - backwardShare) * beside);
    }
    double sends = (owner.trains ? 2 : 1) * crossing;
    bool hidesSends = settings.sendsAhead || settings.interleave > 1 || !owner.trains;
    // Where layers are split, compute goes on beside a send only until its next exchange.
    double besideSends =
        settings.degrees.tensor > 1 ? sum.compute / static_cast<double>(members.size()) : sum.compute;
    priced.roundSeconds += exposed(sends, hidesSends ? besideSends : 0);
  }

  const MeshEstimator &owner;
  const MeshSettings &settings;
  std::vector<Stage> &stages;
  int stageCount;
  double rows;
  int64_t replicaRows, microBatchCount;
  int shardCount;
  /// By mode, and by stage and mode.
  llvm::SmallVector<llvm::ArrayRef<UnitCost>, 3> costs;
  std::vector<llvm::SmallVector<llvm::ArrayRef<UnitTime>, 3>> times;
};

MeshEstimator::MeshEstimator(const UnitChain &chain, const ShortenedModel &shortened,
                             const CompileOptions &options, llvm::ArrayRef<int> order)
    : chain(chain), shortened(shortened), options(options), order(order),
      speeds(relativeSpeeds(options.cluster, options.precision)),
      modes{options.recomputation.value_or(Recomputation::None)},
      trains(isDifferentiated(shortened.module.graphs.front().name)) {
  if (trains && !options.recomputation &&
      llvm::any_of(chain.units, [](const Unit &unit) { return !unit.block.empty(); }))
    modes.append({Recomputation::Selective, Recomputation::Full});
}

MeshEstimator::~MeshEstimator() = default;

llvm::Error MeshEstimator::measure(int tensor, llvm::ArrayRef<Recomputation> wanted) {
  std::vector<std::function<llvm::Error()>> jobs;
  for (Recomputation mode : wanted)
    if (auto [entry, isNew] = costs.try_emplace({tensor, mode}); isNew)
      jobs.emplace_back([=, this, &found = entry->second] {
        return measureUnits(shortened, options, tensor, mode).moveInto(found);
      });
  return jobs.empty() ? llvm::Error::success() : runSideBySide(jobs);
}

std::vector<MeshEstimator::Stage> &MeshEstimator::stagesOf(const Strategy &degrees) {
  auto [entry, isNew] = stagesByDegrees.try_emplace({degrees.data, degrees.tensor, degrees.pipeline});
  if (isNew) {
    Mesh mesh = Mesh::over(order, degrees);
    for (size_t index = 0; index < mesh.stages.size(); ++index)
      entry->second.emplace_back(*this, degrees, mesh, index);
  }
  return entry->second;
}

llvm::Expected<MeshEstimator::Bound> MeshEstimator::boundOf(const MeshSettings &settings) {
  ALLOT_TRY(measure(1, modes.front()));
  const std::vector<UnitCost> &whole = costs.at({1, modes.front()});
  Stage &fastest = stagesOf(Strategy()).front();
  llvm::ArrayRef<UnitTime> times = fastest.timesOf(whole, settings.rows);
  double seconds = 0, bytes = 0, capacityBytes = 0;
  for (int standIn : shortened.standIns) {
    seconds += times[standIn].compute;
    bytes += whole[standIn].weightBytes + whole[standIn].optimizerBytes;
  }
  for (int device : order.take_front(settings.deviceCount()))
    capacityBytes +=
        static_cast<double>(options.memoryCapBytes.value_or(options.cluster.devices[device].memoryBytes));
  const auto [kind, seed, data, tensor, pipeline] = settings.degrees;
  double rounds =
      static_cast<double>(llvm::divideCeil(options.batch, data)) / static_cast<double>(settings.rows);
  // Each split layer exchanges something, and so pays at least two launches.
  double latency =
      tensor > 1 ? 2 * fastest.device->launchSeconds * static_cast<double>(chain.units.size() - 1) : 0;
  return Bound{(seconds / tensor + latency) / pipeline * (rounds + (pipeline - 1.0) / settings.interleave),
               bytes * (settings.sharding == Sharding::None ? data : 1) / capacityBytes};
}

llvm::Expected<MeshEstimate> MeshEstimator::estimate(const MeshSettings &settings, bool rebalances) {
  MeshEstimate best;
  for (size_t modeCount : {size_t{1}, modes.size()}) {
    ALLOT_TRY(measure(settings.degrees.tensor, llvm::ArrayRef(modes).take_front(modeCount)));
    Layout layout(*this, settings, modeCount);
    std::vector<int> counts = layout.evenCounts();
    best = layout.price(counts);
    if (!best.fits() && modeCount < modes.size())
      continue;
    if (rebalances)
      best = rebalanceStages(std::move(counts), std::move(best),
                             [&](llvm::ArrayRef<int> others) { return layout.price(others); });
    break;
  }
  return best;
}

} // namespace allot
