#pragma once

#include "ir/plan/Plan.h"

namespace allot {

/// A step before scheduling. Each arena buffer is written by one step, and the store by none yet.
struct PendingStep {
  /// An arena buffer that holds a variable's next value.
  struct Assignment {
    plan::BufferId next, variable;
  };

  plan::Step step;
  /// Its place in the graph, which the schedule follows unless it has a reason not to.
  int position = 0;
  /// Collectives with equal packs become one step.
  std::optional<int64_t> pack;
  llvm::SmallVector<Assignment, 2> assignments;
  /// For a collective along one axis of a grid, the rows or columns that each carry it out.
  std::vector<DeviceGroup> lines;
  /// Whether each line is instead a sender and its receiver.
  bool isSend = false;
  /// Buffers that must have been written before it starts, because it reads through a barrier.
  llvm::SmallVector<plan::BufferId, 1> awaited;
};

/// Puts steps in one order for all devices, and joins packed collectives and all-reduces that are ready
/// together. A collective with `lines` becomes one step for each.
///
/// A collective starts as soon as it can, and an update follows the last reader of the old value at once,
/// which frees its gradient. With `overlaps`, an update that waits for a collective stays late, or it would
/// stall the compute queue.
std::vector<PendingStep> schedule(std::vector<PendingStep> steps, const plan::MemoryPlan &arena,
                                  bool overlaps);

} // namespace allot
