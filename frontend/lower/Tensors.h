#pragma once

#include "ir/graph/Builder.h"

// Shape and indexing helpers over the builder. Like its calls, they do nothing once it has failed.
namespace allot::frontend {

/// `begin` to `end` - 1.
Ints axisRange(int64_t begin, int64_t end);

/// Whether `x` is a constant whose every element is `number`.
bool isFilledWith(Value x, double number);

/// The shape that all of `shapes` broadcast to, as in NumPy.
Shape commonShape(Builder &b, llvm::ArrayRef<Shape> shapes);

/// A reshape in which one size may be -1, for whatever is left.
Value reshapeInferring(Builder &b, Value x, llvm::ArrayRef<Dim> shape);

/// Restores, as dimensions of 1, the ascending `axes` of the result.
Value unsqueeze(Builder &b, Value x, llvm::ArrayRef<int64_t> axes);

/// x[..., position, ...], without that axis.
Value selectIndex(Builder &b, Value x, int64_t axis, Extent position);

/// Adds `before` and `after` copies of the scalar `fill` along `axis`. A negative count removes elements.
Value padWith(Builder &b, Value x, int64_t axis, Extent before, Extent after, Value fill);

/// NumPy's `take`: the result has the dimensions of the I64 `indices` in place of `axis`.
Value take(Builder &b, Value x, Value indices, int64_t axis);

/// A constant I64 vector.
Value integerVector(Builder &b, llvm::ArrayRef<int64_t> values);

} // namespace allot::frontend
