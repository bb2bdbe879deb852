#pragma once

#include "ir/support/DeviceGroup.h"

#include <llvm/ADT/STLFunctionalExtras.h>

#include <vector>

namespace allot::cpu {

/// The OpenMP threads of one device, which oneDNN and generated kernels share.
class Team {
public:
  /// Makes the calling thread the team's leader, and pins the team. `OMP_NUM_THREADS` may make it smaller.
  explicit Team(llvm::ArrayRef<int> cores);

  int size() const { return threadCount; }
  /// How many threads are worth waking for `work`, if each should get at least `grain` of it.
  int threadsFor(int64_t work, int64_t grain) const;
  /// Calls `job` with each number below `jobCount`, and returns when all are done. Only the leader calls it.
  /// Within one of several jobs, oneDNN uses a single thread.
  void run(int jobCount, llvm::function_ref<void(int job)> job) const;

private:
  int threadCount;
};

/// One of `jobCount` nearly equal ranges of `count` items. It starts at a multiple of `multiple`.
ShardBounds shareOf(int64_t count, int job, int jobCount, int64_t multiple = 1);

} // namespace allot::cpu
