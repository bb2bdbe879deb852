#include "ir/graph/RowIndex.h"

#include "ir/graph/Ops.h"

namespace allot {
namespace {

/// An integer that is `stride` times the row's number, plus something from 0 to `most`.
struct RowIndex {
  Extent stride = 0, most = 0;
};

Value beforeConversion(Value value) {
  while (value->is(ops::convert))
    value = value->inputs[0];
  return value;
}

Value beforeMoves(Value value) {
  while (value->is(ops::convert) || value->is(ops::reshape) || value->is(ops::broadcast) ||
         value->is(ops::transpose))
    value = value->inputs[0];
  return value;
}

/// The one value of all its elements, unless that depends on the data or the batch.
std::optional<Extent> exactValueOf(Value value) {
  value = beforeMoves(value);
  if (value->is(ops::size) && !value->attributes.extent("of").hasBatch())
    return value->attributes.extent("of");
  std::optional<Scalar> splat = ops::splatValue(value);
  return splat && splat->integer >= 0 ? std::optional<Extent>(splat->integer) : std::nullopt;
}

std::optional<RowIndex> below(Extent length) {
  std::optional<Extent> most = subtractExtents(length, 1);
  return most ? std::optional(RowIndex{0, *most}) : std::nullopt;
}

/// The operand of a `concat` that a slice takes out again, or else the slice's own.
Value sourceOfSlice(const Node &slice) {
  Value whole = beforeConversion(slice.inputs[0]);
  int64_t axis = slice.attributes.integer("axis");
  if (!whole->is(ops::concat) || whole->attributes.integer("axis") != axis ||
      slice.attributes.integer("step") != 1)
    return whole;
  Extent start = 0;
  for (Value part : whole->inputs) {
    Extent length = part->type.dim(axis).size;
    if (start == slice.attributes.extent("start") && length == slice.type.dim(axis).size)
      return part;
    start = addExtents(start, length).value_or(-1);
  }
  return whole;
}

class Prover {
public:
  std::optional<RowIndex> of(Value value) {
    if (--visitsLeft < 0 || value->type.element != ElementType::I64)
      return std::nullopt;
    value = beforeMoves(value);
    if (std::optional<Extent> exact = exactValueOf(value))
      return RowIndex{0, *exact};
    if (value->is(ops::constant))
      return ofTable(value->attributes.literal("value"));
    if (value->is(ops::iota)) {
      Extent length = value->type.dim(value->attributes.integer("axis")).size;
      if (length == Extent::batch())
        return RowIndex{1, 0};
      return length.hasBatch() ? std::nullopt : below(length);
    }
    if (value->is(ops::slice))
      return of(sourceOfSlice(*value));
    if (isElementwise(value, ScalarOp::Add))
      return ofSum(value->inputs[0], value->inputs[1]);
    if (isElementwise(value, ScalarOp::Mul))
      return ofProduct(value->inputs[0], value->inputs[1]);
    return isElementwise(value, ScalarOp::Select) ? ofWrapped(*value) : std::nullopt;
  }

private:
  /// Placement computes cheap values again for each user.
  bool isSameValue(Value a, Value b) {
    a = beforeConversion(a);
    b = beforeConversion(b);
    return a == b ||
           (--visitsLeft >= 0 && a->op == b->op && a->attributes == b->attributes &&
            a->type.whole() == b->type.whole() &&
            std::ranges::equal(a->inputs, b->inputs, [&](Value x, Value y) { return isSameValue(x, y); }));
  }

  static std::optional<RowIndex> ofTable(const Literal &table) {
    int64_t most = 0;
    for (int64_t position = 0; position < table.count(); ++position) {
      if (table.at(position).integer < 0)
        return std::nullopt;
      most = std::max(most, table.at(position).integer);
    }
    return RowIndex{0, most};
  }

  std::optional<RowIndex> ofSum(Value left, Value right) {
    std::optional<RowIndex> a = of(left), b = of(right);
    if (!a || !b)
      return std::nullopt;
    std::optional<Extent> stride = addExtents(a->stride, b->stride), most = addExtents(a->most, b->most);
    return stride && most ? std::optional(RowIndex{*stride, *most}) : std::nullopt;
  }

  std::optional<RowIndex> ofProduct(Value left, Value right) {
    if (exactValueOf(left))
      std::swap(left, right);
    std::optional<RowIndex> index = of(left);
    std::optional<Extent> factor = exactValueOf(right);
    return index && factor ? std::optional(RowIndex{index->stride * *factor, index->most * *factor})
                           : std::nullopt;
  }

  /// `i < 0 ? i + n : i` is how the front ends write an index into an axis of n, whose range they also check.
  std::optional<RowIndex> ofWrapped(const Node &select) {
    Value test = beforeConversion(select.inputs[0]), wrapped = beforeConversion(select.inputs[1]),
          index = select.inputs[2];
    if (!isElementwise(test, ScalarOp::Less) || !isSameValue(test->inputs[0], index) ||
        exactValueOf(test->inputs[1]) != Extent(0) || !isElementwise(wrapped, ScalarOp::Add) ||
        !isSameValue(wrapped->inputs[0], index))
      return std::nullopt;
    if (std::optional<RowIndex> known = of(index))
      return known;
    std::optional<Extent> length = exactValueOf(wrapped->inputs[1]);
    return length ? below(*length) : std::nullopt;
  }

  /// Real index arithmetic is a few nodes deep, and a value may be reached in many ways.
  int visitsLeft = 300;
};

} // namespace

bool indexesOwnRow(Value indices, Extent rowLength) {
  std::optional<RowIndex> index = Prover().of(indices), inRow = below(rowLength);
  return index && inRow && index->stride == rowLength && isAlwaysAtMost(index->most, inRow->most);
}

} // namespace allot
