#include "codegen/driver/StageCuts.h"

#include <cmath>
#include <numeric>

namespace allot {
namespace {

/// Overflowing memory counts before time.
std::pair<double, double> burdenOf(const MeshEstimate::Stage &stage) {
  return {std::max(stage.fullness, 1.0), stage.roundSeconds};
}

/// The stages' burdens, worst first, so that relieving one of several equally bad stages counts as progress.
std::vector<std::pair<double, double>> burdensOf(const MeshEstimate &estimate) {
  std::vector<std::pair<double, double>> burdens;
  llvm::transform(estimate.stages, std::back_inserter(burdens), burdenOf);
  llvm::sort(burdens, std::greater());
  return burdens;
}

} // namespace

std::vector<int> balanceStages(int unitCount, int stageCount, int leastCount,
                               llvm::function_ref<double(int stage, int unit)> secondsOf) {
  std::vector<int> counts(stageCount, unitCount);
  if (stageCount == 1)
    return counts;
  // Fills the stages from the last up to `limit`, and gives the time of the slowest.
  auto fill = [&](double limit) {
    double slowest = 0;
    for (int stage = stageCount - 1, left = unitCount; stage >= 0; --stage) {
      double seconds = 0;
      for (counts[stage] = 0; left > stage * leastCount; ++counts[stage], --left) {
        double more = seconds + secondsOf(stage, left - 1);
        if (more > limit && stage > 0 && counts[stage] >= leastCount)
          break;
        seconds = more;
      }
      slowest = std::max(slowest, seconds);
    }
    return slowest;
  };
  double low = 0, high = fill(HUGE_VAL);
  while (high > 1.002 * low && high > 0) {
    double limit = std::midpoint(low, high);
    if (double slowest = fill(limit); slowest <= limit)
      high = slowest;
    else
      low = limit;
  }
  fill(high);
  return counts;
}

std::vector<int> dealChunks(llvm::ArrayRef<Unit> units, std::vector<int> counts, int interleave) {
  // Gives how many of `ordered` come before a block, and takes them from `count` as far as it can spare them.
  auto setAside = [&](auto ordered, int &count) {
    auto firstBlock = llvm::find_if(ordered, [](const Unit &unit) { return !unit.block.empty(); });
    int outside = firstBlock == ordered.end() ? 0 : static_cast<int>(firstBlock - ordered.begin());
    outside = std::clamp(count - interleave, 0, outside);
    count -= outside;
    return outside;
  };
  int end = setAside(units, counts.front()), trailing = setAside(llvm::reverse(units), counts.back());
  std::vector<int> ends;
  for (int round = 0; round < interleave; ++round)
    for (int count : counts)
      ends.push_back(end += count / interleave + (round < count % interleave));
  ends.back() += trailing;
  return ends;
}

MeshEstimate rebalanceStages(std::vector<int> counts, MeshEstimate start,
                             llvm::function_ref<MeshEstimate(llvm::ArrayRef<int>)> price) {
  constexpr size_t takersTried = 3;
  MeshEstimate best = start, current = std::move(start);
  std::vector<int> byBurden(counts.size());
  for (int moves = current.chunkEnds.back(); moves > 0; --moves) {
    std::iota(byBurden.begin(), byBurden.end(), 0);
    std::ranges::stable_sort(byBurden, {}, [&](int stage) {
      return current.fits() ? current.stages[stage].roundSeconds : current.stages[stage].fullness;
    });
    int giver = byBurden.back();
    if (counts[giver] <= current.settings.interleave)
      break;
    auto helps = [&](int taker) {
      std::vector<int> moved = counts;
      --moved[giver];
      ++moved[taker];
      MeshEstimate next = price(moved);
      if (burdensOf(next) >= burdensOf(current))
        return false;
      counts = std::move(moved);
      current = std::move(next);
      return true;
    };
    if (llvm::none_of(llvm::ArrayRef(byBurden).drop_back().take_front(takersTried), helps))
      break;
    if (current.beats(best))
      best = current;
  }
  return best;
}

} // namespace allot
