#pragma once

#include "ir/graph/Type.h"

namespace allot::frontend {

/// An element known at import: `scale` · B^`batchPower` · `lengths` / `denominator`. Only a float's power may
/// be negative. With `lengths` it is not, and `scale` is whole.
struct SymbolicScalar {
  Scalar scale;
  int batchPower = 0;
  const LengthPolynomial *lengths = nullptr;
  /// 1, but for a float with `lengths`.
  int64_t denominator = 1;

  static SymbolicScalar of(Extent extent, ElementType type) {
    return {Scalar::fromInteger(type, extent.scale), extent.batchPower, extent.lengths};
  }
  bool isStatic() const { return batchPower == 0 && !lengths; }
  /// For integers.
  Extent extent() const { return {scale.integer, batchPower, lengths}; }
};

/// As a kernel would compute it, or nothing if that is no `SymbolicScalar` or not the same one in every run.
std::optional<SymbolicScalar> evaluate(ScalarOp op, llvm::ArrayRef<SymbolicScalar> operands,
                                       ElementType result);

} // namespace allot::frontend
