#include "codegen/driver/MeshSearch.h"

#include "codegen/report/Describe.h"
#include "ir/plan/Loops.h"
#include "ir/support/ProgramName.h"
#include "passes/training/Analysis.h"
#include "passes/training/MicroBatches.h"

#include <llvm/Support/MathExtras.h>

#include <set>

namespace allot {
namespace {

/// An estimate may be this much too slow, so one within it of the best is still worth lowering.
constexpr double timeTolerance = 1.15;
/// Nor is memory that is estimated to overflow by more than this worth confirming.
constexpr double memoryTolerance = 1.1;
constexpr std::array usualInterleavings{1, 2, 3, 4, 6, 8};

bool isLargeModel(const Module &module, const ShortenedModel &shortened, const CompileOptions &options) {
  constexpr size_t manyNodes = 1000;
  constexpr int manyDevices = 32;
  const Graph &graph = module.graphs.front();
  if (graph.nodes.size() < manyNodes || 2 * shortened.module.graphs.front().nodes.size() > graph.nodes.size())
    return false;
  int64_t weightBytes = 0, capacityBytes = options.memoryCapBytes.value_or(INT64_MAX);
  for (const Variable &variable : module.variables())
    weightBytes += variable.type.elementCount().at(1) * static_cast<int64_t>(sizeof(float));
  for (const DeviceModel &device : options.cluster.devices)
    capacityBytes = std::min(capacityBytes, device.memoryBytes);
  // With gradients and Adam's moments, such weights take a quarter of a device.
  return options.cluster.size() > manyDevices ||
         (hasBackwardPass(graph.name) && 16 * weightBytes > capacityBytes);
}

llvm::Error checkTakesMicroBatches(const Module &module) {
  const Graph &main = module.graphs.front();
  if (programKindOf(main.name) == ProgramName::Forward)
    return userError(placeInModel(module, "--micro-batch"),
                     "the caller's backward pass takes the whole batch",
                     "leave out the micro-batch, and call the model on fewer rows");
  if (llvm::none_of(main.inputs(), [](Value input) { return input->type.elementCount().hasBatch(); }))
    return userError(placeInModel(module, "--micro-batch"), "the model's batch is a fixed number",
                     "export it with a dynamic batch, or leave out --micro-batch");
  for (const Graph &graph : module.graphs)
    if (&graph == &main || hasBackwardPass(graph.name))
      ALLOT_TRY(checkMicroBatches(module, graph));
  return llvm::Error::success();
}

/// The powers of two, and the sizes that make one to four micro-batches.
std::set<int64_t> microBatchSizesUpTo(int64_t replicaRows) {
  std::set<int64_t> sizes;
  for (auto rows = static_cast<int64_t>(llvm::divideCeil(replicaRows, plan::maxMicroBatchCount));
       rows < replicaRows; rows *= 2)
    sizes.insert(llvm::divideCeil(replicaRows, llvm::divideCeil(replicaRows, rows)));
  for (int count = 1; count <= 4; ++count)
    sizes.insert(llvm::divideCeil(replicaRows, count));
  return sizes;
}

} // namespace

MeshSearch::MeshSearch(const Module &module, const CompileOptions &options, UnitChain chain,
                       ShortenedModel shortened)
    : module(module), options(options), chain(std::move(chain)), shortened(std::move(shortened)),
      order(deviceOrder(options)), estimator(this->chain, this->shortened, options, order),
      large(isLargeModel(module, this->shortened, options)) {}

llvm::Expected<std::unique_ptr<MeshSearch>> MeshSearch::create(const Module &module,
                                                               const CompileOptions &options) {
  const Graph &graph = module.graphs.front();
  std::optional<Strategy> fixed = degreesOf(options.strategy, options.cluster);
  int64_t chunkCount = fixed && fixed->pipeline > 1 ? fixed->pipeline * options.interleave.value_or(1) : 1;
  UnitChain chain = findUnits(graph, module, chunkCount);
  if (fixed)
    ALLOT_TRY(checkDegrees(*fixed, chain, options));
  ALLOT_ASSIGN(ShortenedModel shortened, shorten(module, graph, chain));
  std::unique_ptr<MeshSearch> search(new MeshSearch(module, options, std::move(chain), std::move(shortened)));
  llvm::Error refusal = checkTakesMicroBatches(module);
  if (refusal && options.microBatch &&
      std::cmp_less(*options.microBatch, llvm::divideCeil(options.batch, fixed ? fixed->data : 1)))
    return refusal;
  search->takesMicroBatches = !llvm::errorToBool(std::move(refusal));
  return search;
}

std::vector<Strategy> MeshSearch::degreesToTry(const Request &request) const {
  if (std::optional<Strategy> fixed = degreesOf(request.strategy, options.cluster))
    return {*fixed};
  constexpr int fewDevices = 8;
  int all = options.cluster.size(), hostSize = all / options.cluster.hostCount();
  std::vector<Strategy> found;
  for (int count = all; count > 0; --count) {
    // Leaving out a host or two can give a number with better divisors.
    bool isRound = all % count == 0 || llvm::has_single_bit<unsigned>(count) ||
                   (count % hostSize == 0 && count >= all - 2 * hostSize);
    if (all > fewDevices && !isRound)
      continue;
    // A split layer exchanges activations all the time, so it spans two hosts at most.
    for (int tensor = 1; tensor <= std::min(count, 2 * hostSize); ++tensor) {
      if (count % tensor != 0 || (large && (2 * hostSize) % tensor != 0))
        continue;
      for (int stages = request.needsStages ? 2 : 1;
           stages <= std::min<int64_t>(count / tensor, std::ssize(chain.units)); ++stages)
        if (int data = count / tensor / stages; count / tensor % stages == 0 && data <= options.batch)
          found.push_back({.kind = Strategy::Degrees, .data = data, .tensor = tensor, .pipeline = stages});
    }
  }
  return found;
}

std::vector<MeshSettings> MeshSearch::settingsToTry(const Request &request) const {
  bool trains = isDifferentiated(module.graphs.front().name);
  std::vector<MeshSettings> found;
  for (const Strategy &degrees : degreesToTry(request)) {
    llvm::SmallVector<Sharding, 3> shardings = {Sharding::None};
    if (degrees.kind == Strategy::Fsdp)
      shardings = {Sharding::Full};
    else if (options.sharding && request.strategy.kind == options.strategy.kind)
      shardings = {*options.sharding};
    else if (degrees.kind == Strategy::Degrees && degrees.data > 1)
      shardings = {Sharding::None, Sharding::Optimizer, Sharding::Full};
    if (!options.trains() && shardings.size() > 1)
      llvm::erase(shardings, Sharding::Optimizer);

    int64_t replicaRows = llvm::divideCeil(options.batch, degrees.data);
    std::set<int64_t> sizes = {std::min(replicaRows, options.microBatch.value_or(replicaRows))};
    if (!options.microBatch && request.allowsMicroBatches && hasMicroBatches())
      sizes = microBatchSizesUpTo(replicaRows);
    else if (!hasMicroBatches())
      sizes = {replicaRows};

    for (Sharding sharding : shardings)
      for (int64_t rows : llvm::reverse(sizes)) {
        MeshSettings settings{degrees, sharding, rows};
        if (degrees.pipeline == 1) {
          found.push_back(settings);
          continue;
        }
        bool isLoop = rows < replicaRows;
        for (int64_t interleave : usualInterleavings) {
          settings.interleave = static_cast<int>(options.interleave.value_or(interleave));
          if (degrees.pipeline * int64_t{settings.interleave} > std::ssize(chain.units))
            break;
          found.push_back(settings);
          if (settings.interleave == 1 && isLoop && trains && options.cluster.overlaps)
            found.emplace_back(settings).sendsAhead = true;
          // Interleaving takes micro-batches in groups of one for each stage.
          if (options.interleave || llvm::divideCeil(replicaRows, rows) % degrees.pipeline != 0)
            break;
        }
      }
  }
  return found;
}

llvm::Expected<std::vector<MeshEstimate>> MeshSearch::rank(const Request &request, size_t count) {
  SearchTimer timer(seconds);
  estimator.reservedBytes = static_cast<double>(request.reservedBytes);
  std::vector<std::pair<MeshEstimator::Bound, MeshSettings>> open;
  double leastFullness = HUGE_VAL;
  for (const MeshSettings &settings : settingsToTry(request)) {
    ALLOT_ASSIGN(MeshEstimator::Bound bound, estimator.boundOf(settings));
    open.emplace_back(bound, settings);
    leastFullness = std::min(leastFullness, bound.fullness);
  }
  llvm::stable_sort(open, [](const auto &a, const auto &b) { return a.first.seconds < b.first.seconds; });

  // Branch and bound. Rebalancing the stages is slow, so it is kept for those that are close.
  std::vector<MeshEstimate> best;
  for (const auto &[bound, settings] : open) {
    bool hasFit = !best.empty() && best.front().fits();
    double limit = timeTolerance * std::min(request.secondsToBeat, hasFit ? best.front().seconds : HUGE_VAL);
    if (hasFit && best.size() == count && best.back().fits())
      limit = std::min(limit, best.back().seconds);
    if (bound.seconds > limit)
      break;
    if (bound.fullness > std::max(1.0, 1.01 * leastFullness))
      continue;
    ALLOT_ASSIGN(MeshEstimate estimate, estimator.estimate(settings, /*rebalances=*/false));
    if (settings.degrees.pipeline > 1 && estimate.seconds <= timeTolerance * limit &&
        (hasFit || best.empty() || estimate.fullness < 2 * best.front().fullness)) {
      ALLOT_ASSIGN(estimate, estimator.estimate(settings, /*rebalances=*/true));
    }
    if (estimate.seconds > limit)
      continue;
    best.insert(llvm::find_if(best, [&](const MeshEstimate &other) { return estimate.beats(other); }),
                estimate);
    best.resize(std::min(best.size(), count));
  }
  return best;
}

CompileOptions MeshSearch::optionsOf(const MeshEstimate &estimate) const {
  CompileOptions chosen = options;
  const MeshSettings &settings = estimate.settings;
  chosen.strategy = settings.degrees;
  chosen.sharding = settings.sharding;
  chosen.interleave = settings.interleave;
  chosen.microBatch = estimate.microBatchCount > 1 ? std::optional(settings.rows) : std::nullopt;
  chosen.mergeRegions = true;
  if (settings.degrees.kind != options.strategy.kind)
    chosen.pins.clear();
  for (auto [unit, mode] : llvm::zip_equal(chain.units, estimate.recomputation))
    if (!options.recomputation && mode != Recomputation::None) {
      Recomputation &own = chosen.blockRecomputation[unit.block];
      own = std::max(own, mode);
    }
  return chosen;
}

Report MeshSearch::reportOf(const MeshEstimate &estimate) const {
  Report report;
  CompileOptions chosen = optionsOf(estimate);
  describeSettings(report, module, chosen);
  report.stepMs = 1e3 * estimate.seconds * static_cast<double>(report.accumulation);
  report.computeMs = 1e3 * estimate.computeSeconds * static_cast<double>(report.accumulation);
  report.isEstimate = true;
  report.degrees = describeDegrees(module.graphs.front(), chosen);
  int stageSize = estimate.settings.deviceCount() / estimate.settings.degrees.pipeline;
  for (int rank = 0; rank < estimate.settings.deviceCount(); ++rank) {
    Report::Device &device = report.devices[order[rank]];
    device.memory = estimate.stages[rank / stageSize].memory;
    device.peakBytes = device.memory.total();
  }
  return report;
}

llvm::Expected<Candidate> MeshSearch::lower(const MeshEstimate &estimate, bool allGraphs) const {
  Candidate candidate{.options = optionsOf(estimate), .placed = module.clone()};
  if (allGraphs)
    candidate.options.mergeRegions = options.mergeRegions;
  else
    candidate.placed.graphs.resize(1);
  Mesh mesh = Mesh::over(order, estimate.settings.degrees);
  mesh.assign(chain, estimate.chunkEnds);
  candidate.space = meshSpace(std::move(mesh), candidate.options);
  ALLOT_TRY(candidate.place());
  ALLOT_TRY(candidate.lower());
  return candidate;
}

/// A large model is slow to lower, so its runners-up are lowered only if they may be faster than the first
/// turns out to be. On many devices that takes seconds, and they must be clearly so.
llvm::Expected<std::deque<Candidate>> MeshSearch::lowerFinalists(llvm::ArrayRef<MeshEstimate> finalists,
                                                                 bool allGraphs) const {
  constexpr int fewDevices = 32;
  double bar = options.cluster.size() <= fewDevices ? 1.05 : 0.95;
  std::deque<Candidate> lowered;
  if (large) {
    ALLOT_TRY(lower(finalists.consume_front(), allGraphs).moveInto(lowered.emplace_back()));
    const Report &first = lowered.front().report;
    finalists = finalists.take_while([&](const MeshEstimate &other) {
      return other.fits() && reportOf(other).stepMs < bar * first.stepMs;
    });
  }
  size_t done = lowered.size();
  lowered.resize(done + finalists.size());
  std::vector<std::function<llvm::Error()>> jobs;
  for (size_t index = 0; index < finalists.size(); ++index)
    jobs.emplace_back(
        [&, index] { return lower(finalists[index], large && allGraphs).moveInto(lowered[done + index]); });
  if (!jobs.empty())
    ALLOT_TRY(runSideBySide(jobs));
  return lowered;
}

llvm::Expected<std::optional<Candidate>> MeshSearch::run(Request request, bool allGraphs) {
  // Lowering this many nodes takes a few tenths of a second.
  constexpr size_t nodeBudget = 1500, mostFinalists = 6, largeFinalists = 3;
  size_t count =
      large ? largeFinalists
            : std::clamp<size_t>(nodeBudget / (module.graphs.front().nodes.size() + 1), 1, mostFinalists);
  int64_t otherProgramsBytes = request.reservedBytes;
  std::optional<Candidate> best;
  std::set<std::tuple<std::string, Sharding, int64_t, std::vector<int>, std::vector<Recomputation>>> tried;
  for (int round = 0; round < 4; ++round) {
    ALLOT_ASSIGN(std::vector<MeshEstimate> finalists, rank(request, count));
    if (finalists.empty())
      break;
    if (large && !best && finalists.front().fullness > memoryTolerance)
      return Candidate{.options = optionsOf(finalists.front()), .report = reportOf(finalists.front())};
    double bar = request.secondsToBeat < HUGE_VAL ? memoryTolerance
                                                  : std::max(memoryTolerance, finalists.front().fullness);
    std::erase_if(finalists, [&](const MeshEstimate &each) {
      return each.fullness > bar || !tried
                                         .emplace(nameOf(each.settings.degrees), each.settings.sharding,
                                                  each.settings.rows, each.chunkEnds, each.recomputation)
                                         .second;
    });
    if (finalists.empty())
      break;
    ALLOT_ASSIGN(std::deque<Candidate> lowered, lowerFinalists(finalists, allGraphs));

    // The first finalist shows by how much the estimates fall short.
    int64_t overflowBytes = 0;
    for (const Report::Device &device : lowered.front().report.devices)
      overflowBytes = std::max(overflowBytes, device.peakBytes + otherProgramsBytes - device.capacityBytes);
    for (Candidate &candidate : lowered) {
      candidate.reservedBytes.assign(options.cluster.size(), otherProgramsBytes);
      if (!best || candidate.beats(*best))
        best = std::move(candidate);
    }
    if (overflowBytes == 0)
      break;
    const MeshEstimate &first = finalists.front();
    const Report::Device &device = best->report.devices[order.front()];
    request.reservedBytes += overflowBytes + std::llround((1.01 - std::min(first.fullness, 1.0)) *
                                                          static_cast<double>(device.capacityBytes));
  }
  return best;
}

} // namespace allot
