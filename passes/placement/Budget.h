#pragma once

#include "passes/placement/Problem.h"

namespace allot {

struct BudgetedAnswer {
  /// The fastest found that fits; failing that, the one whose fullest device is least full.
  Answer answer;
  /// The prices that led to it.
  SearchWeights weights;
  /// The fullest device's bytes, as a share of its budget.
  double fullness = 0;
  /// No answer that fits takes less.
  double leastSeconds = 0;

  bool fits() const { return fullness <= 1; }
  bool beats(const BudgetedAnswer &other) const {
    return fits() && other.fits() ? answer.seconds < other.answer.seconds : fullness < other.fullness;
  }
};

/// Keeps each device's resident bytes within its budget, by putting a price on them. Each price gives an
/// exact answer, and with it a bound on what any answer within the budgets can achieve.
BudgetedAnswer solveWithin(const PlacementProblem &problem, double exposedGradientShare,
                           llvm::ArrayRef<double> budgetBytes);

/// The answer whose fullest device is least full, at almost any cost in time.
BudgetedAnswer solveSmallest(const PlacementProblem &problem, llvm::ArrayRef<double> budgetBytes);

} // namespace allot
