#include "frontend/lower/Tensors.h"

#include "ir/graph/Ops.h"

#include <llvm/ADT/Sequence.h>

namespace allot::frontend {

Ints axisRange(int64_t begin, int64_t end) {
  return llvm::to_vector<4>(llvm::seq(begin, std::max(begin, end)));
}

bool isFilledWith(Value x, double number) {
  std::optional<Scalar> splat = ops::splatValue(x);
  return splat && splat->toReal() == number;
}

Shape commonShape(Builder &b, llvm::ArrayRef<Shape> shapes) {
  Shape common;
  for (const Shape &shape : shapes) {
    if (shape.size() > common.size())
      common.insert(common.begin(), shape.size() - common.size(), Dim(1));
    for (auto [dim, merged] : llvm::zip(llvm::reverse(shape), llvm::reverse(common))) {
      if (merged.isOne())
        merged = dim;
      else if (!dim.isOne() && dim != merged)
        b.fail("cannot broadcast " + shapeText(shapes.front()) + " with " + shapeText(shape),
               "make each dimension equal in both, or 1 in one of them");
    }
  }
  return common;
}

Value reshapeInferring(Builder &b, Value x, llvm::ArrayRef<Dim> shape) {
  Shape result(shape);
  Extent count = x->type.elementCount();
  if (Dim *inferred = llvm::find(result, Dim(-1)); inferred != result.end()) {
    *inferred = 1;
    if (Extent rest = elementCount(result); rest.divides(count))
      *inferred = count / rest;
  }
  if (elementCount(result) != count ||
      llvm::any_of(result, [](const Dim &dim) { return dim.size.scale < 0; }))
    return b.fail("cannot reshape " + x->type.str() + " to " + shapeText(shape),
                  "make the shape hold as many elements as the input");
  return b.reshape(x, result);
}

Value unsqueeze(Builder &b, Value x, llvm::ArrayRef<int64_t> axes) {
  if (b.failed())
    return x;
  Shape shape = x->type.shape;
  for (int64_t axis : axes)
    shape.insert(shape.begin() + axis, Dim(1));
  return b.reshape(x, shape);
}

Value selectIndex(Builder &b, Value x, int64_t axis, Extent position) {
  if (b.failed())
    return x;
  Shape shape = x->type.shape;
  shape.erase(shape.begin() + axis);
  return b.reshape(b.slice(x, axis, position, 1), shape);
}

Value padWith(Builder &b, Value x, int64_t axis, Extent before, Extent after, Value fill) {
  if (b.failed() || (before == 0 && after == 0))
    return x;
  if (x->type.dim(axis).size.hasBatch() || before.hasBatch() || after.hasBatch())
    return b.fail("cannot pad the batch", "pad only the other dimensions");
  // What is left of `count` is added, and the result is removed.
  auto takeRemoved = [](Extent &count) {
    return isAlwaysAtMost(0, count) ? 0 : std::exchange(count, 0) * -1;
  };
  Extent skipped = takeRemoved(before), dropped = takeRemoved(after);
  if (!isAlwaysAtMost(0, skipped) || !isAlwaysAtMost(0, dropped))
    return b.fail("a pad adds elements at some lengths, and removes them at others",
                  "narrow the range of --dim");
  Extent kept = *subtractExtents(x->type.dim(axis).size, *addExtents(skipped, dropped));
  if (!isAlwaysAtMost(0, kept))
    return b.fail("the negative pads remove more than " + x->type.str() + " has", "make them smaller");
  x = b.slice(x, axis, skipped, kept);
  Extent size = *addExtents(kept, *addExtents(before, after));
  Value padded = b.pad(x, axis, before, size);
  if (!b.failed() && isFilledWith(fill, 0))
    return padded;
  Value inside = b.pad(b.splat(Scalar::fromInteger(ElementType::Bool, 1), {Dim(kept)}), 0, before, size);
  return b.select(b.broadcast(inside, padded->type.shape, {axis}), padded, fill);
}

Value take(Builder &b, Value x, Value indices, int64_t axis) {
  if (b.failed())
    return x;
  Shape shape = x->type.shape;
  shape.insert(shape.erase(shape.begin() + axis), indices->type.shape.begin(), indices->type.shape.end());
  return b.gather(x, b.broadcast(indices, shape, axisRange(axis, axis + indices->type.rank())), axis);
}

Value integerVector(Builder &b, llvm::ArrayRef<int64_t> values) {
  return b.constant({ElementType::I64, {Dim(static_cast<int64_t>(values.size()))}},
                    Blob::copyOf(values.vec()));
}

} // namespace allot::frontend
