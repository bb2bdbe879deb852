// The search adds up costs, which cannot see overlap or real memory use. So the driver lowers a few of its
// answers and the baselines in full, and keeps the one whose simulated schedule is fastest among those that
// fit.
#include "codegen/Driver.h"

#include "codegen/Lower.h"
#include "codegen/Report.h"
#include "codegen/Scratch.h"
#include "codegen/Segments.h"
#include "codegen/Simulate.h"
#include "ir/graph/Ops.h"
#include "ir/plan/Verifier.h"
#include "ir/support/Units.h"
#include "passes/Analysis.h"
#include "passes/Pipeline.h"
#include "passes/placement/Place.h"

#include <llvm/ADT/StringSet.h>

#include <chrono>

namespace allot {
namespace {

/// With overlap, about this share of gradient traffic still shows in the step.
constexpr double exposedWhenOverlapped = 0.3;

struct Candidate {
  CompileOptions options;
  SearchWeights weights;
  plan::Plan plan;
  /// All but the baselines and the search.
  Report report;
  /// The fullest device's share of its memory.
  double fullness = 0;

  bool fits() const { return fullness <= 1; }
  bool beats(const Candidate &other) const {
    return fits() && other.fits() ? report.stepMs < other.report.stepMs : fullness < other.fullness;
  }
};

std::map<std::string, int> countCollectives(const plan::Program &program) {
  using enum plan::CollectiveKind;
  std::map<std::string, int> counts;
  for (int kind = static_cast<int>(Broadcast); kind < plan::collectiveKindCount; ++kind)
    counts[nameOf(static_cast<plan::CollectiveKind>(kind)).str()] = 0;
  for (const plan::Step &step : program.steps)
    if (const auto *collective = std::get_if<plan::Collective>(&step.work);
        collective && collective->kind != Local)
      ++counts[nameOf(collective->kind == Broadcast && !collective->movesParameters ? Copy : collective->kind)
                   .str()];
  return counts;
}

std::vector<std::string> findUntrained(const Module &module) {
  llvm::StringSet<> assigned;
  for (const Graph &graph : module.graphs)
    for (const auto &node : graph.nodes)
      if (node->is(ops::assign))
        assigned.insert(node->symbol());
  std::vector<std::string> names;
  for (const Variable &variable : module.variables())
    if (variable.role == VariableRole::Parameter && !assigned.contains(variable.name))
      names.push_back(variable.name);
  return names;
}

void describe(Candidate &candidate) {
  const CompileOptions &options = candidate.options;
  const plan::Program &main = candidate.plan.programs.front();
  Report &report = candidate.report;
  report.program = main.name;
  report.loss = options.loss ? nameOf(*options.loss) : "";
  report.cluster = options.cluster.spec;
  report.precision = options.precision == plan::Precision::Tf32 ? "tf32" : "fp32";
  report.batchNorm = options.perDeviceBatchNorm ? "per-device" : "global";
  report.batch = options.batch;
  report.stepMs = 1e3 * simulate(candidate.plan, main, options.cluster);
  report.collectives = countCollectives(main);
  for (auto [id, peak] : llvm::enumerate(peakBytes(candidate.plan))) {
    int64_t capacity = options.memoryCapBytes.value_or(options.cluster.devices[id].memoryBytes);
    report.devices.push_back({static_cast<int>(id), peak, capacity});
    candidate.fullness =
        std::max(candidate.fullness, static_cast<double>(peak) / static_cast<double>(capacity));
  }
}

class Driver {
public:
  /// The module is ready for placement, with its main graph first.
  Driver(const Module &module, const CompileOptions &options) : module(module), options(options) {}

  llvm::Expected<plan::Plan> run() {
    bool isFree = options.strategy.kind == Strategy::Auto && options.pins.empty();
    std::vector<Report::Baseline> baselines;
    if (options.cluster.size() > 1) {
      for (Strategy::Kind kind : baselineKinds) {
        CompileOptions baseline = options;
        baseline.strategy = {kind};
        baseline.pins.clear();
        ALLOT_ASSIGN(Candidate candidate, trial(baseline, {}));
        baselines.push_back({nameOf(baseline.strategy), candidate.report.stepMs, candidate.fits()});
        if (isFree)
          consider(std::move(candidate));
      }
    }
    if (options.cluster.size() > 1 && options.strategy.kind == Strategy::Auto)
      ALLOT_TRY(search());

    CompileOptions chosen = best ? best->options : options;
    chosen.mergeRegions = options.mergeRegions;
    ALLOT_ASSIGN(Candidate result, build(module.clone(), chosen, best ? best->weights : SearchWeights()));
    if (!result.fits())
      return memoryError(result);
    if (baselines.empty())
      for (Strategy::Kind kind : baselineKinds)
        baselines.push_back({nameOf(Strategy{kind}), result.report.stepMs});
    result.report.strategy = nameOf(options.strategy);
    result.report.baselines = std::move(baselines);
    result.report.searchSeconds = searchSeconds;
    result.report.searchExact = isExact;
    result.plan.report = toJson(result.report);
    if (llvm::Error error = plan::verify(result.plan))
      return internalError(llvm::toString(std::move(error)));
    return std::move(result.plan);
  }

private:
  static constexpr std::array baselineKinds{Strategy::Single, Strategy::Ddp, Strategy::DataParallel};

  void consider(Candidate candidate) {
    if (!best || candidate.beats(*best))
      best = std::move(candidate);
  }

  llvm::Error search() {
    llvm::SmallVector<double, 2> shares = {1};
    if (options.cluster.overlaps && options.loss)
      shares.push_back(exposedWhenOverlapped);
    bool allFit = true;
    double secondsPerByte = 0;
    for (double share : shares) {
      ALLOT_ASSIGN(Candidate candidate, trial(options, {.exposedGradientShare = share}));
      allFit = allFit && candidate.fits();
      secondsPerByte = 1e-3 * candidate.report.stepMs /
                       static_cast<double>(candidate.report.devices.front().capacityBytes);
      consider(std::move(candidate));
    }
    // From a price at which a device's whole memory is worth a quarter of a step, up to one at which only
    // memory counts.
    for (double markup : {0.25, 1.0, 4.0, 32.0, 1024.0}) {
      if (allFit)
        break;
      ALLOT_ASSIGN(Candidate candidate, trial(options, {.secondsPerResidentByte = markup * secondsPerByte}));
      allFit = candidate.fits();
      consider(std::move(candidate));
    }
    return llvm::Error::success();
  }

  /// The main program alone, with its regions merged.
  llvm::Expected<Candidate> trial(CompileOptions trialOptions, const SearchWeights &weights) {
    Module main = module.clone();
    main.graphs.resize(1);
    trialOptions.mergeRegions = true;
    return build(std::move(main), trialOptions, weights);
  }

  llvm::Expected<Candidate> build(Module placed, const CompileOptions &with, const SearchWeights &weights) {
    Candidate candidate{with, weights};
    auto start = std::chrono::steady_clock::now();
    ALLOT_ASSIGN(bool wasExact, placeModule(placed, with, weights));
    searchSeconds += std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
    isExact = isExact && wasExact;

    ALLOT_TRY(runPasses(placed, {"form-regions"}, with));
    if (with.mergeRegions)
      ALLOT_TRY(runPasses(placed, {"merge-regions"}, with));
    candidate.report.segments = findSegments(placed, placed.graphs.front(), with.batch);
    ALLOT_TRY(runPasses(placed, {"partition"}, with));
    if (with.loss) {
      ALLOT_TRY(runPasses(placed, {"differentiate", "add-optimizer"}, with));
      candidate.report.untrained = findUntrained(placed);
    }
    ALLOT_TRY(runPasses(placed, {"simplify"}, with));
    ALLOT_ASSIGN(candidate.plan, lower(placed, with));
    describe(candidate);
    return candidate;
  }

  llvm::Error memoryError(const Candidate &smallest) const {
    const Report::Device &fullest =
        *llvm::max_element(smallest.report.devices, [](const Report::Device &a, const Report::Device &b) {
          return a.peakBytes - a.capacityBytes < b.peakBytes - b.capacityBytes;
        });
    bool wasSearched = options.strategy.kind == Strategy::Auto;
    return userError(
        placeInModel(module, "at a batch of " + llvm::Twine(options.batch) + " on " + options.cluster.spec),
        llvm::Twine(wasSearched ? "the smallest plan found" : "the plan") + " needs " +
            formatBytes(fullest.peakBytes) + " of memory on device " + llvm::Twine(fullest.id) +
            ", which has " + formatBytes(fullest.capacityBytes),
        wasSearched ? "use a smaller --batch or more devices" : "use a smaller --batch, or --strategy auto");
  }

  const Module &module;
  const CompileOptions &options;
  std::optional<Candidate> best;
  double searchSeconds = 0;
  bool isExact = true;
};

} // namespace

llvm::Expected<plan::Plan> placeAndLower(const Module &prepared, const CompileOptions &options) {
  return Driver(prepared, options).run();
}

} // namespace allot
