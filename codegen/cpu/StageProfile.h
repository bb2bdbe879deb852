#pragma once

#include "codegen/cpu/LoopSet.h"
#include "codegen/kernel/AccessAnalysis.h"

namespace allot::cpu {

/// What scheduling needs to know about a stage. Work is counted in simple vector instructions.
struct StageProfile {
  /// The parallel loops and the stage's own, from the one that moves furthest through memory to the nearest.
  llvm::SmallVector<int, 6> loops;
  std::vector<plan::Stream> streams;
  /// The iterations at one parallel point, and at all of them.
  double terms = 1;
  double iterations = 1;
  /// The work of one iteration.
  int work = 0;
  /// The loops that each piece of the arithmetic depends on, and its work.
  std::vector<std::pair<LoopSet, int>> arithmetic;
  bool accumulates = false;

  double totalWork() const { return iterations * work; }
  /// The work of one iteration, less the arithmetic that depends on none of `varying`.
  int workAlong(LoopSet varying) const;
};

/// `kernel` is simplified, and outlives the profiles.
std::vector<StageProfile> profileStages(const plan::SymbolicKernel &kernel);

} // namespace allot::cpu
