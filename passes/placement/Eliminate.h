#pragma once

#include <llvm/ADT/ArrayRef.h>
#include <llvm/ADT/STLFunctionalExtras.h>

#include <vector>

namespace allot {

/// Minimises a sum of cost tables over discrete variables, by eliminating one variable at a time. Its work
/// grows with the largest set of variables that an elimination ties together, and networks are narrow: 2
/// or 3.
class MinSumProblem {
public:
  struct Solution {
    std::vector<int> values;
    double cost = 0;
    /// False if variables had to be fixed by a guess to stay within the budget.
    bool exact = true;
  };

  int addVariable(int valueCount);
  void addCost(int variable, llvm::function_ref<double(int)> cost);
  /// The two may be the same variable.
  void addCost(int first, int second, llvm::function_ref<double(int, int)> cost);

  /// No elimination looks at more than `tableBudget` combinations of values.
  Solution solve(size_t tableBudget) const;

private:
  struct Table {
    /// Distinct, with the last varying fastest. None has only one value.
    llvm::SmallVector<int, 4> variables;
    std::vector<double> costs;
  };
  class Solver;

  std::vector<int> valueCounts;
  std::vector<Table> tables;
};

} // namespace allot
