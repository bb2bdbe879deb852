#include "passes/placement/Eliminate.h"

#include <set>

namespace allot {

int MinSumProblem::addVariable(int valueCount) {
  valueCounts.push_back(valueCount);
  return static_cast<int>(valueCounts.size()) - 1;
}

void MinSumProblem::addCost(int variable, llvm::function_ref<double(int)> cost) {
  Table &table = tables.emplace_back();
  if (valueCounts[variable] > 1)
    table.variables = {variable};
  for (int value = 0; value < valueCounts[variable]; ++value)
    table.costs.push_back(cost(value));
}

void MinSumProblem::addCost(int first, int second, llvm::function_ref<double(int, int)> cost) {
  if (first == second)
    return addCost(first, [&](int value) { return cost(value, value); });
  Table &table = tables.emplace_back();
  for (int variable : {first, second})
    if (valueCounts[variable] > 1)
      table.variables.push_back(variable);
  for (int a = 0; a < valueCounts[first]; ++a)
    for (int b = 0; b < valueCounts[second]; ++b)
      table.costs.push_back(cost(a, b));
}

class MinSumProblem::Solver {
public:
  explicit Solver(const MinSumProblem &problem)
      : valueCounts(problem.valueCounts), tablesOf(valueCounts.size()), workOf(valueCounts.size()) {
    solution.values.resize(valueCounts.size());
    for (const Table &table : problem.tables)
      insert(table);
    for (int variable = 0; variable < std::ssize(valueCounts); ++variable)
      requeue(variable);
  }

  Solution solve(size_t tableBudget) {
    while (!queue.empty()) {
      auto [work, variable] = *queue.begin();
      if (work <= static_cast<double>(tableBudget))
        eliminate(variable);
      else
        fix(busiestAround(variable));
    }
    for (const Elimination &step : llvm::reverse(eliminations)) {
      size_t row = 0;
      for (int neighbour : step.neighbours)
        row = row * valueCounts[neighbour] + solution.values[neighbour];
      solution.values[step.variable] = step.best[row];
    }
    return std::move(solution);
  }

private:
  using Variables = llvm::SmallVector<int, 4>;
  /// The best value of `variable` for each combination of its neighbours' values.
  struct Elimination {
    int variable;
    Variables neighbours;
    std::vector<int> best;
  };

  void insert(Table table) {
    if (table.variables.empty()) {
      solution.cost += table.costs[0];
      return;
    }
    for (int variable : table.variables)
      tablesOf[variable].insert(tables.size());
    tables.push_back(std::move(table));
  }

  /// Takes `variable` and its tables out of the problem.
  std::vector<Table> extract(int variable) {
    queue.erase({workOf[variable], variable});
    std::vector<Table> taken;
    for (size_t id : std::exchange(tablesOf[variable], {})) {
      for (int other : tables[id].variables)
        tablesOf[other].erase(id);
      taken.push_back(std::move(tables[id]));
    }
    return taken;
  }

  Variables neighboursOf(int variable) const {
    Variables neighbours;
    for (size_t id : tablesOf[variable])
      llvm::append_range(neighbours, tables[id].variables);
    llvm::sort(neighbours);
    neighbours.erase(llvm::unique(neighbours), neighbours.end());
    llvm::erase(neighbours, variable);
    return neighbours;
  }

  void requeue(int variable) {
    queue.erase({workOf[variable], variable});
    workOf[variable] = valueCounts[variable];
    for (int neighbour : neighboursOf(variable))
      workOf[variable] *= valueCounts[neighbour];
    queue.emplace(workOf[variable], variable);
  }

  /// 0 for a variable that the table does not depend on.
  size_t strideOf(const Table &table, int variable) const {
    size_t stride = 1;
    for (int other : llvm::reverse(table.variables)) {
      if (other == variable)
        return stride;
      stride *= valueCounts[other];
    }
    return 0;
  }

  void eliminate(int variable) {
    Elimination &step = eliminations.emplace_back(Elimination{variable, neighboursOf(variable)});
    std::vector<Table> taken = extract(variable);
    // For each table, the stride of each neighbour and then of the variable.
    std::vector<llvm::SmallVector<size_t, 5>> strides(taken.size());
    for (auto [table, own] : llvm::zip(taken, strides)) {
      for (int neighbour : step.neighbours)
        own.push_back(strideOf(table, neighbour));
      own.push_back(strideOf(table, variable));
    }
    Table result{step.neighbours};
    Variables values(step.neighbours.size());
    std::vector<double> sums(valueCounts[variable]);
    do {
      llvm::fill(sums, 0.0);
      for (auto [table, own] : llvm::zip(taken, strides)) {
        const double *row = table.costs.data();
        for (size_t i = 0; i < values.size(); ++i)
          row += values[i] * own[i];
        for (size_t value = 0, stride = own.back(); value < sums.size(); ++value)
          sums[value] += row[value * stride];
      }
      auto least = llvm::min_element(sums);
      result.costs.push_back(*least);
      step.best.push_back(static_cast<int>(least - sums.begin()));
    } while (advance(values, step.neighbours));
    insert(std::move(result));
    for (int neighbour : step.neighbours)
      requeue(neighbour);
  }

  /// Counts through all combinations; false after the last.
  bool advance(Variables &values, const Variables &variables) const {
    for (size_t i = values.size(); i-- > 0; values[i] = 0)
      if (++values[i] < valueCounts[variables[i]])
        return true;
    return false;
  }

  int busiestAround(int variable) const {
    Variables candidates = neighboursOf(variable);
    candidates.push_back(variable);
    return *llvm::max_element(candidates, [&](int a, int b) { return workOf[a] < workOf[b]; });
  }

  /// Settles a variable at the value whose tables could cost least, and keeps only that slice of each.
  void fix(int variable) {
    solution.exact = false;
    Variables neighbours = neighboursOf(variable);
    std::vector<Table> taken = extract(variable);
    auto sliceAt = [&](const Table &table, size_t value) {
      Table slice{table.variables};
      llvm::erase(slice.variables, variable);
      size_t stride = strideOf(table, variable);
      for (size_t start = value * stride; start < table.costs.size(); start += stride * valueCounts[variable])
        llvm::append_range(slice.costs, llvm::ArrayRef(table.costs).slice(start, stride));
      return slice;
    };
    std::vector<double> bounds(valueCounts[variable]);
    for (const Table &table : taken)
      for (auto [value, bound] : llvm::enumerate(bounds))
        bound += std::ranges::min(sliceAt(table, value).costs);
    solution.values[variable] = static_cast<int>(llvm::min_element(bounds) - bounds.begin());
    for (const Table &table : taken)
      insert(sliceAt(table, solution.values[variable]));
    for (int neighbour : neighbours)
      requeue(neighbour);
  }

  const std::vector<int> &valueCounts;
  std::vector<Table> tables;
  std::vector<std::set<size_t>> tablesOf;
  /// The combinations that eliminating each variable would look at now; the least goes first.
  std::vector<double> workOf;
  std::set<std::pair<double, int>> queue;
  std::vector<Elimination> eliminations;
  Solution solution;
};

MinSumProblem::Solution MinSumProblem::solve(size_t tableBudget) const {
  return Solver(*this).solve(tableBudget);
}

} // namespace allot
