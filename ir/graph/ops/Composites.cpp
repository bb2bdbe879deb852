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

/// The size of `axes` together, in the whole tensor.
Extent countAlong(Value x, llvm::ArrayRef<int64_t> axes) {
  return elementCount(dropAxes(x->type.shape, axesOf(x->type.rank(), axes)));
}

/// The same for the device's own piece. Only the split axes need counting.
Value localCountAlong(Builder &b, Value x, llvm::ArrayRef<int64_t> axes, ElementType type) {
  Shape split;
  for (int64_t axis : axes)
    if (x->type.dim(axis).cut)
      split.push_back(x->type.dim(axis));
  Value ones = b.splat(Scalar::fromReal(type, 1), split), count = b.sum(ones, axesOf(ones->type.rank()));
  return b.mul(count, b.size(countAlong(x, axes) / elementCount(split), type));
}

/// A device's sums of d and d², where d = x - `shift`. The shift is near the mean, so these keep the variance
/// in F32 even where the mean dwarfs it. No result depends on the shift but by rounding.
struct ShiftedSums {
  Value shift, sum, squares;

  ShiftedSums(Builder &b, Value x, llvm::ArrayRef<int64_t> axes) {
    // A row stays in cache, so its own mean costs no second pass over memory.
    constexpr int64_t longestRow = 1 << 16;
    Extent count = countAlong(x, axes);
    bool isRow = (axes.empty() || axes.front() == x->type.rank() - std::ssize(axes)) && !count.hasBatch() &&
                 count.at(1) <= longestRow && !partialAfter(x->type, b.group(), axes).isPartial();
    Value fixed = b.stopGradient(x);
    Value guess = isRow ? b.mean(fixed, axes) : b.create(pivot, fixed, Attributes().setInts("axes", axes));
    shift = b.mask(b.apply(ScalarOp::Less, b.apply(ScalarOp::Abs, guess), HUGE_VAL), guess);
    Value difference = b.sub(x, b.broadcastOver(shift, x->type.shape, axes));
    sum = b.sum(difference, axes);
    squares = b.sum(b.mul(difference, difference), axes);
  }

  /// Of the device's own `count` elements.
  Value localMoment(Builder &b, int64_t order, Value count) const {
    Value offset = b.div(sum, count);
    return order == 1 ? b.add(shift, offset) : varianceOf(b, offset, b.div(squares, count));
  }

  static Value varianceOf(Builder &b, Value mean, Value meanSquare) {
    return b.apply(ScalarOp::Max, b.sub(meanSquare, b.mul(mean, mean)), 0);
  }
};

/// Each device has its own shift, so it turns its sums into those of x and x², which add up across devices.
/// That takes F64, but only for each result and not for each element.
Value globalMoment(Builder &b, Value x, llvm::ArrayRef<int64_t> axes, int64_t order) {
  ShiftedSums sums(b, x, axes);
  Layout partial = partialAfter(x->type, b.group(), axes);
  if (!partial.isPartial())
    return sums.localMoment(b, order, b.size(countAlong(x, axes), ElementType::F32));
  auto wide = [&](Value value) { return b.cast(value, ElementType::F64); };
  auto average = [&](Value term) {
    Value total = allot::convert(b, term, partial, Layout::of(term->type, b.group()));
    return b.div(total, b.size(countAlong(x, axes), ElementType::F64));
  };
  Value shift = wide(sums.shift), shifted = wide(sums.sum);
  Value plain = b.add(shifted, b.mul(shift, localCountAlong(b, x, axes, ElementType::F64)));
  Value result = average(plain);
  if (order == 2) {
    Value correction = b.mul(shift, b.add(shifted, plain));
    result = ShiftedSums::varianceOf(b, result, average(b.add(wide(sums.squares), correction)));
  }
  return b.cast(result, ElementType::F32);
}

/// From F64 sums of x and x² themselves. Unlike shifted sums, those add up over micro-batches.
Value unshiftedMoment(Builder &b, Value x, llvm::ArrayRef<int64_t> axes, int64_t order) {
  auto average = [&](Value terms) {
    Value sum = reduceEverywhere(b, ReduceKind::Sum, terms, axes);
    return b.div(sum, b.size(countAlong(x, axes), ElementType::F64));
  };
  Value wide = b.cast(x, ElementType::F64), result = average(wide);
  if (order == 2)
    result = ShiftedSums::varianceOf(b, result, average(b.mul(wide, wide)));
  return b.cast(result, ElementType::F32);
}

/// `micro_batched` says that the batch will be taken in pieces.
struct Moment : CompositeRules {
  static constexpr llvm::StringLiteral name = "moment";
  static constexpr std::array attributes{AttributeSpec{"axes", AttributeKind::Ints},
                                         AttributeSpec{"order", AttributeKind::Integer},
                                         AttributeSpec{"micro_batched", AttributeKind::Integer, false}};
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
    bool spansMicroBatches = node.attributes.has("micro_batched") && countAlong(inputs[0], axes).hasBatch();
    return (spansMicroBatches ? unshiftedMoment : globalMoment)(b, inputs[0], axes,
                                                                node.attributes.integer("order"));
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
      ShiftedSums sums(b, x, axes);
      Value count = b.apply(ScalarOp::Max, localCountAlong(b, x, axes, ElementType::F32), 1);
      mean = sums.localMoment(b, 1, count);
      variance = sums.localMoment(b, 2, count);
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
