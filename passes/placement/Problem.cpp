#include "passes/placement/Problem.h"

#include "passes/placement/Eliminate.h"

#include <llvm/ADT/STLExtras.h>

#include <numeric>

namespace allot {

const Price &PlacementProblem::priceOf(const Term &term, llvm::ArrayRef<int> values) const {
  size_t entry = values[term.first];
  if (term.second >= 0)
    entry = entry * valueCounts[term.second] + values[term.second];
  return tables[term.table][entry];
}

void PlacementProblem::charge(Answer &answer, const Price &price, double exposedGradientShare,
                              double times) const {
  answer.seconds += times * (price.seconds + exposedGradientShare * price.gradientSeconds);
  answer.residentBytes.resize(deviceCount);
  if (price.residentBytes != 0)
    for (auto [bytes, share] : llvm::zip(answer.residentBytes, shares[price.holder]))
      bytes += times * price.residentBytes * share;
}

Answer PlacementProblem::evaluate(std::vector<int> values, double exposedGradientShare) const {
  Answer answer{.values = std::move(values), .residentBytes = std::vector<double>(deviceCount)};
  // Terms are many and holders few, so each holder's bytes are shared out over the devices once.
  std::vector<Price> sums(shares.size());
  for (const Term &term : terms) {
    const Price &price = priceOf(term, answer.values);
    answer.seconds += price.seconds + exposedGradientShare * price.gradientSeconds;
    sums[price.holder].residentBytes += price.residentBytes;
    sums[price.holder].holder = price.holder;
  }
  for (const Price &sum : sums)
    charge(answer, sum, exposedGradientShare);
  return answer;
}

Answer PlacementProblem::solve(const SearchWeights &weights) const {
  constexpr size_t tableBudget = size_t{1} << 23;
  std::vector<double> secondsPerByte;
  for (const std::vector<double> &byDevice : shares)
    secondsPerByte.push_back(std::inner_product(weights.secondsPerByte.begin(), weights.secondsPerByte.end(),
                                                byDevice.begin(), 0.0));
  MinSumProblem problem;
  for (int count : valueCounts)
    problem.addVariable(count);
  for (const std::vector<Price> &table : tables) {
    std::vector<double> costs(table.size());
    for (auto [cost, price] : llvm::zip(costs, table))
      cost = price.seconds + weights.exposedGradientShare * price.gradientSeconds +
             price.residentBytes * secondsPerByte[price.holder];
    problem.addTable(std::move(costs));
  }
  for (const Term &term : terms)
    if (term.second < 0)
      problem.addTerm(term.first, term.table);
    else
      problem.addTerm({term.first, term.second}, term.table);
  MinSumProblem::Solution solution = problem.solve(tableBudget);
  Answer answer = evaluate(std::move(solution.values), weights.exposedGradientShare);
  answer.exact = solution.exact;
  return answer;
}

} // namespace allot
