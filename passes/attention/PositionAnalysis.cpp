#include "passes/attention/PositionAnalysis.h"

#include "ir/graph/Builder.h"
#include "ir/graph/Ops.h"
#include "ir/graph/ReshapeGroups.h"
#include "ir/support/ScalarEvaluation.h"

#include <cmath>

namespace allot {
namespace {

using enum ScalarOp;

/// Enough for a band with a value of its own on each edge.
constexpr size_t mostBreaks = 4;
/// Products of two such numbers cannot overflow.
constexpr int64_t largestNumber = INT32_MAX;

Diagonals uniform(const Scalar &value) { return {.values = {value}}; }

std::optional<int64_t> wholeNumberOf(const Scalar &value) {
  double real = value.toReal();
  if (!(std::abs(real) <= largestNumber) || real != std::trunc(real))
    return std::nullopt;
  return static_cast<int64_t>(real);
}

/// Starts a piece at `start`, unless the value is that of the piece before.
void appendPiece(Diagonals &diagonals, int64_t start, const Scalar &value) {
  if (!diagonals.values.empty() && areIdentical(diagonals.values.back(), value))
    return;
  if (!diagonals.values.empty())
    diagonals.breaks.push_back(start);
  diagonals.values.push_back(value);
}

/// `a` + `factor` · `b`.
std::optional<Affine> addScaled(Affine a, int64_t factor, const Affine &b) {
  std::optional<Extent> constant = addExtents(a.constant, b.constant * factor);
  if (!constant)
    return std::nullopt;
  a.constant = *constant;
  for (auto [sum, term] : llvm::zip_equal(a.coefficients, b.coefficients))
    sum += factor * term;
  return a;
}

/// The least and the greatest element, with lengths at their bounds.
std::pair<double, double> rangeOf(const Affine &affine, const TensorType &type) {
  auto low = static_cast<double>(affine.constant.at(1)), high = low;
  for (auto [coefficient, dim] : llvm::zip_equal(affine.coefficients, type.shape))
    (coefficient < 0 ? low : high) +=
        static_cast<double>(coefficient) * static_cast<double>(dim.size.at(1) - 1);
  return {low, high};
}

/// Whether no element is rounded or wraps around, at any batch.
bool isExactIn(const Affine &affine, const TensorType &type) {
  auto followsBatch = [](auto pair) { return std::get<0>(pair) != 0 && std::get<1>(pair).size.hasBatch(); };
  if (affine.constant.hasBatch() ||
      llvm::any_of(llvm::zip_equal(affine.coefficients, type.shape), followsBatch))
    return false;
  using enum ElementType;
  auto [low, high] = rangeOf(affine, type);
  return llvm::is_contained({F32, F64, I32, I64}, type.element) &&
         std::max(-low, high) <= (type.element == F32 ? 0x1p24 : largestNumber);
}

std::optional<Affine> affineTable(const Literal &table, const TensorType &type) {
  std::optional<int64_t> first = wholeNumberOf(table.at(0));
  if (!first)
    return std::nullopt;
  Affine affine{*first, Ints(type.rank())};
  for (int64_t axis = type.rank() - 1, stride = 1; axis >= 0; stride *= type.dim(axis--).size.scale)
    if (!type.dim(axis).isOne())
      affine.coefficients[axis] = wholeNumberOf(table.at(stride)).value_or(*first) - *first;
  for (int64_t index = 0; index < table.count(); ++index) {
    int64_t expected = *first;
    for (int64_t axis = type.rank() - 1, rest = index; axis >= 0; rest /= type.dim(axis--).size.scale)
      expected += affine.coefficients[axis] * (rest % type.dim(axis).size.scale);
    if (wholeNumberOf(table.at(index)) != expected)
      return std::nullopt;
  }
  return affine;
}

std::optional<Diagonals> diagonalTable(const Literal &table, const TensorType &type) {
  if (type.rank() < 2)
    return std::nullopt;
  int64_t rows = type.dim(-2).size.scale, columns = type.dim(-1).size.scale;
  auto firstOn = [&](int64_t diagonal) { return table.at(diagonal < 0 ? -diagonal * columns : diagonal); };
  Diagonals diagonals{type.rank() - 2, type.rank() - 1};
  for (int64_t diagonal = 1 - rows; diagonal < columns; ++diagonal) {
    appendPiece(diagonals, diagonal, firstOn(diagonal));
    if (diagonals.breaks.size() > mostBreaks || (!diagonals.breaks.empty() && std::min(rows, columns) == 1))
      return std::nullopt;
  }
  for (int64_t index = 0; index < table.count(); ++index)
    if (!areIdentical(table.at(index), firstOn(index % columns - index / columns % rows)))
      return std::nullopt;
  return diagonals;
}

/// For each axis of a view's operand, the axis of the view that it is, or -1 if it is merged, split or gone.
Ints axesInView(const Node &view) {
  int rank = view.inputType(0).rank();
  if (view.is(ops::broadcast))
    return Ints(view.attributes.ints("axes"));
  Ints axes = view.is(ops::reshape) ? Ints(rank, -1) : axesOf(rank);
  if (view.is(ops::transpose))
    for (auto [axis, source] : llvm::enumerate(view.attributes.ints("perm")))
      axes[source] = static_cast<int64_t>(axis);
  if (view.is(ops::reshape))
    for (const ReshapeGroup &group : reshapeGroups(view.inputType(0).shape, view.type.shape))
      if (group.from.size() == 1 && group.to.size() == 1)
        axes[group.from[0]] = group.to[0];
  return axes;
}

std::optional<Affine> affineInView(const Affine &operand, const Node &view) {
  Affine affine{operand.constant, Ints(view.type.rank())};
  for (auto [coefficient, axis] : llvm::zip_equal(operand.coefficients, axesInView(view))) {
    if (coefficient != 0 && axis < 0)
      return std::nullopt;
    if (axis >= 0)
      affine.coefficients[axis] = coefficient;
  }
  if (!view.is(ops::slice))
    return affine;
  int64_t axis = view.attributes.integer("axis"), coefficient = affine.coefficients[axis];
  affine.coefficients[axis] = view.type.dim(axis).isOne() ? 0 : coefficient * view.attributes.integer("step");
  return addScaled(affine, coefficient, {view.attributes.extent("start"), Ints(view.type.rank())});
}

std::optional<Diagonals> diagonalsInView(Diagonals diagonals, const Node &view) {
  if (diagonals.breaks.empty())
    return diagonals;
  Ints axes = axesInView(view);
  diagonals.rowAxis = axes[diagonals.rowAxis];
  diagonals.columnAxis = axes[diagonals.columnAxis];
  if (diagonals.rowAxis < 0 || diagonals.columnAxis < 0)
    return std::nullopt;
  if (int64_t axis = view.attributes.integer("axis");
      view.is(ops::slice) && (axis == diagonals.rowAxis || axis == diagonals.columnAxis)) {
    std::optional<Extent> origin =
        addExtents(diagonals.origin, view.attributes.extent("start") * (axis == diagonals.rowAxis ? 1 : -1));
    if (!origin || view.attributes.integer("step") != 1)
      return std::nullopt;
    diagonals.origin = *origin;
  }
  return diagonals.rowAxis < diagonals.columnAxis ? diagonals : diagonals.flipped();
}

/// For ±(column - row) + constant: its axes, with the origin on the diagonal where it is 0.
std::optional<Diagonals> zeroDiagonalOf(const Affine &affine) {
  Ints axes;
  for (auto [axis, coefficient] : llvm::enumerate(affine.coefficients))
    if (coefficient != 0)
      axes.push_back(static_cast<int64_t>(axis));
  if (axes.size() != 2 || affine.coefficients[axes[0]] * affine.coefficients[axes[1]] != -1)
    return std::nullopt;
  return Diagonals{axes[0], axes[1], affine.constant * affine.coefficients[axes[0]]};
}

/// `op` of two numbers whose difference has the sign of `difference`.
Scalar compare(ScalarOp op, double difference) {
  return evaluateScalarOp(
      op, ElementType::Bool,
      {Scalar::fromReal(ElementType::F64, difference), Scalar::fromReal(ElementType::F64, 0)});
}

} // namespace

std::optional<ScalarOp> scalarOpOf(const Node &node) {
  for (int op = 0; node.op->kind == OpKind::Map && op < scalarOpCount; ++op)
    if (node.is(ops::elementwise(static_cast<ScalarOp>(op))))
      return static_cast<ScalarOp>(op);
  return std::nullopt;
}

bool areIdentical(const Scalar &a, const Scalar &b) {
  return a.integer == b.integer && a.real == b.real && std::signbit(a.real) == std::signbit(b.real);
}

std::optional<int64_t> fixedDifference(Extent a, Extent b) {
  std::optional<Extent> difference = subtractExtents(a, b);
  return difference && difference->isStatic() ? std::optional(difference->scale) : std::nullopt;
}

Diagonals Diagonals::flipped() const {
  Diagonals other{columnAxis, rowAxis, origin * -1, {}, {values.rbegin(), values.rend()}};
  for (int64_t start : llvm::reverse(breaks))
    other.breaks.push_back(1 - start);
  return other;
}

PositionAnalysis::PositionAnalysis(const Graph &graph) {
  facts.reserve(graph.nodes.size());
  for (const auto &node : graph.nodes) {
    Fact &fact = facts.emplace_back(node->type.elementCount() == 0 ? Fact() : analyze(*node));
    std::optional<Scalar> value = uniformOf(node.get());
    if (std::optional<int64_t> number = value ? wholeNumberOf(*value) : std::nullopt)
      fact.affine = {*number, Ints(node->type.rank())};
    if (fact.affine && !isExactIn(*fact.affine, node->type))
      fact.affine.reset();
    if (!value && fact.affine && fact.affine->constant.isStatic() &&
        llvm::count(fact.affine->coefficients, 0) == node->type.rank())
      fact.diagonals = uniform(Scalar::fromInteger(node->type.element, fact.affine->constant.scale));
  }
}

std::optional<Scalar> PositionAnalysis::uniformOf(Value value) const {
  const std::optional<Diagonals> &diagonals = diagonalsOf(value);
  return diagonals && diagonals->breaks.empty() ? std::optional(diagonals->values[0]) : std::nullopt;
}

bool PositionAnalysis::isUniformly(Value value, double expected) const {
  std::optional<Scalar> found = uniformOf(value);
  return found && found->toReal() == expected;
}

PositionAnalysis::Fact PositionAnalysis::analyze(const Node &node) const {
  if (std::optional<Scalar> splat = ops::splatValue(&node))
    return {.diagonals = uniform(*splat)};
  if (node.is(ops::constant)) {
    const Literal &table = node.attributes.literal("value");
    return {affineTable(table, node.type), diagonalTable(table, node.type)};
  }
  if (node.is(ops::size))
    return {Affine{node.attributes.extent("of"), Ints(node.type.rank())}};
  if (node.is(ops::iota)) {
    Affine positions{0, Ints(node.type.rank())};
    int64_t axis = node.attributes.integer("axis");
    positions.coefficients[axis] = node.type.dim(axis).isOne() ? 0 : 1;
    return {positions};
  }
  if (llvm::is_contained({&ops::broadcast, &ops::reshape, &ops::transpose, &ops::slice, &ops::stopGradient},
                         node.op))
    return ofView(node);
  if (node.is(ops::concat))
    return {ofConcat(node)};
  if (std::optional<ScalarOp> op = scalarOpOf(node))
    return ofElementwise(node, *op);
  // A running count of the places where positions restart is made of these, and is 0 if they never do.
  bool keepsZeros = node.is(ops::pad) || node.is(ops::gather) ||
                    (node.is(ops::reduce) && node.attributes.text("kind") == "sum");
  if (keepsZeros && isUniformly(node.inputs[0], 0))
    return {.diagonals = uniform(Scalar::fromInteger(node.type.element, 0))};
  return {};
}

PositionAnalysis::Fact PositionAnalysis::ofView(const Node &node) const {
  const auto &[affine, diagonals] = facts[node.inputs[0]->id];
  return {affine ? affineInView(*affine, node) : std::nullopt,
          diagonals ? diagonalsInView(*diagonals, node) : std::nullopt};
}

/// The parts must continue one another.
std::optional<Affine> PositionAnalysis::ofConcat(const Node &node) const {
  int64_t axis = node.attributes.integer("axis");
  std::vector<Affine> parts;
  for (Value input : node.inputs)
    if (const std::optional<Affine> &part = affineOf(input))
      parts.push_back(*part);
  if (parts.size() != node.inputs.size() || parts.size() < 2)
    return std::nullopt;
  Affine whole = parts[0];
  if (node.inputType(0).dim(axis).isOne())
    whole.coefficients[axis] = fixedDifference(parts[1].constant, whole.constant).value_or(0);
  std::optional<Extent> next = whole.constant;
  for (auto [input, part] : llvm::zip(node.inputs, parts)) {
    if (input->type.dim(axis).isOne())
      part.coefficients[axis] = whole.coefficients[axis];
    if (next != part.constant || part.coefficients != whole.coefficients)
      return std::nullopt;
    next = addExtents(part.constant, input->type.dim(axis).size * whole.coefficients[axis]);
  }
  return whole;
}

PositionAnalysis::Fact PositionAnalysis::ofElementwise(const Node &node, ScalarOp op) const {
  if (op == Select) {
    if (std::optional<Scalar> condition = uniformOf(node.inputs[0]))
      return facts[node.inputs[condition->integer != 0 ? 1 : 2]->id];
    std::optional<Scalar> a = uniformOf(node.inputs[1]), b = uniformOf(node.inputs[2]);
    if (a && b && areIdentical(*a, *b))
      return {.diagonals = uniform(*a)};
  }
  std::optional<Diagonals> diagonals = pieceByPiece(node, op);
  return {ofArithmetic(node, op), !diagonals && isComparison(op) ? ofComparison(node, op) : diagonals};
}

std::optional<Affine> PositionAnalysis::ofArithmetic(const Node &node, ScalarOp op) const {
  const std::optional<Affine> &a = affineOf(node.inputs.front()), &b = affineOf(node.inputs.back());
  if (!a || !b)
    return std::nullopt;
  Affine zero{0, Ints(node.type.rank())};
  if (op == Cast || op == Neg)
    return addScaled(zero, op == Neg ? -1 : 1, *a);
  if (op == Add || op == Sub)
    return addScaled(*a, op == Sub ? -1 : 1, *b);
  if (op == Mul && uniformOf(node.inputs[0]))
    return addScaled(zero, a->constant.scale, *b);
  if (op == Mul && uniformOf(node.inputs[1]))
    return addScaled(zero, b->constant.scale, *a);
  return std::nullopt;
}

std::optional<Diagonals> PositionAnalysis::ofComparison(const Node &node, ScalarOp op) const {
  // A window on both sides compares a distance with a number.
  for (int side : {0, 1})
    if (Value distance = node.inputs[side], limit = node.inputs[1 - side];
        distance->is(ops::elementwise(Abs)) && uniformOf(limit)) {
      const std::optional<Affine> &offset = affineOf(distance->inputs[0]), &width = affineOf(limit);
      std::optional<Diagonals> band = offset ? zeroDiagonalOf(*offset) : std::nullopt;
      if (!band || !width || width->constant.scale < 1)
        return std::nullopt;
      int64_t reach = width->constant.scale;
      for (int64_t start : {-reach - 1, -reach, 1 - reach, reach, reach + 1})
        appendPiece(*band, start,
                    compare(op, static_cast<double>((std::abs(start) - reach) * (1 - 2 * side))));
      return band;
    }
  const std::optional<Affine> &a = affineOf(node.inputs[0]), &b = affineOf(node.inputs[1]);
  std::optional<Affine> difference = a && b ? addScaled(*a, -1, *b) : std::nullopt;
  if (!difference)
    return std::nullopt;
  auto [low, high] = rangeOf(*difference, node.type);
  Scalar atLow = compare(op, low);
  if (difference->constant.isStatic() && areIdentical(atLow, compare(op, high)) &&
      areIdentical(atLow, compare(op, std::clamp(0.0, low, high))))
    return uniform(atLow);
  std::optional<Diagonals> triangle = zeroDiagonalOf(*difference);
  for (int64_t start = -1; triangle && start <= 1; ++start)
    appendPiece(*triangle, start,
                compare(op, static_cast<double>(start * difference->coefficients[triangle->columnAxis])));
  return triangle;
}

std::optional<Diagonals> PositionAnalysis::pieceByPiece(const Node &node, ScalarOp op) const {
  Diagonals result;
  llvm::SmallVector<Diagonals, 3> operands;
  Ints starts{INT64_MIN};
  for (Value input : node.inputs) {
    const std::optional<Diagonals> &known = diagonalsOf(input);
    if (!known)
      return std::nullopt;
    Diagonals &operand = operands.emplace_back(*known);
    if (operand.breaks.empty())
      continue;
    if (starts.size() == 1)
      result = {operand.rowAxis, operand.columnAxis, operand.origin};
    std::optional<int64_t> shift = fixedDifference(operand.origin, result.origin);
    if (!shift || operand.rowAxis != result.rowAxis || operand.columnAxis != result.columnAxis)
      return std::nullopt;
    for (int64_t &start : operand.breaks)
      starts.push_back(start += *shift);
  }
  llvm::sort(starts);
  for (int64_t start : starts) {
    llvm::SmallVector<Scalar, 3> arguments;
    for (const Diagonals &operand : operands)
      arguments.push_back(operand.values[llvm::upper_bound(operand.breaks, start) - operand.breaks.begin()]);
    appendPiece(result, start, evaluateScalarOp(op, node.type.element, arguments));
  }
  return result.breaks.size() <= mostBreaks ? std::optional(result) : std::nullopt;
}

} // namespace allot
