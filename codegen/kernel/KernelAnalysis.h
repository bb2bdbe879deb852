#pragma once

#include "ir/plan/Kernel.h"

#include <llvm/ADT/BitVector.h>

// Questions about bound kernels that simplification and the emitters share.
namespace allot::plan {

/// Both ends are included.
struct ValueRange {
  int64_t lowest = INT64_MIN;
  int64_t highest = INT64_MAX;
};

/// The values that `affine` takes: any, if it may wrap around.
ValueRange rangeOf(const Affine &affine, const Kernel &kernel);

/// `sum` + `scale` · `term`, wrapping around as I64 arithmetic does.
Affine addScaled(Affine sum, const Affine &term, int64_t scale);

/// The instructions whose values `instruction` reads: its arguments and its checked indices.
llvm::SmallVector<int, 4> inputsOf(const Instruction &instruction);

/// The instructions that each iteration of `stage` evaluates, and the earlier reductions that they read.
llvm::BitVector neededBy(const Stage &stage, const Kernel &kernel);

/// Whether `stage` has an `ArgMax` or `ArgMin`, whose result depends on the order of its loops.
bool countsPositions(const Stage &stage, const Kernel &kernel);

} // namespace allot::plan
