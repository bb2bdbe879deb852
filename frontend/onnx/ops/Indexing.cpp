#include "frontend/lower/Tensors.h"
#include "frontend/onnx/OnnxNode.h"

namespace allot::frontend {
namespace {

/// I64 indices from 0 to `size` - 1, of which ONNX counts negative ones from the end. Those known now are
/// checked now, and the others as the model runs.
Value checkedIndices(OnnxNode &node, Builder &b, Value indices, Extent size) {
  if (b.failed())
    return indices;
  if (isFloat(indices->type.element) || indices->type.element == ElementType::Bool)
    return b.fail("the indices are " + indices->type.str(), "give them as integers");
  indices = b.cast(indices, ElementType::I64);
  Value length = b.size(size, ElementType::I64);
  Value wrapped = b.select(b.apply(ScalarOp::Less, indices, 0), b.add(indices, length), indices);
  if (!size.isStatic()) {
    Value inside = b.apply(ScalarOp::And, {b.apply(ScalarOp::LessEqual, {b.splatLike(wrapped, 0), wrapped}),
                                           b.less(wrapped, length)});
    b.checkRange(b.select(inside, b.splatLike(indices, 0), indices),
                 {.subject = "index", .remedy = "keep indices into the batch below the number of rows"});
    return wrapped;
  }

  std::string remedy =
      "keep indices from " + std::to_string(-size.scale) + " to " + std::to_string(size.scale - 1);
  const std::vector<Number> *known = node.known(indices);
  if (!known || !llvm::all_of(*known, std::mem_fn(&Number::isStatic))) {
    b.checkRange(indices, {.min = -size.scale, .max = size.scale - 1, .subject = "index", .remedy = remedy});
    return wrapped;
  }
  for (const Number &index : *known)
    if (index.scale.integer < -size.scale || index.scale.integer >= size.scale)
      return b.fail("index " + llvm::Twine(index.scale.integer) + " is out of range", remedy);
  return wrapped;
}

/// Cuts every axis but `except` down to the size that it has in `indices`.
Value cropTo(Builder &b, Value x, Value indices, int64_t except) {
  for (int64_t axis : axesOf(indices->type.rank(), {except}))
    x = b.slice(x, axis, 0, indices->type.dim(axis).size);
  return x;
}

llvm::Expected<Value> lowerGather(OnnxNode &node, Builder &b) {
  Value x = node.input(0), given = node.input(1);
  ALLOT_ASSIGN(int64_t axis, node.axisAttribute(0));
  Extent size = x->type.dim(axis).size;
  Value indices = checkedIndices(node, b, given, size);
  if (const std::vector<Number> *known = node.known(indices);
      known && given->type.rank() == 0 && size.isStatic() && known->front().isStatic())
    return pick(b, x, axis, known->front().extent());
  return take(b, x, indices, axis);
}

llvm::Expected<Value> lowerGatherElements(OnnxNode &node, Builder &b) {
  Value x = node.input(0), indices = node.input(1);
  ALLOT_ASSIGN(int64_t axis, node.axisAttribute(0));
  if (indices->type.rank() != x->type.rank())
    return node.fail("the indices are " + indices->type.str() + ", but the data is " + x->type.str(),
                     "give both the same rank");
  Value cropped = cropTo(b, x, indices, axis);
  return b.gather(cropped, checkedIndices(node, b, indices, x->type.dim(axis).size), axis);
}

/// Merges the indexed axes into one, and each tuple of indices into one index.
llvm::Expected<Value> lowerGatherND(OnnxNode &node, Builder &b) {
  Value x = node.input(0), tuples = node.input(1);
  int64_t first = node.integer("batch_dims"), last = tuples->type.rank() - 1;
  Extent width = last < 0 ? 0 : tuples->type.dim(last).size;
  if (first < 0 || first > last || !width.isStatic() || width.scale < 1 ||
      first + width.scale > x->type.rank())
    return node.fail("cannot index " + x->type.str() + " by " + tuples->type.str(),
                     "make the last dimension of the indices, plus batch_dims, at most the data's rank");
  llvm::ArrayRef<Dim> shape = x->type.shape, indexed = shape.slice(first, width.scale),
                      after = shape.drop_front(first + width.scale);
  Value flat = nullptr;
  for (auto [position, dim] : llvm::enumerate(indexed)) {
    Value index = checkedIndices(node, b, pick(b, tuples, last, static_cast<int64_t>(position)), dim.size);
    flat = flat ? b.add(b.mul(flat, b.size(dim.size, ElementType::I64)), index) : index;
  }
  Shape merged(shape.take_front(first)), result(llvm::ArrayRef(tuples->type.shape).drop_back());
  merged.emplace_back(elementCount(indexed));
  merged.append(after.begin(), after.end());
  result.append(after.begin(), after.end());
  Value spread = b.broadcast(flat, result, axisRange(0, last));
  return b.gather(b.reshape(x, merged), spread, first);
}

llvm::Expected<Value> lowerTrilu(OnnxNode &node, Builder &b) {
  Value x = node.input(0);
  int rank = x->type.rank();
  if (rank < 2)
    return node.fail("cannot take a triangle of " + x->type.str(), "give it at least two dimensions");
  Value diagonal = b.iota(x->type.shape, rank - 2), column = b.iota(x->type.shape, rank - 1);
  if (node.input(1))
    diagonal = b.add(diagonal, b.reshape(node.input(1), {}));
  return b.mask(node.flag("upper", true) ? b.apply(ScalarOp::LessEqual, {diagonal, column})
                                         : b.apply(ScalarOp::LessEqual, {column, diagonal}),
                x);
}

} // namespace

void addIndexingOperators(OperatorTable &table) {
  table["Gather"] = {lowerGather};
  table["GatherElements"] = {lowerGatherElements};
  table["GatherND"] = {lowerGatherND};
  table["Trilu"] = {lowerTrilu};
}

} // namespace allot::frontend
