#include "passes/placement/Eliminate.h"

#include <llvm/ADT/STLExtras.h>

#include <deque>
#include <map>
#include <queue>

namespace allot {

int MinSumProblem::addVariable(int valueCount) {
  valueCounts.push_back(valueCount);
  return static_cast<int>(valueCounts.size()) - 1;
}

int MinSumProblem::addTable(std::vector<double> costs) {
  tables.push_back(std::move(costs));
  return static_cast<int>(tables.size()) - 1;
}

void MinSumProblem::addTerm(llvm::ArrayRef<int> variables, int table) {
  Term &term = terms.emplace_back(Term{.table = table});
  for (int variable : variables)
    if (valueCounts[variable] > 1)
      term.variables.push_back(variable);
}

class MinSumProblem::Solver {
public:
  explicit Solver(const MinSumProblem &problem)
      : valueCounts(problem.valueCounts), tables(problem.tables.begin(), problem.tables.end()),
        termsOf(valueCounts.size()), workOf(valueCounts.size()) {
    solution.values.resize(valueCounts.size());
    for (const Term &term : problem.terms)
      insert(term);
    for (int variable = 0; variable < std::ssize(valueCounts); ++variable)
      requeue(variable);
  }

  Solution solve(size_t tableBudget) {
    while (!queue.empty()) {
      auto [work, variable] = queue.top();
      if (work != workOf[variable])
        queue.pop();
      else if (work <= static_cast<double>(tableBudget))
        eliminate(variable);
      else
        fix(busiestAround(variable));
    }
    for (const Elimination &step : llvm::reverse(eliminations)) {
      size_t row = 0;
      for (int neighbour : step.neighbours)
        row = row * valueCounts[neighbour] + solution.values[neighbour];
      solution.values[step.variable] = step.minimum->best[row];
    }
    return std::move(solution);
  }

private:
  using Variables = llvm::SmallVector<int, 4>;
  /// For each combination of a variable's neighbours' values, its best value, and a table of the cost then.
  struct Minimum {
    int table = 0;
    std::vector<int> best;
  };
  struct Elimination {
    int variable;
    Variables neighbours;
    const Minimum *minimum = nullptr;
  };
  /// In `workOf`, for a variable that has left the problem.
  static constexpr double gone = -1;

  int keep(std::vector<double> costs) {
    tables.emplace_back(ownTables.emplace_back(std::move(costs)));
    return static_cast<int>(tables.size()) - 1;
  }

  void insert(Term term) {
    if (term.variables.empty()) {
      solution.cost += tables[term.table][0];
      return;
    }
    for (int variable : term.variables)
      termsOf[variable].push_back(static_cast<int>(terms.size()));
    terms.push_back(std::move(term));
  }

  /// Takes `variable` and its terms out of the problem.
  llvm::SmallVector<Term, 4> extract(int variable) {
    workOf[variable] = gone;
    llvm::SmallVector<Term, 4> taken;
    for (int id : std::exchange(termsOf[variable], {})) {
      for (int other : terms[id].variables)
        llvm::erase(termsOf[other], id);
      taken.push_back(std::move(terms[id]));
    }
    return taken;
  }

  Variables neighboursOf(int variable) const {
    llvm::SmallVector<int, 16> neighbours;
    for (int id : termsOf[variable])
      for (int other : terms[id].variables)
        if (other != variable)
          neighbours.push_back(other);
    llvm::sort(neighbours);
    return Variables(llvm::ArrayRef(neighbours.begin(), llvm::unique(neighbours)));
  }

  void requeue(int variable) {
    double work = valueCounts[variable];
    for (int neighbour : neighboursOf(variable))
      work *= valueCounts[neighbour];
    if (std::exchange(workOf[variable], work) != work)
      queue.emplace(work, variable);
  }

  /// 0 for a variable that the term does not depend on.
  size_t strideOf(const Term &term, int variable) const {
    size_t stride = 1;
    for (int other : llvm::reverse(term.variables)) {
      if (other == variable)
        return stride;
      stride *= valueCounts[other];
    }
    return 0;
  }

  void eliminate(int variable) {
    Variables neighbours = neighboursOf(variable);
    llvm::SmallVector<Term, 4> taken = extract(variable);
    llvm::stable_sort(taken, [](const Term &a, const Term &b) { return a.table < b.table; });
    // All that the result depends on, without the variables' names.
    std::vector<int> shape = {valueCounts[variable], static_cast<int>(neighbours.size())};
    for (int neighbour : neighbours)
      shape.push_back(valueCounts[neighbour]);
    for (const Term &term : taken) {
      shape.push_back(-1 - term.table);
      for (int other : term.variables)
        shape.push_back(static_cast<int>(llvm::find(neighbours, other) - neighbours.begin()));
    }
    auto [known, isNew] = minima.try_emplace(std::move(shape));
    if (isNew)
      known->second = minimise(variable, neighbours, taken);
    insert({neighbours, known->second.table});
    for (int neighbour : neighbours)
      requeue(neighbour);
    eliminations.push_back({variable, std::move(neighbours), &known->second});
  }

  Minimum minimise(int variable, const Variables &neighbours, llvm::ArrayRef<Term> taken) {
    // For each term, the stride of each neighbour and then of the variable.
    std::vector<llvm::SmallVector<size_t, 5>> strides(taken.size());
    for (auto [term, own] : llvm::zip(taken, strides)) {
      for (int neighbour : neighbours)
        own.push_back(strideOf(term, neighbour));
      own.push_back(strideOf(term, variable));
    }
    std::vector<double> costs, sums(valueCounts[variable]);
    std::vector<int> best;
    Variables values(neighbours.size());
    do {
      llvm::fill(sums, 0.0);
      for (auto [term, own] : llvm::zip(taken, strides)) {
        const double *row = tables[term.table].data();
        for (size_t i = 0; i < values.size(); ++i)
          row += values[i] * own[i];
        for (size_t value = 0, stride = own.back(); value < sums.size(); ++value)
          sums[value] += row[value * stride];
      }
      auto least = llvm::min_element(sums);
      costs.push_back(*least);
      best.push_back(static_cast<int>(least - sums.begin()));
    } while (advance(values, neighbours));
    return {keep(std::move(costs)), std::move(best)};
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

  /// Settles a variable at the value whose terms could cost least, and keeps only that slice of each.
  void fix(int variable) {
    solution.exact = false;
    Variables neighbours = neighboursOf(variable);
    llvm::SmallVector<Term, 4> taken = extract(variable);
    auto sliceAt = [&](const Term &term, size_t value) {
      std::vector<double> slice;
      llvm::ArrayRef<double> costs = tables[term.table];
      size_t stride = strideOf(term, variable);
      for (size_t start = value * stride; start < costs.size(); start += stride * valueCounts[variable])
        llvm::append_range(slice, costs.slice(start, stride));
      return slice;
    };
    std::vector<double> bounds(valueCounts[variable]);
    for (const Term &term : taken)
      for (auto [value, bound] : llvm::enumerate(bounds))
        bound += std::ranges::min(sliceAt(term, value));
    solution.values[variable] = static_cast<int>(llvm::min_element(bounds) - bounds.begin());
    for (Term &term : taken) {
      term.table = keep(sliceAt(term, solution.values[variable]));
      llvm::erase(term.variables, variable);
      insert(std::move(term));
    }
    for (int neighbour : neighbours)
      requeue(neighbour);
  }

  const std::vector<int> &valueCounts;
  std::vector<llvm::ArrayRef<double>> tables;
  std::deque<std::vector<double>> ownTables;
  std::vector<Term> terms;
  std::vector<llvm::SmallVector<int, 4>> termsOf;
  /// The combinations that eliminating each variable would look at now; the least goes first. Entries of the
  /// queue that say otherwise are out of date.
  std::vector<double> workOf;
  std::priority_queue<std::pair<double, int>, std::vector<std::pair<double, int>>, std::greater<>> queue;
  std::map<std::vector<int>, Minimum> minima;
  std::vector<Elimination> eliminations;
  Solution solution;
};

MinSumProblem::Solution MinSumProblem::solve(size_t tableBudget) const {
  return Solver(*this).solve(tableBudget);
}

} // namespace allot
