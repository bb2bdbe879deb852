#pragma once

#include "codegen/lower/AssignStrides.h"

namespace allot {

/// The stored values that must have been computed before `value` is read, because it is a view of a barrier.
llvm::SmallVector<Value, 1> awaitedBy(Value value, const GraphStrides &strides);

} // namespace allot
