#pragma once

#include "ir/graph/Builder.h"

namespace allot::frontend {

/// log(sum(exp(x))), with no overflow on the way.
Value logSumExp(Builder &b, Value x, llvm::ArrayRef<int64_t> axes);

/// Each element's sum or product with those before it along `axis`, or with those after it if `isReversed`.
Value cumulative(Builder &b, ReduceKind kind, Value x, int64_t axis, bool isReversed = false);

/// Moves the elements `distance` places along `axis`, towards its start if that is negative. Zeros come in.
Value shiftAlong(Builder &b, Value x, int64_t axis, int64_t distance);

} // namespace allot::frontend
