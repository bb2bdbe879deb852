#include "runtime/cpu/KeptWeights.h"

#include "runtime/cpu/HostMemory.h"

namespace allot::cpu {

KeptWeights::Copy &KeptWeights::copyOf(const void *address, const std::string &packing, int64_t sizeBytes) {
  Copy &copy = copies[{address, packing}];
  if (!copy.memory && !allocateHostMemory(sizeBytes, copy.memory).ok())
    throw std::bad_alloc();
  return copy;
}

void KeptWeights::markStale() {
  for (auto &[key, copy] : copies)
    copy.isStale = true;
}

} // namespace allot::cpu
