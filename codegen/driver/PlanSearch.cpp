#include "codegen/driver/PlanSearch.h"

#include "codegen/driver/MemoryError.h"
#include "ir/support/ProgramName.h"
#include "passes/memory/Blocks.h"

namespace allot {

llvm::Expected<PlanSearch> PlanSearch::create(const Module &module, const CompileOptions &options,
                                              int replicas) {
  PlanSearch search(module, options, replicas);
  ALLOT_ASSIGN(search.mesh, MeshSearch::create(module, options));
  CompileOptions freely = options;
  if (options.pins.empty())
    freely.strategy = degreesOf(options.strategy, options.cluster).value_or(options.strategy);
  // The plan's own replicas are within it, and a baseline's need not be.
  if (!search.mesh->hasMicroBatches())
    freely.microBatch.reset();
  search.free = std::make_unique<CandidateSearch>(
      module, freely, replicas == 1 ? searchSpaces(options) : std::vector{replicaSpace(options, replicas)});
  return search;
}

bool PlanSearch::usesMesh() const {
  Strategy::Kind kind = options.strategy.kind;
  if (kind == Strategy::Fsdp || kind == Strategy::Degrees)
    return true;
  return replicas == 1 && options.pins.empty() && kind != Strategy::DataParallel && kind != Strategy::Random;
}

bool PlanSearch::placesFreely() const {
  if (!usesMesh())
    return true;
  Strategy::Kind kind = options.strategy.kind;
  int64_t replicaCount = kind == Strategy::Ddp ? options.cluster.size() : 1;
  bool isNarrowed = (options.microBatch && *options.microBatch * replicaCount < options.batch) ||
                    (options.sharding && options.cluster.size() > 1 && kind != Strategy::Single &&
                     (kind == Strategy::Auto || options.sharding != Sharding::None));
  return kind != Strategy::Fsdp && kind != Strategy::Degrees && !isNarrowed && !isLarge();
}

/// Where no mesh can stand in, as under pins, every block computes more again until the plan fits.
llvm::Expected<Candidate> PlanSearch::runFreely(bool isFinal, llvm::ArrayRef<int64_t> reservedBytes) {
  ALLOT_ASSIGN(Candidate best, free->run(isFinal, reservedBytes));
  baselines = free->baselines;
  if (usesMesh() || options.recomputation || !isDifferentiated(module.graphs.front().name) ||
      findBlocks(module.graphs.front()).empty())
    return best;
  for (Recomputation mode : {Recomputation::Selective, Recomputation::Full}) {
    if (best.fits())
      break;
    CompileOptions recomputing = options;
    recomputing.recomputation = mode;
    ALLOT_ASSIGN(Candidate other, CandidateSearch(module, recomputing, searchSpaces(recomputing))
                                      .run(/*reportsBaselines=*/false, reservedBytes));
    if (other.beats(best))
      best = std::move(other);
  }
  return best;
}

/// The free search's bound stays where it was, and so the gap to it shrinks.
void PlanSearch::replaceWinner(Candidate &winner, Candidate better) {
  free->gap = std::max(0.0, 1 - (1 - free->gap) * winner.report.stepMs / better.report.stepMs);
  winner = std::move(better);
}

/// A large model's baselines are estimates, and `dataparallel` is none of them. `fsdp` is lowered where it
/// may win.
llvm::Error PlanSearch::addMeshBaselines(Candidate &winner, bool isFinal) {
  if (options.cluster.size() == 1)
    return llvm::Error::success();
  bool mayWin = options.strategy.kind == Strategy::Auto && usesMesh() &&
                options.sharding.value_or(Sharding::Full) == Sharding::Full;
  if (!isFinal && !(mayWin && isLarge()))
    return llvm::Error::success();
  for (Strategy::Kind kind : {Strategy::Single, Strategy::Ddp, Strategy::DataParallel, Strategy::Fsdp}) {
    std::string name = nameOf(Strategy{kind});
    auto known = std::ranges::find(baselines, name, &Report::Baseline::name);
    // With memory to spare, `fsdp` has nothing to search.
    if (known != baselines.end() && (kind != Strategy::Fsdp || known->fits))
      continue;
    if (known != baselines.end())
      baselines.erase(known);
    if (kind == Strategy::DataParallel && isLarge())
      continue;
    if (kind != Strategy::Fsdp && !isLarge()) {
      ALLOT_ASSIGN(Candidate plain, free->baseline(kind, options.perDeviceBatchNorm));
      baselines.push_back(summarize(name, plain.report));
      continue;
    }
    ALLOT_ASSIGN(std::vector<MeshEstimate> ranked, mesh->rank({.strategy = {kind}}, 1));
    Report report = mesh->reportOf(ranked.front());
    if (winner.space.mesh && report.degrees == winner.report.degrees) {
      baselines.push_back(summarize(name, winner.report));
      continue;
    }
    if (!isLarge() ||
        (kind == Strategy::Fsdp && mayWin && report.fits() && report.stepMs < winner.report.stepMs)) {
      ALLOT_ASSIGN(Candidate lowered, mesh->lower(ranked.front(), isLarge() && isFinal));
      report = lowered.report;
      lowered.reservedBytes = winner.reservedBytes;
      if (mayWin && lowered.beats(winner)) {
        replaceWinner(winner, std::move(lowered));
      }
    }
    baselines.push_back(summarize(name, report));
  }
  return llvm::Error::success();
}

llvm::Expected<Candidate> PlanSearch::run(bool isFinal, llvm::ArrayRef<int64_t> reservedBytes) {
  baselines.clear();
  std::optional<Candidate> best;
  MeshSearch::Request request{.strategy = options.strategy,
                              .reservedBytes = reservedBytes.empty() ? 0 : std::ranges::max(reservedBytes)};
  bool asksMesh = usesMesh();
  if (placesFreely()) {
    ALLOT_ASSIGN(best, runFreely(isFinal && !isLarge(), reservedBytes));
    if (best->fits())
      request.secondsToBeat = best->report.stepMs / 1e3 / static_cast<double>(best->report.accumulation);
    // With memory to spare, all that a mesh adds to the free search is a pipeline, which needs micro-batches.
    // On a small graph it is cheap to make sure of that.
    constexpr size_t fewNodes = 300;
    if (best->fits() && !free->isMemoryBinding) {
      request.needsStages =
          module.graphs.front().nodes.size() > fewNodes && isDifferentiated(module.graphs.front().name);
      asksMesh &= options.strategy.kind == Strategy::Auto && options.cluster.size() > 1 &&
                  (!request.needsStages || mesh->hasMicroBatches());
    }
  }
  if (asksMesh) {
    ALLOT_ASSIGN(std::optional<Candidate> other, mesh->run(request, /*allGraphs=*/isFinal));
    if (!best)
      best = std::move(other);
    else if (other && other->beats(*best))
      replaceWinner(*best, std::move(*other));
  }
  if (!best)
    return internalError("no search gave a placement");
  if (best->fits())
    ALLOT_TRY(addMeshBaselines(*best, isFinal));
  return std::move(*best);
}

llvm::Expected<Candidate> PlanSearch::smallest() {
  if (placesFreely())
    return free->smallest();
  ALLOT_ASSIGN(std::vector<MeshEstimate> ranked,
               mesh->rank({.strategy = options.strategy, .allowsMicroBatches = false}, 1));
  if (ranked.empty())
    return free->smallest();
  if (isLarge())
    return Candidate{.options = options, .report = mesh->reportOf(ranked.front())};
  return mesh->lower(ranked.front(), /*allGraphs=*/false);
}

llvm::Expected<std::optional<Report>> PlanSearch::estimateUnnarrowed() const {
  if (narrowingFlags(options).empty())
    return std::nullopt;
  CompileOptions open = options;
  open.strategy = {};
  open.pins.clear();
  open.sharding.reset();
  open.recomputation.reset();
  open.microBatch = open.interleave = std::nullopt;
  ALLOT_ASSIGN(std::unique_ptr<MeshSearch> search, MeshSearch::create(module, open));
  ALLOT_ASSIGN(std::vector<MeshEstimate> ranked, search->rank({}, 1));
  if (ranked.empty() || !ranked.front().fits())
    return std::nullopt;
  return search->reportOf(ranked.front());
}

void PlanSearch::describe(Report &report) const {
  constexpr double roundingGap = 1e-6;
  report.baselines = baselines;
  report.searchSeconds += free->searchSeconds + mesh->seconds;
  report.searchGap = free->gap > roundingGap ? free->gap : 0;
  // Meshes are compared by estimates, which prove nothing.
  bool restsOnEstimates = options.strategy.kind == Strategy::Auto && !placesFreely();
  report.searchExact = report.searchExact && free->isExact && report.searchGap == 0 && !restsOnEstimates;
}

} // namespace allot
