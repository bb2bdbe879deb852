#include "runtime/cpu/Barriers.h"

namespace allot::cpu {

runtime::Status Barrier::arriveAndWait() {
  // No member can arrive twice before all have arrived once, so the count tells the round.
  uint64_t earlier = arrivals++, full = (earlier / memberCount + 1) * memberCount;
  if (earlier + 1 == full)
    signal.notify();
  else
    signal.wait([&] { return arrivals >= full || aborted; });
  return aborted ? runtime::Status{.problem = "stopped"} : runtime::Status{};
}

Barrier &Barriers::of(llvm::ArrayRef<int> devices) {
  std::scoped_lock lock(mutex);
  return barriers.try_emplace(devices.vec(), devices.size(), aborted).first->second;
}

void Barriers::abort() {
  aborted = true;
  std::scoped_lock lock(mutex);
  for (auto &[devices, barrier] : barriers)
    barrier.wakeAll();
}

} // namespace allot::cpu
