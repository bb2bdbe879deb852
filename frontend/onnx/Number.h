#pragma once

#include "ir/graph/Type.h"

namespace allot::frontend {

/// An element known at import: `scale` · B^`batchPower`. Only a float's power may be negative.
struct Number {
  Scalar scale;
  int batchPower = 0;

  static Number of(Extent extent, ElementType type) {
    return {Scalar::fromInteger(type, extent.scale), extent.batchPower};
  }
  bool isStatic() const { return batchPower == 0; }
  /// For integers.
  Extent extent() const { return {scale.integer, batchPower}; }
};

/// As a kernel would compute it, or nothing if that is no `Number` or not the same one at every batch.
std::optional<Number> evaluate(ScalarOp op, llvm::ArrayRef<Number> operands, ElementType result);

} // namespace allot::frontend
