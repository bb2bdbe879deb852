#include "frontend/lower/Reductions.h"

#include <cmath>

namespace allot::frontend {

Value logSumExp(Builder &b, Value x, llvm::ArrayRef<int64_t> axes) {
  Value largest = b.stopGradient(b.reduce(ReduceKind::Max, x, axes));
  Value shift = b.mask(b.apply(ScalarOp::Less, b.apply(ScalarOp::Abs, {largest}), INFINITY), largest);
  Value terms = b.apply(ScalarOp::Exp, {b.sub(x, b.broadcastOver(shift, x->type.shape, axes))});
  return b.add(b.apply(ScalarOp::Log, {b.sum(terms, axes)}), shift);
}

Value shiftAlong(Builder &b, Value x, int64_t axis, int64_t distance) {
  if (b.failed())
    return x;
  Extent size = x->type.dim(axis).size;
  Value padded = b.pad(x, axis, std::max<int64_t>(distance, 0), *addExtents(size, std::abs(distance)));
  return b.slice(padded, axis, std::max<int64_t>(-distance, 0), size);
}

Value cumulative(Builder &b, ReduceKind kind, Value x, int64_t axis, bool isReversed) {
  // Up to here one kernel over all pairs costs less than a kernel for each doubling.
  constexpr int64_t longestForAllPairs = 128;
  if (b.failed() || x->type.dim(axis).isOne())
    return x;
  bool isSum = kind == ReduceKind::Sum;
  Extent size = x->type.dim(axis).size;
  if (size.hasBatch() || size.at(1) <= longestForAllPairs) {
    Shape pairs = x->type.shape;
    pairs.insert(pairs.begin() + axis, size);
    Value own = b.iota(pairs, axis), other = b.iota(pairs, axis + 1);
    Value counts = b.apply(ScalarOp::LessEqual, {isReversed ? own : other, isReversed ? other : own});
    Value terms = b.broadcastOver(x, pairs, {axis});
    return b.reduce(kind, b.select(counts, terms, b.splatLike(terms, isSum ? 0 : 1)), {axis + 1});
  }
  // Each round combines the tensor with itself, shifted twice as far as before.
  Value ones = b.splatLike(x, 1);
  for (int64_t distance = 1; distance < size.at(1); distance *= 2) {
    auto shifted = [&](Value value) { return shiftAlong(b, value, axis, isReversed ? -distance : distance); };
    Value earlier = shifted(x);
    x = isSum ? b.add(x, earlier) : b.mul(x, b.add(earlier, b.sub(ones, shifted(ones))));
  }
  return x;
}

} // namespace allot::frontend
