#pragma once

#include "ir/support/Scalar.h"

#include <llvm/ADT/ArrayRef.h>

namespace allot {

/// `op` on constants that it accepts. `resultType` is the type of the result, which `Cast` converts to.
Scalar evaluateScalarOp(ScalarOp op, ElementType resultType, llvm::ArrayRef<Scalar> arguments);

} // namespace allot
