// Random tensors, from the same counter-based generator as dropout.
#include "frontend/onnx/OnnxNode.h"
#include "ir/graph/Ops.h"

#include <numbers>

namespace allot::frontend {
namespace {

using Draw = Value (*)(OnnxNode &, Builder &, const Shape &);

/// From 0 up to, but not including, 1.
Value unitDraw(OnnxNode &node, Builder &b, const Shape &shape) {
  return b.create(ops::random, {b.controlInput(seedInput), b.controlInput(stepInput)},
                  Attributes().setInteger("stream", node.newRandomStream()),
                  TensorType{ElementType::F32, shape});
}

Value uniform(OnnxNode &node, Builder &b, const Shape &shape) {
  double low = node.real("low");
  return b.apply(ScalarOp::Add, b.scale(unitDraw(node, b, shape), node.real("high", 1) - low), low);
}

/// By the Box-Muller transform.
Value normal(OnnxNode &node, Builder &b, const Shape &shape) {
  Value logarithm = b.apply(ScalarOp::Log1p, {b.apply(ScalarOp::Neg, {unitDraw(node, b, shape)})});
  Value radius = b.apply(ScalarOp::Sqrt, {b.scale(logarithm, -2)});
  Value standard =
      b.mul(radius, b.apply(ScalarOp::Cos, {b.scale(unitDraw(node, b, shape), 2 * std::numbers::pi)}));
  return b.apply(ScalarOp::Add, b.scale(standard, node.real("scale", 1)), node.real("mean"));
}

Value bernoulli(OnnxNode &node, Builder &b, const Shape &shape) {
  Value draw = unitDraw(node, b, shape);
  return b.less(draw, b.cast(node.input(0), ElementType::F32));
}

OnnxOperator random(Draw draw) {
  auto lower = [draw](OnnxNode &node, Builder &b) -> llvm::Expected<Value> {
    TensorType type = node.input(0)
                          ? node.input(0)->type
                          : TensorType{ElementType::F32, llvm::to_vector_of<Dim, 4>(node.ints("shape"))};
    if (node.has("dtype")) {
      ALLOT_ASSIGN(type.element, node.elementType("dtype"));
    }
    return b.cast(draw(node, b, type.shape), type.element);
  };
  return {.lower = lower, .limits = "Follows `--seed` and the training step, and not its `seed` attribute"};
}

} // namespace

void addRandomOperators(OperatorTable &table) {
  table["RandomUniform"] = table["RandomUniformLike"] = random(uniform);
  table["RandomNormal"] = table["RandomNormalLike"] = random(normal);
  table["Bernoulli"] = random(bernoulli);
}

} // namespace allot::frontend
