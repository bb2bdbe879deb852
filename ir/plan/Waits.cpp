#include "ir/plan/Waits.h"

#include <llvm/ADT/STLExtras.h>

#include <array>

namespace allot::plan {

static bool conflict(const QueuedWork &a, const QueuedWork &b) {
  return !a.footprint || !b.footprint || a.footprint->conflictsWith(*b.footprint);
}

std::vector<std::optional<size_t>> deriveWaits(llvm::ArrayRef<QueuedWork> work) {
  std::vector<std::optional<size_t>> waits(work.size());
  // For each queue, its work that the other queue has not yet waited for.
  std::array<std::vector<size_t>, 2> unawaited;
  for (auto [index, next] : llvm::enumerate(work)) {
    auto own = static_cast<size_t>(next.isCommunication);
    std::vector<size_t> &others = unawaited[1 - own];
    auto latest =
        llvm::find_if(llvm::reverse(others), [&](size_t other) { return conflict(work[other], next); });
    if (latest != others.rend()) {
      waits[index] = *latest;
      others.erase(others.begin(), latest.base());
    }
    unawaited[own].push_back(index);
  }
  return waits;
}

} // namespace allot::plan
