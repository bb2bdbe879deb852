#pragma once

#include "ir/plan/Footprint.h"

#include <optional>

// The hazards between a device's two queues, for the executor and the simulator alike.
namespace allot::plan {

struct QueuedWork {
  bool isCommunication = false;
  /// Null if it conflicts with all other work, as the start and the end of a run do.
  const Footprint *footprint = nullptr;
};

/// For each piece of work, the earlier one on the other queue that it must wait for, if any. The two queues
/// then give the result of running everything in order, with no wait that an earlier one implies.
std::vector<std::optional<size_t>> deriveWaits(llvm::ArrayRef<QueuedWork> work);

} // namespace allot::plan
