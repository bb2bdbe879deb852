#pragma once

#include <llvm/ADT/ArrayRef.h>
#include <llvm/ADT/SmallVector.h>

#include <vector>

namespace allot {

/// Minimises a sum of cost tables over discrete variables, by eliminating one variable at a time. Its work
/// grows with the largest set of variables that an elimination ties together, and networks are narrow: 2
/// or 3. Eliminations over the same tables are done once, so repeated blocks cost little more than one.
class MinSumProblem {
public:
  struct Solution {
    std::vector<int> values;
    double cost = 0;
    /// False if variables had to be fixed by a guess to stay within the budget.
    bool exact = true;
  };

  int addVariable(int valueCount);
  /// Tables are numbered from 0, in the order added.
  int addTable(std::vector<double> costs);
  /// The variables are distinct, and the table has a cost for each combination, the last varying fastest.
  void addTerm(llvm::ArrayRef<int> variables, int table);

  /// No elimination looks at more than `tableBudget` combinations of values.
  Solution solve(size_t tableBudget) const;

private:
  struct Term {
    /// None has only one value.
    llvm::SmallVector<int, 4> variables;
    int table = 0;
  };
  class Solver;

  std::vector<int> valueCounts;
  std::vector<std::vector<double>> tables;
  std::vector<Term> terms;
};

} // namespace allot
