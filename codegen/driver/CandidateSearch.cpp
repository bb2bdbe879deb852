#include "codegen/driver/CandidateSearch.h"

#include "codegen/report/Describe.h"
#include "ir/support/ProgramName.h"
#include "passes/placement/Budget.h"

#include <cmath>

namespace allot {
namespace {

/// With overlap, about this share of gradient traffic still shows in the step.
constexpr double exposedWhenOverlapped = 0.3;

/// A nearly empty device holds mostly scratch and padding, which the search does not estimate. So its ratio
/// of real to estimated bytes says little about what it would be with more to hold.
bool showsScaleOfEstimate(double fullness, double fullest, double estimatedBytes) {
  return estimatedBytes > 0 && fullness > fullest / 4;
}

/// The search's estimate of memory is rough. This scales each device's capacity by how far off it was for a
/// plan that has been lowered.
std::vector<double> budgetsFrom(const Candidate &lowered, const Answer &estimate, bool keepsWeights) {
  auto fullnessOf = [&](auto... device) {
    return keepsWeights ? lowered.wantedFullness(device...) : lowered.fullness(device...);
  };
  double fullest = fullnessOf();
  std::vector<double> budgets;
  double fallback = 1;
  for (auto [device, bytes] : llvm::enumerate(estimate.residentBytes))
    if (fullnessOf(device) == fullest && bytes > 0)
      fallback = bytes / fullest / static_cast<double>(lowered.report.devices[device].capacityBytes);
  // Aiming a little low saves a round of just missing.
  double margin = fullest <= 1 ? 1 : 0.98;
  for (auto [device, bytes] : llvm::enumerate(estimate.residentBytes)) {
    budgets.push_back(margin *
                      (showsScaleOfEstimate(fullnessOf(device), fullest, bytes)
                           ? bytes / fullnessOf(device)
                           : fallback * static_cast<double>(lowered.report.devices[device].capacityBytes)));
  }
  return budgets;
}

} // namespace

CandidateSearch::CandidateSearch(const Module &module, CompileOptions options,
                                 std::vector<SearchSpace> spaces)
    : mainOnly(module.clone()), options(std::move(options)), spaces(std::move(spaces)) {
  mainOnly.graphs.resize(1);
  this->options.mergeRegions = true;
}

Candidate CandidateSearch::unplaced(const CompileOptions &with, const SearchSpace &space) const {
  return {.options = with, .space = space, .placed = mainOnly.clone(), .reservedBytes = reserved};
}

llvm::Error CandidateSearch::prepareSearches() {
  if (!searches.empty())
    return llvm::Error::success();
  SearchTimer timer(searchSeconds);
  ALLOT_ASSIGN(PinTable pins, PinTable::create(options));
  searches.resize(spaces.size());
  std::vector<std::function<llvm::Error()>> jobs;
  for (size_t index = 0; index < spaces.size(); ++index)
    jobs.emplace_back([&, index] {
      searches[index] =
          std::make_unique<GraphSearch>(mainOnly, mainOnly.graphs[0], options, spaces[index], pins);
      return llvm::Error::success();
    });
  return runSideBySide(jobs);
}

llvm::Expected<CandidateSearch::Entry> CandidateSearch::entryFor(const GraphSearch &search, Answer answer,
                                                                 SearchWeights weights) {
  Entry entry{unplaced(options, search.space), &search, std::move(answer)};
  entry.candidate.weights = std::move(weights);
  Module &placed = entry.candidate.placed;
  ALLOT_TRY(applyPlacement(placed, placed.graphs[0], search.decisions.placementOf(entry.answer.values)));
  return entry;
}

llvm::Expected<std::deque<CandidateSearch::Entry>> CandidateSearch::searchFreely() {
  ALLOT_TRY(prepareSearches());
  SearchTimer timer(searchSeconds);
  llvm::SmallVector<double, 2> shares = {1};
  if (options.cluster.overlaps && isDifferentiated(mainOnly.graphs.front().name))
    shares.push_back(exposedWhenOverlapped);
  std::deque<Entry> entries;
  for (double share : shares) {
    std::vector<Answer> answers(searches.size());
    std::vector<std::function<llvm::Error()>> jobs;
    for (size_t index = 0; index < searches.size(); ++index)
      jobs.emplace_back([&, index] {
        answers[index] = searches[index]->problem.solve({share});
        return llvm::Error::success();
      });
    ALLOT_TRY(runSideBySide(jobs));
    isExact = isExact && llvm::all_of(answers, std::mem_fn(&Answer::exact));
    llvm::SmallVector<size_t, 2> finalists = {0};
    if (auto least = std::ranges::min_element(answers, {}, &Answer::seconds);
        isWorthAGrid(least->seconds, answers[0].seconds))
      finalists.push_back(least - answers.begin());
    for (size_t index : finalists) {
      // Lowering takes far longer than searching, so an answer must differ by enough to matter.
      auto isAsGood = [&](const Entry &known) {
        return known.search == searches[index].get() &&
               known.search->problem.evaluate(known.answer.values, share).seconds <=
                   1.005 * answers[index].seconds;
      };
      if (llvm::any_of(entries, isAsGood))
        continue;
      ALLOT_ASSIGN(Entry entry, entryFor(*searches[index], std::move(answers[index]), {share}));
      entries.push_back(std::move(entry));
    }
  }
  return entries;
}

llvm::Error CandidateSearch::lowerWithBaselines(std::deque<Entry> &entries, bool reportsBaselines) {
  // A baseline would take all the replicas' rows as one batch, which is another job.
  bool mayWin = isSearched() && options.pins.empty() && !spaces.front().keepsRowsApart;
  llvm::SmallVector<Strategy::Kind, 4> kinds;
  if (options.cluster.size() > 1 && (mayWin || reportsBaselines))
    kinds = {Strategy::Single, Strategy::Ddp, Strategy::DataParallel, Strategy::Fsdp};
  auto isOwn = [&](Strategy::Kind kind) { return options.pins.empty() && kind == options.strategy.kind; };

  std::vector<Candidate> others(kinds.size());
  std::vector<std::function<llvm::Error()>> jobs;
  jobs.reserve(entries.size() + kinds.size());
  for (Entry &entry : entries)
    jobs.emplace_back([&] { return entry.candidate.lower(); });
  for (size_t index = 0; index < kinds.size(); ++index)
    if (!isOwn(kinds[index]))
      jobs.emplace_back(
          [&, index] { return baseline(kinds[index], options.perDeviceBatchNorm).moveInto(others[index]); });
  ALLOT_TRY(runSideBySide(jobs));

  baselines.clear();
  for (auto [kind, other] : llvm::zip(kinds, others)) {
    baselines.push_back(
        summarize(nameOf(Strategy{kind}), (isOwn(kind) ? entries[0].candidate : other).report));
    if (mayWin)
      entries.push_back({std::move(other)});
  }
  return llvm::Error::success();
}

llvm::Expected<Candidate> CandidateSearch::baseline(Strategy::Kind kind, bool perDeviceBatchNorm) const {
  CompileOptions plain = options;
  plain.strategy = {kind};
  plain.pins.clear();
  plain.perDeviceBatchNorm = perDeviceBatchNorm;
  plain.strategy = degreesOf(plain.strategy, plain.cluster).value_or(plain.strategy);
  plain.sharding = kind == Strategy::Fsdp ? Sharding::Full : Sharding::None;
  Candidate candidate = unplaced(plain, kind == Strategy::Fsdp
                                            ? meshSpace(Mesh::over(deviceOrder(plain), plain.strategy), plain)
                                            : searchSpaces(plain).front());
  ALLOT_TRY(candidate.place());
  ALLOT_TRY(candidate.lower());
  return candidate;
}

std::pair<const GraphSearch *, BudgetedAnswer>
CandidateSearch::solveEachWithin(double exposedGradientShare, llvm::ArrayRef<double> budgetBytes) {
  SearchTimer timer(searchSeconds);
  std::vector<BudgetedAnswer> found(searches.size());
  std::vector<std::function<llvm::Error()>> jobs;
  for (size_t index = 0; index < searches.size(); ++index)
    jobs.emplace_back([&, index] {
      found[index] = solveWithin(searches[index]->problem, exposedGradientShare, budgetBytes);
      return llvm::Error::success();
    });
  llvm::cantFail(runSideBySide(jobs));
  size_t best = 0;
  double leastSeconds = HUGE_VAL;
  for (auto [index, other] : llvm::enumerate(found)) {
    if (other.beats(found[best]))
      best = index;
    leastSeconds = std::min(leastSeconds, other.leastSeconds);
  }
  found[best].leastSeconds = leastSeconds;
  return {searches[best].get(), std::move(found[best])};
}

llvm::Error CandidateSearch::searchWithinMemory(std::deque<Entry> &entries, size_t reference,
                                                bool keepsWeights) {
  double share = entries[reference].candidate.weights.exposedGradientShare;
  double freeMs = entries[reference].candidate.report.stepMs, bestMs = HUGE_VAL;
  for (int round = 0; round < 5; ++round) {
    auto [search, found] = solveEachWithin(
        share, budgetsFrom(entries[reference].candidate, entries[reference].answer, keepsWeights));
    if (llvm::any_of(entries, [&](const Entry &known) {
          return known.search == search && known.answer.values == found.answer.values;
        }))
      break;
    isExact = isExact && found.answer.exact;
    double ownGap = 1 - found.leastSeconds / found.answer.seconds;
    ALLOT_ASSIGN(Entry entry, entryFor(*search, std::move(found.answer), std::move(found.weights)));
    ALLOT_TRY(entry.candidate.lower());
    reference = entries.size();
    const Candidate &tried = entries.emplace_back(std::move(entry)).candidate;
    if (tried.fits() && tried.report.stepMs < bestMs) {
      bestMs = tried.report.stepMs;
      gap = ownGap;
    }
    if (double fullness = keepsWeights ? tried.wantedFullness() : tried.fullness();
        fullness <= 1 && (fullness > 0.9 || round >= 2))
      break;
  }
  // A baseline that fits may be nearer to the bound than any answer.
  double boundMs = (1 - gap) * bestMs;
  for (const Entry &entry : entries)
    if (bestMs < HUGE_VAL && entry.candidate.fits())
      gap = std::clamp(1 - boundMs / entry.candidate.report.stepMs, 0.0, gap);
  if (bestMs < HUGE_VAL || keepsWeights)
    return llvm::Error::success();
  ALLOT_ASSIGN(Candidate last, smallest());
  ALLOT_TRY(last.lower());
  entries.push_back({std::move(last)});
  // No multiplier found a plan that fits, so the only bound is the plan that ignores memory.
  for (const Entry &entry : entries)
    if (entry.candidate.fits())
      bestMs = std::min(bestMs, entry.candidate.report.stepMs);
  gap = std::max(0.0, 1 - freeMs / bestMs);
  return llvm::Error::success();
}

llvm::Expected<Candidate> CandidateSearch::smallest() {
  if (!isSearched()) {
    Candidate only = unplaced(options, spaces.front());
    ALLOT_TRY(only.place());
    return only;
  }
  ALLOT_TRY(prepareSearches());
  SearchTimer timer(searchSeconds);
  std::vector<double> capacities;
  for (const DeviceModel &device : options.cluster.devices)
    capacities.push_back(static_cast<double>(options.memoryCapBytes.value_or(device.memoryBytes)));
  std::vector<BudgetedAnswer> found;
  for (const std::unique_ptr<GraphSearch> &search : searches)
    found.push_back(solveSmallest(search->problem, capacities));
  auto least = std::ranges::min_element(found, {}, &BudgetedAnswer::fullness);
  ALLOT_ASSIGN(Entry entry, entryFor(*searches[least - found.begin()], least->answer, least->weights));
  return std::move(entry.candidate);
}

llvm::Expected<Candidate> CandidateSearch::run(bool reportsBaselines, llvm::ArrayRef<int64_t> reservedBytes) {
  reserved = reservedBytes;
  gap = 0;
  std::deque<Entry> entries;
  if (isSearched()) {
    ALLOT_ASSIGN(entries, searchFreely());
  } else {
    ALLOT_ASSIGN(Candidate only, smallest());
    searchSeconds += only.report.searchSeconds;
    isExact = only.report.searchExact;
    entries.push_back({std::move(only)});
  }
  size_t answerCount = entries.size();
  ALLOT_TRY(lowerWithBaselines(entries, reportsBaselines));

  auto stepMs = [](const Entry &entry) { return entry.candidate.report.stepMs; };
  auto fastest = std::ranges::min_element(entries, {}, stepMs);
  isMemoryBinding = !fastest->candidate.fits();
  size_t reference =
      std::ranges::min_element(entries.begin(), entries.begin() + answerCount, {}, stepMs) - entries.begin();
  if (isSearched() && isMemoryBinding)
    ALLOT_TRY(searchWithinMemory(entries, reference, /*keepsWeights=*/false));
  // The search does not price deriving the weights again on every run, so it also tries to avoid that.
  if (const Candidate &answer = entries[reference].candidate;
      isSearched() && answer.wantedFullness() > std::max(answer.fullness(), 1.0))
    ALLOT_TRY(searchWithinMemory(entries, reference, /*keepsWeights=*/true));
  return std::move(llvm::min_element(entries, [](const Entry &a, const Entry &b) {
                     return a.candidate.beats(b.candidate);
                   })->candidate);
}

} // namespace allot
