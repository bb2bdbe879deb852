#include "frontend/lower/Tensors.h"
#include "frontend/onnx/OnnxNode.h"

#include <cmath>

// Operators that make tensors from constants and shapes.
namespace allot::frontend {
namespace {

Value sizeOf(Builder &b, Extent extent) {
  return extent.isStatic() ? b.splat(Scalar::fromInteger(ElementType::I64, extent.scale))
                           : b.size(extent, ElementType::I64);
}

llvm::Expected<Value> lowerConstant(OnnxNode &node, Builder &b) {
  if (node.has("value"))
    return node.tensor("value");
  if (node.has("value_int"))
    return sizeOf(b, node.integer("value_int"));
  if (node.has("value_ints"))
    return integerVector(b, node.ints("value_ints"));
  if (node.has("value_float"))
    return b.splat(Scalar::fromReal(ElementType::F32, node.real("value_float")));
  if (!node.has("value_floats"))
    return node.fail("has no dense, numeric value", "give the constant as a dense tensor of numbers");
  std::vector<float> values = node.reals("value_floats");
  return b.constant({ElementType::F32, {Dim(static_cast<int64_t>(values.size()))}}, Blob::copyOf(values));
}

llvm::Expected<Value> lowerConstantOfShape(OnnxNode &node, Builder &b) {
  ALLOT_ASSIGN(std::vector<Extent> sizes, node.extents(0));
  Scalar fill;
  if (node.has("value")) {
    ALLOT_ASSIGN(Value value, node.tensor("value"));
    const std::vector<SymbolicScalar> *elements = node.known(value);
    if (!elements || elements->size() != 1)
      return node.fail("its value is " + value->type.str(), "give it exactly one element");
    fill = elements->front().scale;
  }
  return b.splat(fill, Shape(sizes.begin(), sizes.end()));
}

llvm::Expected<Value> lowerShape(OnnxNode &node, Builder &b) {
  const TensorType &type = node.input(0)->type;
  auto bound = [&](int64_t axis) {
    return std::clamp<int64_t>(axis < 0 ? axis + type.rank() : axis, 0, type.rank());
  };
  std::vector<Value> sizes;
  for (int64_t axis : axisRange(bound(node.integer("start")), bound(node.integer("end", type.rank()))))
    sizes.push_back(b.reshape(sizeOf(b, type.dim(axis).size), {Dim(1)}));
  return sizes.empty() ? integerVector(b, {}) : b.concat(sizes, 0);
}

/// How many values a range has, unless that is no extent.
std::optional<Extent> countOfRange(std::array<SymbolicScalar, 3> given) {
  using enum ScalarOp;
  auto apply = [](ScalarOp op, const std::optional<SymbolicScalar> &a,
                  const std::optional<SymbolicScalar> &b) {
    return a && b ? evaluate(op, {*a, *b}, ElementType::F64) : std::nullopt;
  };
  for (SymbolicScalar &number : given)
    number.scale = Scalar::fromReal(ElementType::F64, number.scale.toReal());
  std::optional<SymbolicScalar> steps = apply(Div, apply(Sub, given[1], given[0]), given[2]);
  if (steps)
    steps = evaluate(Ceil, {*steps}, ElementType::F64);
  if (!steps || !std::isfinite(steps->scale.real))
    return std::nullopt;
  steps = apply(Max, steps, SymbolicScalar::of(0, ElementType::F64));
  if (!steps)
    return std::nullopt;
  return Extent(Scalar::fromReal(ElementType::I64, steps->scale.real).integer, steps->batchPower,
                steps->lengths);
}

llvm::Expected<Value> lowerRange(OnnxNode &node, Builder &b) {
  std::array<SymbolicScalar, 3> given;
  for (auto [position, number] : llvm::enumerate(given)) {
    ALLOT_ASSIGN(std::vector<SymbolicScalar> elements, node.numbers(position));
    if (elements.size() != 1)
      return node.fail("takes scalars, not " + node.input(position)->type.str(),
                       "give it one number for each");
    number = elements[0];
  }
  std::optional<Extent> count = countOfRange(given);
  if (!count && llvm::any_of(given, std::mem_fn(&SymbolicScalar::lengths)))
    return node.fail("its length is not one formula over the ranges of --dim",
                     "narrow those ranges, so that its limit never comes before its start");
  if (!count)
    return node.fail("its length is neither fixed nor a multiple of the batch",
                     "use a step other than 0, and start a range over the batch at 0");
  Value values = b.cast(b.iota({*count}, 0), node.input(0)->type.element);
  if (node.knownScalar(node.input(2)) != 1)
    values = b.mul(values, b.reshape(node.input(2), {}));
  return node.knownScalar(node.input(0)) == 0 ? values : b.add(values, b.reshape(node.input(0), {}));
}

llvm::Expected<Value> lowerEyeLike(OnnxNode &node, Builder &b) {
  TensorType type = node.input(0)->type;
  if (node.has("dtype")) {
    ALLOT_ASSIGN(type.element, node.elementType("dtype"));
  }
  if (type.rank() != 2)
    return node.fail("takes a matrix, not " + type.str(), "give it two dimensions");
  Value diagonal = b.add(b.iota(type.shape, 0), sizeOf(b, node.integer("k")));
  return b.cast(b.equal(diagonal, b.iota(type.shape, 1)), type.element);
}

} // namespace

void addSourceOperators(OperatorTable &table) {
  table["Constant"] = {lowerConstant};
  table["ConstantOfShape"] = {lowerConstantOfShape, {0}};
  table["Shape"] = {lowerShape};
  table["Size"] = {[](OnnxNode &node, Builder &b) { return sizeOf(b, node.input(0)->type.elementCount()); }};
  table["Range"] = {lowerRange, {0, 1, 2}};
  table["EyeLike"] = {lowerEyeLike};
}

} // namespace allot::frontend
