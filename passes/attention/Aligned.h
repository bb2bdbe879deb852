#pragma once

#include "ir/graph/Builder.h"

namespace allot {

/// A value seen as a stack of matrices, such as attention's scores, with the part that each of its axes plays
/// there. It is broadcast along whatever its axes leave out. Programs put batch and heads on any number of
/// axes, so the stack has one flat index.
struct Aligned {
  struct Axis {
    enum Role : uint8_t { Stack, Row, Column };
    /// It means nothing for an axis of extent 1.
    Role role = Stack;
    /// For `Stack`: how many matrices one step along the axis skips.
    Extent stride;
  };

  Value value = nullptr;
  llvm::SmallVector<Axis, 5> axes;

  /// For a row-major stack, whose last two axes are the rows and the columns.
  static Aligned ofMatrices(Value value);

  /// Another value whose axes play the same parts, as an elementwise operand's do.
  Aligned with(Value other) const { return {other, axes}; }
  Aligned transposed() const;
  bool plays(int64_t axis, Axis::Role role) const {
    return !value->type.dim(axis).isOne() && axes[axis].role == role;
  }
  bool has(Axis::Role role) const;
  /// The operand of a broadcast, a transpose, or a reshape that keeps the rows and the columns whole.
  std::optional<Aligned> throughView() const;
  Aligned underViews() const;
  /// How many neighbouring matrices share each of its own. `count` is the size of the stack.
  Extent repeats(Extent count) const;
};

/// The stack as two axes.
struct StackShape {
  Extent batch, heads, rows, columns;
};

/// `copy`, which stands for `aligned.value`, as [batch, heads / repeats, rows, columns]. Each run of
/// `repeats` heads must share one matrix.
Value spreadOut(Builder &b, const Aligned &aligned, Value copy, const StackShape &shape, Extent repeats = 1);
/// The same with 1 for each of the four axes along which it is broadcast.
Value keepCompact(Builder &b, const Aligned &aligned, Value copy, const StackShape &shape);

} // namespace allot
