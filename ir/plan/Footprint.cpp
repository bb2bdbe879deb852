#include "ir/plan/Footprint.h"

#include <llvm/ADT/STLExtras.h>
#include <llvm/Support/MathExtras.h>

namespace allot::plan {

Footprint::Footprint(const Plan &plan, const Program &program, const Step &step, int device,
                     int64_t microBatch) {
  forEachBuffer(step, [&](BufferId id, BufferUse use) {
    add(id.space, plan.buffer(program, id).slotOf(microBatch, device), use);
  });
}

void Footprint::add(Space space, const Allocation &allocation, BufferUse use) {
  if (allocation.sizeBytes == 0)
    return;
  int64_t end =
      allocation.offsetBytes + static_cast<int64_t>(llvm::alignTo(allocation.sizeBytes, bufferAlignment));
  // The many buffers of a bucket lie end to end.
  for (Range &range : llvm::reverse(ranges))
    if (range.space == space && range.use == use && range.end == allocation.offsetBytes) {
      range.end = end;
      return;
    }
  ranges.push_back({space, use, allocation.offsetBytes, end});
}

bool Footprint::conflictsWith(const Footprint &other) const {
  for (const Range &a : ranges)
    for (const Range &b : other.ranges)
      if (a.begin < b.end && b.begin < a.end && a.space == b.space &&
          (a.use == BufferUse::Write || b.use == BufferUse::Write))
        return true;
  return false;
}

} // namespace allot::plan
