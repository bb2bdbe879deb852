#pragma once

#include "ir/plan/Plan.h"

namespace allot::plan {

/// The bytes of one device that a step reads and writes. The executor's waits and the simulator's both follow
/// from it.
class Footprint {
public:
  Footprint() = default;
  Footprint(const Plan &plan, const Program &program, const Step &step, int device, int64_t microBatch = 0);

  void add(Space space, const Allocation &allocation, BufferUse use);
  /// Whether the two must not run at once: one writes a byte that the other reads or writes.
  bool conflictsWith(const Footprint &other) const;

private:
  struct Range {
    Space space;
    BufferUse use;
    int64_t begin, end;
  };
  llvm::SmallVector<Range, 4> ranges;
};

} // namespace allot::plan
