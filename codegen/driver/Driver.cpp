// Takes the winning placement of the main graph on to a plan with every program, or says why none fits.
#include "codegen/driver/Driver.h"

#include "codegen/driver/Compile.h"
#include "codegen/driver/MemoryError.h"
#include "codegen/driver/PlanSearch.h"
#include "codegen/driver/Predict.h"
#include "codegen/driver/Replicas.h"
#include "codegen/report/Describe.h"
#include "ir/plan/Verifier.h"
#include "passes/placement/Narrow.h"

#include <cmath>

namespace allot {
namespace {

class Driver {
public:
  static llvm::Expected<Driver> create(const Module &prepared, const CompileOptions &options) {
    Driver driver(prepared.clone(), options);
    ALLOT_TRY(narrowGraphs(driver.module));
    return driver;
  }

  llvm::Expected<plan::Plan> compile() {
    ALLOT_TRY(settleReplicas());
    ALLOT_ASSIGN(PlanSearch search, PlanSearch::create(module, options, replicas));
    ALLOT_ASSIGN(Candidate whole, choose(search));
    if (!whole.fits())
      return memoryError(whole, search);

    addSearchFacts(whole.report, search);
    if (options.cluster.size() == 1)
      for (Strategy::Kind kind : {Strategy::Single, Strategy::Ddp, Strategy::DataParallel, Strategy::Fsdp})
        whole.report.baselines.push_back(summarize(nameOf(Strategy{kind}), whole.report));
    // Verifying takes time for each step on each device, and is done again before any plan runs.
    if (llvm::Error error = search.isLarge() ? llvm::Error::success() : plan::verify(whole.plan))
      return internalError(llvm::toString(std::move(error)));
    finishReport(whole.report, whole.plan, options);
    return std::move(whole.plan);
  }

  llvm::Expected<Report> predict() {
    ALLOT_TRY(settleReplicas());
    ALLOT_ASSIGN(PlanSearch search, PlanSearch::create(module, options, replicas));
    ALLOT_ASSIGN(Candidate winner, search.run(/*isFinal=*/false));
    if (!options.mergeRegions && !winner.report.isEstimate) {
      winner = withMerging(winner, false);
      ALLOT_TRY(winner.lower());
    }
    winner.report.searchSeconds = 0;
    addSearchFacts(winner.report, search);
    winner.report.baselines.clear();
    return std::move(winner.report);
  }

  /// Memory is nearly linear in the batch, so a few interpolations find the limit.
  llvm::Expected<int64_t> largestBatch(std::optional<double> knownFullness = std::nullopt) const {
    struct Point {
      int64_t batch;
      double fullness;
    };
    ALLOT_ASSIGN(Candidate atOne, smallestAt(1));
    if (!atOne.fits())
      return 0;
    Point first{1, atOne.fullness()}, fitting = first;
    std::optional<Point> tooLarge;
    if (knownFullness)
      tooLarge = {options.batch, *knownFullness};
    auto crossing = [](const Point &a, const Point &b) {
      return std::lerp(static_cast<double>(a.batch), static_cast<double>(b.batch),
                       (1 - a.fullness) / (b.fullness - a.fullness));
    };
    constexpr int64_t hugeBatch = int64_t{1} << 30;
    for (int round = 0; fitting.batch < hugeBatch; ++round) {
      int64_t step = std::max<int64_t>(1, fitting.batch / 100), least = fitting.batch + step;
      if (tooLarge && least >= tooLarge->batch)
        return fitting.batch;
      int64_t most = tooLarge ? std::max(least, tooLarge->batch - step) : 64 * fitting.batch;
      auto guess = static_cast<double>(most);
      if (tooLarge)
        guess = round % 3 == 2 ? static_cast<double>(least + most) / 2 : crossing(fitting, *tooLarge);
      else if (fitting.fullness > first.fullness)
        guess = std::min(guess, 1.02 * crossing(first, fitting));
      int64_t batch = std::clamp(static_cast<int64_t>(guess), least, most);
      ALLOT_ASSIGN(Candidate tried, smallestAt(batch));
      if (tried.fits())
        fitting = {batch, tried.fullness()};
      else
        tooLarge = {batch, tried.fullness()};
    }
    return fitting.fullness > first.fullness ? fitting.batch : options.batch;
  }

private:
  Driver(Module module, CompileOptions options) : module(std::move(module)), options(std::move(options)) {}

  bool isAuto() const { return options.strategy.kind == Strategy::Auto; }

  llvm::Error settleReplicas() {
    ALLOT_ASSIGN(replicas, chooseReplicas(module, options));
    options.batch *= replicas;
    return llvm::Error::success();
  }

  llvm::Expected<Candidate> choose(PlanSearch &search) const {
    // One device with room for the model leaves nothing to search.
    if (options.cluster.size() == 1 && search.placesFreely()) {
      ALLOT_ASSIGN(Candidate only, smallestAt(options.batch));
      if (only.fits())
        return only;
    }
    std::vector<int64_t> reservedBytes;
    Candidate whole;
    // The other programs add to the main one's memory. If that is too much, the search leaves room for them.
    for (int round = 0; round < 3; ++round) {
      ALLOT_ASSIGN(Candidate winner, search.run(/*isFinal=*/true, reservedBytes));
      if (search.isLarge() && !search.placesFreely())
        return winner;
      ALLOT_ASSIGN(whole, completeWithVariants(winner, search));
      if (whole.fits())
        return whole;
      if (!winner.fits())
        break;
      reservedBytes.clear();
      for (auto [all, main] : llvm::zip(whole.report.devices, winner.report.devices))
        reservedBytes.push_back(std::max<int64_t>(all.peakBytes - main.peakBytes, 0));
    }
    if (!isAuto() || !search.placesFreely())
      return whole;
    ALLOT_ASSIGN(Candidate smallest, smallestAt(options.batch));
    if (!smallest.beats(whole))
      return whole;
    search.noteGap(std::max(0.0, 1 - whole.report.stepMs / smallest.report.stepMs));
    return smallest;
  }

  static Candidate withMerging(const Candidate &candidate, bool mergesRegions) {
    CompileOptions changed = candidate.options;
    changed.mergeRegions = mergesRegions;
    return candidate.withOptions(std::move(changed));
  }

  /// The main graph keeps its placement, and the others are placed around its homes.
  llvm::Expected<Candidate> complete(const Candidate &main) const {
    Candidate whole = withMerging(main, options.mergeRegions);
    Module others = module.clone();
    for (Graph &graph : llvm::drop_begin(others.graphs))
      whole.placed.graphs.push_back(std::move(graph));
    ALLOT_TRY(whole.place());
    ALLOT_TRY(whole.lower(/*verifiesPasses=*/true));
    return whole;
  }

  /// Also finds what the other setting of `--no-merge` and DDP's own BatchNorm would give, where they differ.
  llvm::Expected<Candidate> completeWithVariants(const Candidate &main, const PlanSearch &search) const {
    Candidate whole, unmerged, perDevice;
    std::vector<std::function<llvm::Error()>> jobs = {[&] { return complete(main).moveInto(whole); }};
    bool triesUnmerged =
        options.mergeRegions && main.fits() && !main.space.mesh && main.report.usedDevices().size() > 1;
    if (triesUnmerged)
      jobs.emplace_back([&] {
        unmerged = withMerging(main, false);
        return unmerged.lower();
      });
    bool triesPerDevice =
        !options.perDeviceBatchNorm && main.report.hasBatchNorm && options.cluster.size() > 1;
    if (triesPerDevice)
      jobs.emplace_back(
          [&] { return search.baseline(Strategy::Ddp, /*perDeviceBatchNorm=*/true).moveInto(perDevice); });
    ALLOT_TRY(runSideBySide(jobs));
    if (triesPerDevice)
      whole.report.variants.push_back(summarize(Report::ddpPerDevice, perDevice.report));
    if (triesUnmerged && unmerged.report.collectives != main.report.collectives)
      whole.report.variants.push_back(summarize(Report::unmerged, unmerged.report));
    if (!options.mergeRegions && whole.report.collectives != main.report.collectives)
      whole.report.variants.push_back(summarize(Report::merged, main.report));
    return whole;
  }

  llvm::Expected<Candidate> smallestAt(int64_t batch) const {
    CompileOptions atBatch = options;
    atBatch.batch = batch;
    ALLOT_ASSIGN(PlanSearch search, PlanSearch::create(module, atBatch, replicas));
    ALLOT_ASSIGN(Candidate main, search.smallest());
    return main.report.isEstimate ? std::move(main) : complete(main);
  }

  void addSearchFacts(Report &report, const PlanSearch &search) const {
    report.strategy = nameOf(options.strategy);
    report.replicas = replicas;
    search.describe(report);
  }

  llvm::Error memoryError(const Candidate &smallest, const PlanSearch &search) const {
    Remedies remedies;
    // Where the search was free to take one row at a time, a smaller batch saves nothing.
    if (options.batch > 1 && !search.choosesMicroBatch()) {
      ALLOT_ASSIGN(remedies.batch, largestBatch(smallest.fullness()));
    }
    ALLOT_ASSIGN(remedies.unnarrowed, search.estimateUnnarrowed());
    return allot::memoryError(smallest.report, remedies, module, options);
  }

  Module module;
  CompileOptions options;
  int replicas = 1;
};

llvm::Expected<Driver> driverFor(const Module &imported, const CompileOptions &options) {
  ALLOT_ASSIGN(Module prepared, prepareModule(imported, options));
  return Driver::create(prepared, options);
}

} // namespace

llvm::Expected<plan::Plan> placeAndLower(const Module &prepared, const CompileOptions &options) {
  ALLOT_ASSIGN(Driver driver, Driver::create(prepared, options));
  return driver.compile();
}

llvm::Expected<Report> predict(const Module &module, const CompileOptions &options) {
  ALLOT_ASSIGN(Driver driver, driverFor(module, options));
  return driver.predict();
}

llvm::Expected<int64_t> largestBatch(const Module &module, const CompileOptions &options) {
  ALLOT_ASSIGN(Driver driver, driverFor(module, options));
  return driver.largestBatch();
}

} // namespace allot
