#pragma once

#include "codegen/kernel/KernelAnalysis.h"

#include <llvm/ADT/SmallBitVector.h>

namespace allot::plan {

using Loops = llvm::SmallVector<int, 6>;
using LoopSet = llvm::SmallBitVector;

/// How one load or store moves through memory.
struct Stream {
  const Access *access = nullptr;
  /// The instruction, or -1 for a store.
  int load = -1;
  /// The loops that it depends on; among them, those that an affine check does, and a computed index.
  LoopSet loops, guarded, computed;
  /// The most elements that a step of each loop moves. It is a guess for the `computed` loops.
  llvm::SmallVector<double, 6> steps;
  /// What it moves in all, counted once for each point of `loops`.
  double elements = 1;
  double bytes = 0;

  bool isStore() const { return load < 0; }
  bool isRegularAlong(int loop) const { return !guarded[loop] && !computed[loop]; }
};

/// What is known about a kernel's values and accesses without running it. Counts are the highest that its
/// symbols allow. The kernel outlives it.
class AccessAnalysis {
public:
  explicit AccessAnalysis(const SymbolicKernel &kernel);
  explicit AccessAnalysis(SymbolicKernel &&kernel) = delete;

  int64_t extent(int loop) const { return kernel.extent(loop); }
  int64_t pointCount(llvm::ArrayRef<int> loops) const;
  /// The loops that an instruction depends on. A reduction depends on all parallel ones.
  const LoopSet &loopsOf(int id) const { return values[id].loops; }
  LoopSet loopsOf(const Access &access) const;
  LoopSet setOf(llvm::ArrayRef<int> loops) const;
  /// For an instruction that is not a float.
  ValueRange rangeOf(int id) const { return values[id].range; }

  /// Heaviest first, and stores before loads that are as heavy.
  std::vector<Stream> streamsOf(llvm::ArrayRef<Stage> stages) const;

  const SymbolicKernel &kernel;

private:
  struct Value {
    LoopSet loops;
    ValueRange range;
    /// About how much a step of each loop changes the value.
    llvm::SmallVector<double, 6> slopes;
  };

  double magnitudeOf(const Size &size) const;
  llvm::SmallVector<double, 6> slopesOf(const Access &access) const;
  Value describeApply(const Instruction &apply) const;

  std::vector<Value> values;
};

} // namespace allot::plan
