// Ops that placement decides as one, and that `partition` expands with the collectives that their layout
// needs.
#include "ir/graph/Layout.h"
#include "ir/graph/ops/Define.h"

#include <cmath>

namespace allot::ops {
namespace {

struct CompositeRules : OpDefaults {
  static constexpr OpKind kind = OpKind::Composite;
};

/// Whether the batch is split along `axes`, and nothing else is.
bool splitsOnlyBatchAlong(Value x, llvm::ArrayRef<int64_t> axes) {
  bool splitsBatch = false;
  for (int64_t axis : axes)
    if (const std::optional<Cut> &cut = x->type.dim(axis).cut) {
      if (cut->parts.isStatic())
        return false;
      splitsBatch = true;
    }
  return splitsBatch;
}

/// From sums of x and x² in f64. They take one pass and add up across devices, and with 29 more bits than the
/// data they keep the variance when the mean dwarfs it. `average` gives the f64 mean of its argument.
Value momentOf(Builder &b, Value x, int64_t order, llvm::function_ref<Value(Value)> average) {
  Value wide = b.cast(x, ElementType::F64);
  Value result = average(wide);
  if (order == 2) {
    Value meanSquare = average(b.mul(wide, wide));
    result = b.apply(ScalarOp::Max, b.sub(meanSquare, b.mul(result, result)), 0);
  }
  return b.cast(result, ElementType::F32);
}

struct Moment : CompositeRules {
  static constexpr llvm::StringLiteral name = "moment";
  static constexpr std::array attributes{AttributeSpec{"axes", AttributeKind::Ints},
                                         AttributeSpec{"order", AttributeKind::Integer}};
  static llvm::Expected<TensorType> inferType(const Node &node) {
    ALLOT_TRY(checkF32(node));
    ALLOT_TRY(checkAxes(node, node.attributes.ints("axes"), node.inputType(0).rank()));
    if (!llvm::is_contained({1, 2}, node.attributes.integer("order")))
      return typeError(node, "its order is neither 1 nor 2");
    return TensorType{ElementType::F32, dropAxes(node.inputType(0).shape, node.attributes.ints("axes"))};
  }
  // A mean and its variance share one pass and one all-reduce, so each is charged half.
  static FactorRule factors(const Node &node) {
    FactorRule rule = reductionFactors(node, node.attributes.ints("axes"));
    for (Factor &factor : rule)
      if (!factor.result) {
        factor.exchangedBytes = node.type.elementCount() * (2 * sizeInBytes(ElementType::F64));
        factor.exchanges = 0.5;
      }
    return rule;
  }
  static Cost cost(const Node &node) { return {node.inputType(0).elementCount(), 3, 0.5}; }
  static Value expand(Builder &b, const Node &node, llvm::ArrayRef<Value> inputs) {
    llvm::ArrayRef<int64_t> axes = node.attributes.ints("axes");
    Extent count = elementCount(dropAxes(inputs[0]->type.shape, axesOf(inputs[0]->type.rank(), axes)));
    return momentOf(b, inputs[0], node.attributes.integer("order"), [&](Value terms) {
      Value sum = reduceEverywhere(b, ReduceKind::Sum, terms, axes);
      return b.div(sum, b.size(count, ElementType::F64));
    });
  }
};

/// With `per_device`, and the batch split, each device uses the statistics of its own rows instead of the
/// operands.
struct Normalize : CompositeRules {
  static constexpr llvm::StringLiteral name = "normalize";
  static constexpr int minInputs = 3;
  static constexpr std::array attributes{AttributeSpec{"axes", AttributeKind::Ints},
                                         AttributeSpec{"epsilon", AttributeKind::Real},
                                         AttributeSpec{"per_device", AttributeKind::Integer, false}};
  static llvm::Expected<TensorType> inferType(const Node &node) {
    ALLOT_TRY(checkF32(node));
    ALLOT_TRY(checkAxes(node, node.attributes.ints("axes"), node.inputType(0).rank()));
    Shape kept = dropAxes(node.inputType(0).shape, node.attributes.ints("axes"));
    if (node.inputType(1).shape != kept || node.inputType(2).shape != kept)
      return typeError(node, "the statistics must have the shape " + shapeText(kept));
    return node.inputType(0);
  }
  static FactorRule factors(const Node &node) {
    FactorRule rule = reductionFactors(node, node.attributes.ints("axes"));
    for (Factor &factor : rule) {
      factor.operands.append(2, factor.result);
      factor.result = factor.operands[0];
    }
    return rule;
  }
  static Cost cost(const Node &node) { return {node.type.elementCount(), 2, 0.7}; }
  static Value expand(Builder &b, const Node &node, llvm::ArrayRef<Value> inputs) {
    Value x = inputs[0], mean = inputs[1], variance = inputs[2];
    llvm::ArrayRef<int64_t> axes = node.attributes.ints("axes");
    if (node.attributes.has("per_device") && splitsOnlyBatchAlong(x, axes)) {
      Shape reduced = dropAxes(x->type.shape, axesOf(x->type.rank(), axes));
      Value ones = b.splat(Scalar::fromReal(ElementType::F64, 1), reduced);
      Value count = b.apply(ScalarOp::Max, b.sum(ones, axesOf(ones->type.rank())), 1);
      auto average = [&](Value terms) { return b.div(b.sum(terms, axes), count); };
      mean = momentOf(b, x, 1, average);
      variance = momentOf(b, x, 2, average);
    }
    Value deviation =
        b.apply(ScalarOp::Sqrt, b.apply(ScalarOp::Add, variance, node.attributes.real("epsilon")));
    Value inverse = b.div(b.splatLike(deviation, 1), deviation);
    Value centred = b.sub(x, b.broadcastOver(mean, x->type.shape, axes));
    return b.mul(centred, b.broadcastOver(inverse, x->type.shape, axes));
  }
};

struct Softmax : CompositeRules {
  static constexpr llvm::StringLiteral name = "softmax";
  static constexpr std::array attributes{AttributeSpec{"axis", AttributeKind::Integer},
                                         AttributeSpec{"log", AttributeKind::Integer, false}};
  static llvm::Expected<TensorType> inferType(const Node &node) {
    ALLOT_TRY(checkF32(node));
    ALLOT_TRY(checkAxes(node, node.attributes.integer("axis"), node.inputType(0).rank()));
    return node.inputType(0);
  }
  static FactorRule factors(const Node &node) {
    int64_t axis = node.attributes.integer("axis");
    FactorRule rule = axisFactors(node);
    rule[axis].exchangedBytes = elementCount(dropAxes(node.type.shape, axis)) * sizeInBytes(ElementType::F32);
    rule[axis].exchanges = 2;
    return rule;
  }
  static Cost cost(const Node &node) { return {node.type.elementCount(), 25, 1}; }
  static Value expand(Builder &b, const Node &node, llvm::ArrayRef<Value> inputs) {
    Value x = inputs[0];
    int64_t axis = node.attributes.integer("axis");
    auto spread = [&](Value row) { return b.broadcastOver(row, x->type.shape, axis); };
    Value shifted = b.sub(x, spread(b.stopGradient(reduceEverywhere(b, ReduceKind::Max, x, axis))));
    Value powers = b.apply(ScalarOp::Exp, shifted);
    Value total = reduceEverywhere(b, ReduceKind::Sum, powers, axis);
    if (node.attributes.has("log"))
      return b.sub(shifted, spread(b.apply(ScalarOp::Log, total)));
    return b.mul(powers, spread(b.div(b.splatLike(total, 1), total)));
  }
};

/// Takes the tensor, the seed and the step.
struct Dropout : CompositeRules {
  static constexpr llvm::StringLiteral name = "dropout";
  static constexpr int minInputs = 3;
  static constexpr std::array attributes{AttributeSpec{"ratio", AttributeKind::Real},
                                         AttributeSpec{"stream", AttributeKind::Integer}};
  static llvm::Expected<TensorType> inferType(const Node &node) {
    double ratio = node.attributes.real("ratio");
    if (std::isnan(ratio) || ratio < 0 || ratio > 1)
      return typeError(node, "its ratio is outside 0 to 1", "give the probability of dropping an element");
    if (!isFloat(node.inputType(0).element) || node.inputType(1) != TensorType{ElementType::I64} ||
        node.inputType(2) != node.inputType(1))
      return typeError(node, "it takes floats, and i64 scalars for the seed and the step");
    return node.inputType(0);
  }
  static FactorRule factors(const Node &node) { return axisFactors(node); }
  static Cost cost(const Node &node) { return fusedCost(node, 14); }
  static Value expand(Builder &b, const Node &node, llvm::ArrayRef<Value> inputs) {
    double ratio = node.attributes.real("ratio");
    Value draw = b.create(random, inputs.drop_front(),
                          Attributes().setInteger("stream", node.attributes.integer("stream")),
                          inputs[0]->type.withElement(ElementType::F32));
    Value isKept = b.apply(ScalarOp::LessEqual, {b.splatLike(draw, ratio), draw});
    return b.mask(isKept, b.scale(inputs[0], ratio < 1 ? 1 / (1 - ratio) : 0));
  }
};

} // namespace

constinit const OpDef moment = defineOp<Moment>(), normalize = defineOp<Normalize>(),
                      softmax = defineOp<Softmax>(), dropout = defineOp<Dropout>();

} // namespace allot::ops
