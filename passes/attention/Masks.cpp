#include "passes/attention/Masks.h"

#include "ir/graph/Ops.h"
#include "ir/support/ScalarEvaluation.h"

namespace allot {
namespace {

using enum Aligned::Axis::Role;

/// Real masks are a few ops deep. These bound the work on any other expression, which is then taken as it is.
constexpr int mostMaskOps = 256, deepestCompaction = 6;
constexpr int queryAxis = 2, keyAxis = 3;

std::optional<TwoValued> negated(TwoValued form) {
  if (form.conditions.size() != 1)
    return std::nullopt;
  form.conditions[0].isNegated = !form.conditions[0].isNegated;
  std::swap(form.inside, form.outside);
  return form;
}

std::optional<TwoValued> formOfDiagonals(Diagonals diagonals, const Aligned &tensor) {
  if (diagonals.breaks.empty())
    return TwoValued{{}, diagonals.values[0], diagonals.values[0]};
  if (tensor.plays(diagonals.rowAxis, Column))
    diagonals = diagonals.flipped();
  bool isBand = diagonals.breaks.size() == 2 && areIdentical(diagonals.values[0], diagonals.values[2]);
  if (!tensor.plays(diagonals.rowAxis, Row) || !tensor.plays(diagonals.columnAxis, Column) ||
      (diagonals.breaks.size() > 1 && !isBand))
    return std::nullopt;
  TwoValued form{{}, diagonals.values[1], diagonals.values[0]};
  for (int64_t start : diagonals.breaks) {
    std::optional<Extent> end = addExtents(diagonals.origin, start);
    if (!end)
      return std::nullopt;
    form.conditions.push_back({.end = *end, .isNegated = form.conditions.empty()});
  }
  return form;
}

/// Tries each operand inside and outside. The result is two-valued if one such combination stands out.
std::optional<TwoValued> combine(ScalarOp op, ElementType type, llvm::ArrayRef<TwoValued> operands) {
  unsigned varying = 0;
  for (auto [position, operand] : llvm::enumerate(operands))
    varying |= operand.conditions.empty() ? 0 : 1U << position;
  llvm::SmallVector<std::pair<unsigned, Scalar>, 8> table;
  for (unsigned outside = 0; outside <= varying; ++outside) {
    if ((outside & ~varying) != 0)
      continue;
    llvm::SmallVector<Scalar, 3> arguments;
    for (auto [position, operand] : llvm::enumerate(operands))
      arguments.push_back((outside >> position & 1) != 0 ? operand.outside : operand.inside);
    table.emplace_back(outside, evaluateScalarOp(op, type, arguments));
  }
  for (const auto &[outside, value] : table) {
    const Scalar &other = (outside == 0 ? table.back() : table.front()).second;
    auto isOddOneOut = [&](const auto &entry) {
      return entry.first == outside || areIdentical(entry.second, other);
    };
    if (!llvm::all_of(table, isOddOneOut))
      continue;
    TwoValued result{{}, value, other};
    for (size_t position = 0; position < operands.size() && !areIdentical(value, other); ++position) {
      std::optional<TwoValued> part =
          (outside >> position & 1) != 0 ? negated(operands[position]) : operands[position];
      if (!part)
        return std::nullopt;
      result.conditions.append(part->conditions);
    }
    return result;
  }
  return std::nullopt;
}

class FormFinder {
public:
  explicit FormFinder(const PositionAnalysis &positions) : positions(positions) {}

  std::optional<TwoValued> formOf(const Aligned &viewed) {
    Aligned tensor = viewed.underViews();
    if (const std::optional<Diagonals> &diagonals = positions.diagonalsOf(tensor.value))
      if (std::optional<TwoValued> form = formOfDiagonals(*diagonals, tensor))
        return form;
    bool isBool = tensor.value->type.element == ElementType::Bool;
    std::optional<TwoValued> form;
    if (!isBool || (tensor.has(Row) && tensor.has(Column)))
      form = formOfOperation(tensor);
    if (form || !isBool)
      return form;
    return TwoValued{
        {{tensor}}, Scalar::fromInteger(ElementType::Bool, 1), Scalar::fromInteger(ElementType::Bool, 0)};
  }

private:
  std::optional<TwoValued> formOfOperation(const Aligned &tensor) {
    std::optional<ScalarOp> op = scalarOpOf(*tensor.value);
    if (!op || ++visitedCount > mostMaskOps)
      return std::nullopt;
    llvm::SmallVector<TwoValued, 3> operands;
    for (Value input : tensor.value->inputs) {
      std::optional<TwoValued> operand = formOf(tensor.with(input));
      if (!operand)
        return std::nullopt;
      operands.push_back(std::move(*operand));
    }
    return combine(*op, tensor.value->type.element, operands);
  }

  const PositionAnalysis &positions;
  int visitedCount = 0;
};

bool varies(Value compact, int axis) { return !compact->type.dim(axis).isOne(); }

} // namespace

std::optional<TwoValued> TwoValued::around(double value) const {
  if (inside.toReal() == value)
    return *this;
  return outside.toReal() == value ? negated(*this) : std::nullopt;
}

std::optional<TwoValued> twoValuedForm(const Aligned &tensor, const PositionAnalysis &positions) {
  return FormFinder(positions).formOf(tensor);
}

Value MaskBuilder::compact(const Aligned &viewed, int depth) {
  Aligned tensor = viewed.underViews();
  const Node &node = *tensor.value;
  if (std::optional<Scalar> splat = ops::splatValue(&node))
    return b.splat(*splat, Shape(4, 1));
  if (node.is(ops::iota)) {
    int64_t axis = node.attributes.integer("axis");
    Value line = b.iota(node.type.dim(axis), 0);
    return keepCompact(b, {line, {tensor.axes[axis]}}, line, scores);
  }
  Value whole = keepCompact(b, tensor, copies[node.id], scores);
  bool isLarge = tensor.has(Row) && tensor.has(Column);
  Value rebuilt = isLarge && depth < deepestCompaction ? compactOperation(tensor, depth + 1) : nullptr;
  return rebuilt && !b.failed() && rebuilt->type != whole->type ? rebuilt : whole;
}

/// The same op on compact operands, for a program that broadcast them first.
Value MaskBuilder::compactOperation(const Aligned &tensor, int depth) {
  const Node &node = *tensor.value;
  if (node.is(ops::gather) && node.inputType(0).rank() == 1)
    return b.gather(copies[node.inputs[0]->id], compact(tensor.with(node.inputs[1]), depth), 0);
  std::optional<ScalarOp> op = scalarOpOf(node);
  if (!op)
    return nullptr;
  llvm::SmallVector<Value, 3> operands;
  for (Value input : node.inputs)
    operands.push_back(compact(tensor.with(input), depth));
  return op == ScalarOp::Cast ? b.cast(operands[0], node.type.element) : b.apply(*op, operands);
}

bool MaskBuilder::addToBand(ops::Attention &attention, const Condition &condition) const {
  if (condition.tensor)
    return false;
  bool fromEnd = !condition.end.isStatic();
  std::optional<Extent> surplus = subtractExtents(scores.columns, scores.rows);
  std::optional<int64_t> end =
      fromEnd && !surplus ? std::nullopt : fixedDifference(condition.end, fromEnd ? *surplus : 0);
  if (!end || ((attention.minOffset || attention.maxOffset) && attention.fromEnd != fromEnd))
    return false;
  attention.fromEnd = fromEnd;
  if (condition.isNegated)
    attention.minOffset = std::max(*end, attention.minOffset.value_or(*end));
  else
    attention.maxOffset = std::min(*end - 1, attention.maxOffset.value_or(*end));
  return true;
}

bool MaskBuilder::addLabels(ops::Attention &attention, const Condition &condition) {
  if (!condition.tensor || condition.isNegated || attention.queryLabels)
    return false;
  const Node &node = *condition.tensor->value;
  if (!node.is(ops::elementwise(ScalarOp::Equal)) || isFloat(node.inputType(0).element))
    return false;
  Value ofQueries = compact(condition.tensor->with(node.inputs[0]));
  Value ofKeys = compact(condition.tensor->with(node.inputs[1]));
  if (!b.failed() && varies(ofQueries, keyAxis))
    std::swap(ofQueries, ofKeys);
  if (b.failed() || !varies(ofQueries, queryAxis) || varies(ofQueries, keyAxis) ||
      varies(ofKeys, queryAxis) || !varies(ofKeys, keyAxis))
    return false;
  attention.queryLabels = b.cast(ofQueries, ElementType::I64);
  attention.keyLabels = b.cast(ofKeys, ElementType::I64);
  return true;
}

Value MaskBuilder::tensorOf(const Condition &condition) {
  Value holds = nullptr;
  if (condition.tensor) {
    holds = compact(*condition.tensor);
  } else {
    Shape matrix{1, 1, scores.rows, scores.columns};
    Value limit = b.size(condition.end, ElementType::I64);
    limit = b.add(b.iota(matrix, queryAxis), limit);
    holds = b.less(b.iota(matrix, keyAxis), limit);
  }
  return condition.isNegated ? b.apply(ScalarOp::Not, holds) : holds;
}

void MaskBuilder::restrict(ops::Attention &attention, llvm::ArrayRef<Condition> conditions) {
  auto both = [&](Value earlier, Value next) {
    return earlier ? b.apply(ScalarOp::And, {earlier, next}) : next;
  };
  Value ofQueries = nullptr;
  for (const Condition &condition : conditions) {
    if (addToBand(attention, condition) || addLabels(attention, condition))
      continue;
    Value holds = tensorOf(condition);
    if (b.failed())
      return;
    Value &joined = varies(holds, keyAxis) ? attention.mask : ofQueries;
    joined = both(joined, holds);
  }
  if (ofQueries && attention.mask && !attention.queryLabels && !varies(attention.mask, queryAxis)) {
    // Joined with the keys' padding, that of the queries would fill a matrix.
    attention.queryLabels = b.cast(ofQueries, ElementType::I64);
    attention.keyLabels = b.splat(Scalar::fromInteger(ElementType::I64, 1), Shape(4, 1));
  } else if (ofQueries) {
    attention.mask = both(attention.mask, ofQueries);
  }
}

} // namespace allot
