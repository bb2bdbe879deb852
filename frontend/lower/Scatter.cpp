#include "frontend/lower/Scatter.h"

#include "frontend/lower/Tensors.h"
#include "ir/graph/Ops.h"

#include <cmath>

namespace allot::frontend {
namespace {

struct Writes {
  Builder &b;
  Value table, indices;
  int64_t axis;
  /// The axes that the indices have in place of the table's `axis`.
  Ints picks;

  /// Integers are summed as F64.
  Value sumsOf(Value updates) const {
    ElementType working = isFloat(updates->type.element) ? updates->type.element : ElementType::F64;
    return b.create(ops::scatterAdd, {b.cast(updates, working), indices},
                    Attributes().setInteger("axis", axis), table->type.withElement(working));
  }

  Value lastOf(Value updates) const {
    Extent count = elementCount(llvm::ArrayRef(indices->type.shape).slice(axis, picks.size()));
    Shape listed = table->type.withDim(axis, count).shape;
    updates = b.reshape(updates, listed);
    if (!indices->is(ops::broadcast) || indices->attributes.ints("axes") != llvm::ArrayRef(picks))
      return b.scatter(table, b.reshape(indices, listed), updates, axis);
    // Each index names a whole slice, so the last write is found once for the slice.
    Value ofSlices = b.lastWrite(b.reshape(indices->inputs[0], {count}), 0, table->type.dim(axis).size);
    Value writer = b.broadcast(ofSlices, table->type.shape, {axis});
    return b.select(b.apply(ScalarOp::Less, writer, 0), table, b.gather(updates, writer, axis));
  }

  Value reductionOf(Value updates, ReduceKind kind, double neutral) const {
    Shape pairs = indices->type.shape;
    pairs.insert(pairs.begin() + axis, table->type.dim(axis));
    Value isHit = b.equal(b.broadcastOver(indices, pairs, {axis}), b.iota(pairs, axis));
    Value terms = b.broadcastOver(updates, pairs, {axis});
    return b.reduce(kind, b.select(isHit, terms, b.splatLike(terms, neutral)),
                    axisRange(axis + 1, axis + 1 + std::ssize(picks)));
  }
};

bool fitTable(const TensorType &table, const TensorType &indices, const TensorType &updates, int64_t axis) {
  int64_t after = table.rank() - axis - 1;
  llvm::ArrayRef<Dim> own = table.shape, given = indices.shape;
  return axis >= 0 && after >= 0 && indices.rank() >= table.rank() - 1 &&
         own.take_front(axis) == given.take_front(axis) && own.take_back(after) == given.take_back(after) &&
         updates == indices.withElement(table.element);
}

} // namespace

Value scatter(Builder &b, Value table, Value indices, Value updates, int64_t axis, ScatterReduction reduction,
              bool includesTable) {
  if (b.failed())
    return table;
  if (!fitTable(table->type, indices->type, updates->type, axis))
    return b.fail("cannot write " + updates->type.str() + " into " + table->type.str() + " at the indices " +
                      indices->type.str(),
                  "give one update, of the table's type, for each picked element");
  Writes writes{b, table, indices, axis,
                axisRange(axis, axis + 1 + indices->type.rank() - table->type.rank())};
  ElementType element = table->type.element;
  auto withTable = [&](ScalarOp op, Value x) { return includesTable ? b.apply(op, {table, x}) : x; };
  auto countOfWrites = [&] {
    return writes.sumsOf(b.splat(Scalar::fromReal(ElementType::F32, 1), indices->type.shape));
  };
  Value result = nullptr;
  switch (reduction) {
  case ScatterReduction::None:
    return writes.lastOf(updates);
  case ScatterReduction::Add:
    result = withTable(element == ElementType::Bool ? ScalarOp::Or : ScalarOp::Add,
                       b.cast(writes.sumsOf(updates), element));
    if (includesTable)
      return result;
    break;
  case ScatterReduction::Mul:
    result = withTable(ScalarOp::Mul, writes.reductionOf(updates, ReduceKind::Product, 1));
    break;
  case ScatterReduction::Max:
    result = withTable(ScalarOp::Max, writes.reductionOf(updates, ReduceKind::Max, -INFINITY));
    break;
  case ScatterReduction::Min:
    result = withTable(ScalarOp::Min, writes.reductionOf(updates, ReduceKind::Min, INFINITY));
    break;
  case ScatterReduction::Mean: {
    Value sums = writes.sumsOf(updates);
    ElementType working = sums->type.element;
    Value count = b.apply(ScalarOp::Max, b.apply(ScalarOp::Add, countOfWrites(), includesTable ? 1 : 0), 1);
    Value mean = b.div(includesTable ? b.add(b.cast(table, working), sums) : sums, b.cast(count, working));
    // PyTorch rounds a mean of integers down.
    result = b.cast(isFloat(element) ? mean : b.apply(ScalarOp::Floor, mean), element);
  }
  }
  return b.select(b.apply(ScalarOp::Equal, countOfWrites(), 0), table, result);
}

} // namespace allot::frontend
