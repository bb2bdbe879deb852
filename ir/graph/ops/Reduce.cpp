#include "ir/graph/ops/Define.h"

namespace allot::ops {
namespace {

struct Reduce : OpDefaults {
  static constexpr llvm::StringLiteral name = "reduce";
  static constexpr OpKind kind = OpKind::Reduction;
  static constexpr std::array attributes{AttributeSpec{"kind", AttributeKind::Text},
                                         AttributeSpec{"axes", AttributeKind::Ints}};
  static ReduceKind kindOf(const Node &node) {
    return parseReduceKind(node.attributes.text("kind")).value_or(ReduceKind::Sum);
  }

  static llvm::Expected<TensorType> inferType(const Node &node) {
    const TensorType &from = node.inputType(0);
    ALLOT_TRY(checkAxes(node, node.attributes.ints("axes"), from.rank()));
    if (!parseReduceKind(node.attributes.text("kind")))
      return typeError(node, "its kind is unknown", "use sum, product, max, min, argmax or argmin");
    if (from.element == ElementType::Bool)
      return typeError(node, "it is not defined for bool", "cast the operand first");
    return TensorType{isArgReduction(kindOf(node)) ? ElementType::I32 : from.element,
                      dropAxes(from.shape, node.attributes.ints("axes"))};
  }

  /// Only a sum may be left partial: the gradients of the others need the finished result.
  static FactorRule factors(const Node &node) {
    FactorRule rule = reductionFactors(node, node.attributes.ints("axes"));
    if (kindOf(node) != ReduceKind::Sum || node.type.element == ElementType::U8)
      llvm::erase_if(rule, [](const Factor &factor) { return !factor.result; });
    return rule;
  }

  static Cost cost(const Node &node) { return {node.inputType(0).elementCount(), 1, 0.6}; }

  static Value gradient(Builder &b, const Node &node, Value dResult, int) {
    Value x = node.inputs[0];
    llvm::ArrayRef<int64_t> axes = node.attributes.ints("axes");
    auto spread = [&](Value reduced) { return b.broadcastOver(reduced, x->type.shape, axes); };
    auto countOf = [&](Value condition) { return b.sum(b.cast(condition, x->type.element), axes); };
    if (kindOf(node) == ReduceKind::Sum)
      return spread(dResult);
    if (kindOf(node) != ReduceKind::Product) { // Ties share the gradient equally.
      Value isExtreme = b.equal(x, spread(&node));
      return b.mask(isExtreme, spread(b.div(dResult, countOf(isExtreme))));
    }
    // The product of the other elements, without dividing by a zero.
    Value isZero = b.apply(ScalarOp::Equal, x, 0), nonzero = b.select(isZero, b.splatLike(x, 1), x);
    Value othersAreNonzero = b.equal(spread(countOf(isZero)), b.cast(isZero, x->type.element));
    return b.mask(othersAreNonzero,
                  b.div(spread(b.mul(dResult, b.reduce(ReduceKind::Product, nonzero, axes))), nonzero));
  }

  static KernelValue element(KernelContext &k, const Node &node, Index index) {
    const TensorType &from = node.inputType(0);
    llvm::ArrayRef<int64_t> axes = node.attributes.ints("axes");
    return k.reduce(kindOf(node), dropAxes(from.shape, axesOf(from.rank(), axes)), [&](Index inner) {
      KernelIndex source(index);
      for (auto [axis, position] : llvm::zip(axes, inner))
        source.insert(source.begin() + axis, position);
      return k.element(node.inputs[0], source);
    });
  }
};

} // namespace

constinit const OpDef reduce = defineOp<Reduce>();

} // namespace allot::ops
