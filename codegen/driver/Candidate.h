#pragma once

#include "codegen/report/Report.h"
#include "ir/graph/Graph.h"
#include "passes/placement/Problem.h"
#include "passes/placement/Spaces.h"

#include <chrono>
#include <functional>

namespace allot {

/// A placement, and the plan that it leads to.
struct Candidate {
  CompileOptions options;
  /// How it was found, so that a module's other graphs can be placed to match.
  SearchSpace space;
  SearchWeights weights;
  /// As the pass `place` leaves it.
  Module placed;
  plan::Plan plan;
  /// All but what the driver adds for the winner.
  Report report;
  /// What each device must keep free for programs that `placed` leaves out; empty for nothing.
  std::vector<int64_t> reservedBytes;
  /// An inference plan keeps what it derives from the weights only if that fits. If it does not, this is how
  /// much more each device would need; otherwise it is empty.
  std::vector<int64_t> unkeptBytes;

  /// Places what is not placed yet, and notes in the report whether that was exact and how long it took.
  llvm::Error place();
  /// Runs the passes that follow placement, and fills in the plan and the report. Only a plan that will run
  /// is worth verifying after each.
  llvm::Error lower(bool verifiesPasses = false);
  /// The same placement, with no plan yet.
  Candidate withOptions(CompileOptions other) const;

  /// A device's share of its memory, and the fullest one's.
  double fullness(size_t device) const;
  double fullness() const;
  /// The same, if the plan kept what it derives from the weights.
  double wantedFullness(size_t device) const;
  double wantedFullness() const;
  bool fits() const { return fullness() <= 1; }
  bool beats(const Candidate &other) const {
    return fits() && other.fits() ? report.stepMs < other.report.stepMs : fullness() < other.fullness();
  }
};

/// Adds its own lifetime to a total.
class SearchTimer {
public:
  explicit SearchTimer(double &totalSeconds) : totalSeconds(totalSeconds) {}
  SearchTimer(const SearchTimer &) = delete;
  SearchTimer &operator=(const SearchTimer &) = delete;
  ~SearchTimer() {
    totalSeconds += std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  }

private:
  double &totalSeconds;
  std::chrono::steady_clock::time_point start = std::chrono::steady_clock::now();
};

/// Runs independent jobs on a few threads, and gives the error of the first in the list that failed.
llvm::Error runSideBySide(llvm::ArrayRef<std::function<llvm::Error()>> jobs);

} // namespace allot
