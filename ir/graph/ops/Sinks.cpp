// Ops that are kept for their effect.
#include "ir/graph/ops/Define.h"
#include "ir/plan/Plan.h"

namespace allot::ops {
namespace {

struct SinkRules : OpDefaults, NotDifferentiable {
  static constexpr bool hasEffect = true;
  static llvm::Expected<TensorType> inferType(const Node &node) { return node.inputType(0); }
  static FactorRule factors(const Node &node) { return axisFactors(node); }
  static Cost cost(const Node &) { return {}; }
};

struct Assign : SinkRules {
  static constexpr llvm::StringLiteral name = "assign";
  static constexpr OpKind kind = OpKind::Access;
  static constexpr std::array attributes{AttributeSpec{"name", AttributeKind::Text}};
};

/// Hands the runtime each device's own verdict; see `plan::Check`.
struct Check : SinkRules {
  static constexpr llvm::StringLiteral name = "check";
  static constexpr OpKind kind = OpKind::Sink;
  static constexpr std::array attributes{AttributeSpec{"subject", AttributeKind::Text},
                                         AttributeSpec{"problem", AttributeKind::Text},
                                         AttributeSpec{"remedy", AttributeKind::Text}};
  static llvm::Expected<TensorType> inferType(const Node &node) {
    if (node.inputType(0) != TensorType{ElementType::I64})
      return typeError(node, "it takes an i64 scalar");
    return node.inputType(0);
  }
};

struct CheckRange : SinkRules {
  static constexpr llvm::StringLiteral name = "check_range";
  static constexpr OpKind kind = OpKind::Composite;
  static constexpr std::array attributes{
      AttributeSpec{"min", AttributeKind::Integer}, AttributeSpec{"max", AttributeKind::Integer},
      AttributeSpec{"except", AttributeKind::Integer, false}, AttributeSpec{"subject", AttributeKind::Text},
      AttributeSpec{"remedy", AttributeKind::Text}};
  static llvm::Expected<TensorType> inferType(const Node &node) {
    if (isFloat(node.inputType(0).element))
      return typeError(node, "a " + node.attributes.text("subject") + " is an integer", "give it as int64");
    return TensorType{ElementType::I64};
  }
  static FactorRule factors(const Node &node) {
    return reductionFactors(node, axesOf(node.inputType(0).rank()));
  }
  static Cost cost(const Node &node) { return {node.inputType(0).elementCount(), 4, 1}; }
  static Value expand(Builder &b, const Node &node, llvm::ArrayRef<Value> inputs) {
    Value x = b.cast(inputs[0], ElementType::I64);
    auto all = [&](int64_t value) {
      return b.splat(Scalar::fromInteger(ElementType::I64, value), x->type.shape);
    };
    int64_t min = node.attributes.integer("min"), max = node.attributes.integer("max");
    Value isGood = b.apply(ScalarOp::And, {b.apply(ScalarOp::LessEqual, {all(min), x}),
                                           b.apply(ScalarOp::LessEqual, {x, all(max)})});
    if (node.attributes.has("except"))
      isGood = b.apply(ScalarOp::Or, {isGood, b.equal(x, all(node.attributes.integer("except")))});
    Value verdicts =
        b.select(isGood, all(plan::Check::passed), b.apply(ScalarOp::Max, {x, all(plan::Check::passed + 1)}));
    Attributes words;
    words.setText("subject", node.attributes.text("subject"))
        .setText("remedy", node.attributes.text("remedy"));
    words.setText("problem", "is outside " + std::to_string(min) + " to " + std::to_string(max));
    return b.create(check, b.reduce(ReduceKind::Max, verdicts, axesOf(x->type.rank())), words);
  }
};

} // namespace

constinit const OpDef assign = defineOp<Assign>(), check = defineOp<Check>(),
                      checkRange = defineOp<CheckRange>();

} // namespace allot::ops
