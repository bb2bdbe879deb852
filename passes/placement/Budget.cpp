#include "passes/placement/Budget.h"

#include <llvm/ADT/IntEqClasses.h>
#include <llvm/ADT/STLExtras.h>

#include <cmath>
#include <map>
#include <numeric>

namespace allot {
namespace {

class BudgetSolver {
public:
  BudgetSolver(const PlacementProblem &problem, double exposedGradientShare, llvm::ArrayRef<double> budgets)
      : problem(problem), exposed(exposedGradientShare), budgets(budgets) {}

  BudgetedAnswer within() {
    BudgetedAnswer tooLarge = attempt(std::vector<double>(budgets.size()));
    if (tooLarge.fits())
      return result();
    // From a price at which a device's budget is worth a sixteenth of a step, to one at which only memory
    // counts.
    double firstWorth = tooLarge.answer.seconds / 16;
    for (int round = 0; round < 10; ++round) {
      BudgetedAnswer next = attempt(raised(tooLarge, firstWorth, 4));
      if (next.fits()) {
        narrow(std::move(tooLarge), std::move(next));
        break;
      }
      tooLarge = std::move(next);
    }
    constexpr double mostMendedFullness = 1.5;
    if (!best.fits() && smallestSeen.fullness <= mostMendedFullness)
      levelOut(smallestSeen);
    return result();
  }

  BudgetedAnswer smallest() {
    BudgetedAnswer last = attempt(std::vector<double>(budgets.size()));
    double firstWorth = 4096 * last.answer.seconds;
    // Room made on one device may be taken from another, which then gets a price too.
    for (int round = 0; round < 4 && (round == 0 || last.weights.secondsPerByte[fullest(last.answer)] == 0);
         ++round)
      last = attempt(raised(last, firstWorth, 1));
    return smallestSeen;
  }

private:
  size_t fullest(const Answer &answer) const {
    size_t found = 0;
    for (size_t device = 1; device < budgets.size(); ++device)
      if (answer.residentBytes[device] / budgets[device] > answer.residentBytes[found] / budgets[found])
        found = device;
    return found;
  }

  double fullnessOf(const Answer &answer) const {
    size_t device = fullest(answer);
    return answer.residentBytes[device] / budgets[device];
  }

  /// The prices of `from`, with a higher one on its fullest device.
  std::vector<double> raised(const BudgetedAnswer &from, double firstWorth, double factor) const {
    std::vector<double> prices = from.weights.secondsPerByte;
    size_t device = fullest(from.answer);
    prices[device] =
        std::max({factor * prices[device], firstWorth / budgets[device], std::ranges::max(prices) / factor});
    return prices;
  }

  static double weighted(const Answer &answer, llvm::ArrayRef<double> prices) {
    return std::inner_product(prices.begin(), prices.end(), answer.residentBytes.begin(), answer.seconds);
  }

  BudgetedAnswer attempt(std::vector<double> prices) {
    BudgetedAnswer tried{.weights = {exposed, std::move(prices)}};
    tried.answer = problem.solve(tried.weights);
    tried.fullness = fullnessOf(tried.answer);
    // What fits pays at most the price of the whole budgets, and nothing has a lower weighted sum than this.
    llvm::ArrayRef<double> used = tried.weights.secondsPerByte;
    if (tried.answer.exact)
      leastSeconds =
          std::max(leastSeconds, weighted(tried.answer, used) -
                                     std::inner_product(used.begin(), used.end(), budgets.begin(), 0.0));
    consider(tried);
    return tried;
  }

  void consider(const BudgetedAnswer &tried) {
    if (tried.beats(best))
      best = tried;
    if (tried.fullness < smallestSeen.fullness)
      smallestSeen = tried;
  }

  BudgetedAnswer result() {
    best.leastSeconds = std::min(leastSeconds, best.answer.seconds);
    return std::move(best);
  }

  /// Tries the prices between those of the two answers at which they tie, until no third answer is better.
  void narrow(BudgetedAnswer tooLarge, BudgetedAnswer fitting) {
    for (int round = 0; round < 6; ++round) {
      auto lead = [&](llvm::ArrayRef<double> prices) {
        return weighted(fitting.answer, prices) - weighted(tooLarge.answer, prices);
      };
      double atLow = lead(tooLarge.weights.secondsPerByte), atHigh = lead(fitting.weights.secondsPerByte);
      if (atLow <= 0 || atHigh >= 0)
        break;
      std::vector<double> prices;
      for (auto [low, high] : llvm::zip(tooLarge.weights.secondsPerByte, fitting.weights.secondsPerByte))
        prices.push_back(std::lerp(low, high, atLow / (atLow - atHigh)));
      BudgetedAnswer next = attempt(prices);
      if (weighted(next.answer, prices) >= weighted(fitting.answer, prices) * (1 - 1e-9))
        break;
      (next.fits() ? fitting : tooLarge) = std::move(next);
    }
    spendSlack(std::move(fitting), tooLarge.answer);
  }

  /// Equal layers all change at one price, which leaves memory unused. But the places where two answers
  /// differ fall into islands that share no term, so each island can take either answer's values by itself.
  void spendSlack(BudgetedAnswer mixed, const Answer &faster) {
    const std::vector<int> &own = mixed.answer.values;
    auto differs = [&](int decision) { return decision >= 0 && own[decision] != faster.values[decision]; };
    llvm::IntEqClasses islands(own.size());
    for (const PlacementProblem::Term &term : problem.terms)
      if (differs(term.first) && differs(term.second))
        islands.join(term.first, term.second);
    std::map<unsigned, Answer> changes;
    for (const PlacementProblem::Term &term : problem.terms)
      if (int decision = differs(term.first) ? term.first : term.second; differs(decision)) {
        Answer &change = changes[islands.findLeader(decision)];
        problem.charge(change, problem.priceOf(term, faster.values), exposed);
        problem.charge(change, problem.priceOf(term, own), exposed, -1);
      }
    std::vector<std::pair<double, unsigned>> bySaving;
    for (const auto &[island, change] : changes)
      if (change.seconds < 0)
        bySaving.emplace_back(change.seconds, island);
    llvm::sort(bySaving);

    std::vector<bool> isTaken(own.size());
    Answer held{.residentBytes = mixed.answer.residentBytes};
    for (unsigned island : llvm::make_second_range(bySaving)) {
      Answer with = held;
      for (auto [bytes, more] : llvm::zip(with.residentBytes, changes[island].residentBytes))
        bytes += more;
      isTaken[island] = fullnessOf(with) <= 1;
      if (isTaken[island])
        held = std::move(with);
    }
    std::vector<int> values = own;
    for (auto [decision, value] : llvm::enumerate(values))
      if (isTaken[islands.findLeader(decision)])
        value = faster.values[decision];
    bool exact = mixed.answer.exact && faster.exact;
    mixed.answer = problem.evaluate(std::move(values), exposed);
    mixed.answer.exact = exact;
    mixed.fullness = fullnessOf(mixed.answer);
    consider(mixed);
  }

  /// Squared, so that moving bytes from a fuller device to one that is less full counts as progress.
  double excessOf(const Answer &answer) const {
    double excess = 0;
    for (auto [bytes, budget] : llvm::zip(answer.residentBytes, budgets))
      excess += std::pow(std::max(bytes / budget - 1, 0.0), 2);
    return excess;
  }

  /// A price moves all like tensors off a device at once, and so cannot share them out between devices. This
  /// changes one decision at a time, for as long as that leaves less over the budgets.
  void levelOut(BudgetedAnswer near) {
    std::vector<int> values = near.answer.values;
    std::vector<std::vector<const PlacementProblem::Term *>> termsOf(values.size());
    for (const PlacementProblem::Term &term : problem.terms)
      for (int decision : {term.first, term.second})
        if (decision >= 0)
          termsOf[decision].push_back(&term);
    Answer held{.residentBytes = near.answer.residentBytes};
    constexpr int sweepCount = 3;
    for (int sweep = 0; sweep < sweepCount; ++sweep)
      for (size_t decision = 0; decision < values.size() && excessOf(held) > 0; ++decision) {
        auto charged = [&](Answer answer, int value, double times) {
          values[decision] = value;
          for (const PlacementProblem::Term *term : termsOf[decision])
            problem.charge(answer, problem.priceOf(*term, values), exposed, times);
          return answer;
        };
        int chosen = values[decision];
        Answer without = charged(held, chosen, -1);
        for (int value = 0; value < problem.valueCounts[decision]; ++value)
          if (Answer with = charged(without, value, 1);
              std::isfinite(with.seconds) && excessOf(with) < excessOf(held) * (1 - 1e-9)) {
            held = std::move(with);
            chosen = value;
          }
        values[decision] = chosen;
      }
    bool exact = near.answer.exact;
    near.answer = problem.evaluate(std::move(values), exposed);
    near.answer.exact = exact;
    near.fullness = fullnessOf(near.answer);
    if (near.fits())
      consider(near);
  }

  const PlacementProblem &problem;
  double exposed;
  llvm::ArrayRef<double> budgets;
  BudgetedAnswer best{.fullness = HUGE_VAL}, smallestSeen{.fullness = HUGE_VAL};
  double leastSeconds = 0;
};

} // namespace

BudgetedAnswer solveWithin(const PlacementProblem &problem, double exposedGradientShare,
                           llvm::ArrayRef<double> budgetBytes) {
  return BudgetSolver(problem, exposedGradientShare, budgetBytes).within();
}

BudgetedAnswer solveSmallest(const PlacementProblem &problem, llvm::ArrayRef<double> budgetBytes) {
  return BudgetSolver(problem, 1, budgetBytes).smallest();
}

} // namespace allot
