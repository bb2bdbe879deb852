#pragma once

#include "frontend/onnx/SymbolicScalar.h"

namespace allot::frontend {

/// `evaluate`, where an operand depends on a length. A unary op has its operand as both `a` and `b`.
std::optional<SymbolicScalar> evaluateOnLengths(ScalarOp op, const SymbolicScalar &a, const SymbolicScalar &b,
                                                ElementType result);

} // namespace allot::frontend
