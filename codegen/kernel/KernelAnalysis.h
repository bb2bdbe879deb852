#pragma once

#include "codegen/kernel/SymbolicKernel.h"

#include <llvm/ADT/BitVector.h>
#include <llvm/ADT/STLFunctionalExtras.h>

// Questions about kernels that simplification and the emitters share.
namespace allot::plan {

/// The values that `affine` takes: any, if it may wrap around.
ValueRange rangeOf(const Affine &affine, const SymbolicKernel &kernel);

/// The values of `a` - `b`, which may be far fewer than their own ranges allow. Any, if either is huge.
ValueRange rangeOfDifference(const Affine &a, const Affine &b, const SymbolicKernel &kernel);

/// `sum` + `scale` · `term`. Constants wrap around as I64 arithmetic does; other sizes must not overflow.
Affine addScaled(Affine sum, const Affine &term, const Size &scale);

/// Visits the access of each index, load and store.
void forEachAccess(Kernel &kernel, llvm::function_ref<void(Access &)> visit);

/// The instructions whose values `instruction` reads: its arguments and its checked indices.
llvm::SmallVector<int, 4> inputsOf(const Instruction &instruction);

/// The instructions that each iteration of `stage` evaluates, and the earlier reductions that they read.
llvm::BitVector neededBy(const Stage &stage, const Kernel &kernel);

/// Whether `stage` has an `ArgMax` or `ArgMin`, whose result depends on the order of its loops.
bool countsPositions(const Stage &stage, const Kernel &kernel);

} // namespace allot::plan
