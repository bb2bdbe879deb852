#pragma once

#include "codegen/driver/Candidate.h"
#include "passes/placement/Place.h"

#include <deque>

namespace allot {

struct BudgetedAnswer;

/// Finds the best placement of a module's first graph.
///
/// The search adds up costs, which cannot see overlap or real memory use. So a few of its answers and the
/// baselines are lowered in full, and the one whose simulated schedule is fastest among those that fit wins.
class CandidateSearch {
public:
  /// `module` is prepared and narrowed.
  CandidateSearch(const Module &module, CompileOptions options, std::vector<SearchSpace> spaces);
  CandidateSearch(const CandidateSearch &) = delete;
  CandidateSearch &operator=(const CandidateSearch &) = delete;

  /// The winner has its regions merged. It may not fit, and is then the smallest found. With
  /// `reportsBaselines` they are lowered even where they cannot win.
  llvm::Expected<Candidate> run(bool reportsBaselines, llvm::ArrayRef<int64_t> reservedBytes = {});
  /// The placement that needs least memory, not yet lowered.
  llvm::Expected<Candidate> smallest();
  /// Lowered, and without the pins.
  llvm::Expected<Candidate> baseline(Strategy::Kind kind, bool perDeviceBatchNorm) const;

  /// These hold after `run`. There are no baselines on one device.
  std::vector<Report::Baseline> baselines;
  double searchSeconds = 0, gap = 0;
  bool isExact = true;
  /// Whether the fastest placement did not fit.
  bool isMemoryBinding = false;

private:
  struct Entry {
    Candidate candidate;
    /// Null for a baseline.
    const GraphSearch *search = nullptr;
    Answer answer;
  };

  bool isSearched() const { return options.strategy.kind == Strategy::Auto && options.cluster.size() > 1; }
  Candidate unplaced(const CompileOptions &with, const SearchSpace &space) const;
  llvm::Error prepareSearches();
  llvm::Expected<Entry> entryFor(const GraphSearch &search, Answer answer, SearchWeights weights);
  llvm::Expected<std::deque<Entry>> searchFreely();
  /// Lowers `entries`, and beside them the baselines, which may join them.
  llvm::Error lowerWithBaselines(std::deque<Entry> &entries, bool reportsBaselines);
  llvm::Error searchWithinMemory(std::deque<Entry> &entries, size_t reference, bool keepsWeights);
  std::pair<const GraphSearch *, BudgetedAnswer> solveEachWithin(double exposedGradientShare,
                                                                 llvm::ArrayRef<double> budgetBytes);

  Module mainOnly;
  CompileOptions options;
  std::vector<SearchSpace> spaces;
  std::vector<int64_t> reserved;
  std::vector<std::unique_ptr<GraphSearch>> searches;
};

} // namespace allot
