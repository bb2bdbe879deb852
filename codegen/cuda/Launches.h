#pragma once

#include "codegen/cuda/Pass.h"

namespace allot::cuda {

/// Passes with equal blocks, which touch no element that another of them writes. Each gets a range of the
/// grid.
using Launch = std::vector<Pass>;

struct LaunchList {
  std::vector<Launch> launches;
  /// Where each operand past the kernel's own starts in scratch.
  std::vector<int64_t> scratchOffsetsBytes;
  int64_t scratchBytes = 0;
};

/// Cuts a simplified kernel where blocks would have to wait for each other, or where its stages want
/// different grids. Reductions cross the cuts in scratch.
LaunchList planLaunches(Kernel kernel, int multiprocessorCount);

} // namespace allot::cuda
