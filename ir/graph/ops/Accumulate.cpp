#include "ir/graph/ops/Define.h"

namespace allot::ops {
namespace {

/// Its operand, reduced over the micro-batches of a run. Its users run after the last of them. `gradient`
/// marks one that belongs to the backward pass.
struct Accumulate : OpDefaults, NotDifferentiable {
  static constexpr llvm::StringLiteral name = "accumulate";
  static constexpr OpKind kind = OpKind::Map;
  static constexpr std::array attributes{AttributeSpec{"kind", AttributeKind::Text},
                                         AttributeSpec{"gradient", AttributeKind::Integer, false}};

  static llvm::Expected<TensorType> inferType(const Node &node) {
    const TensorType &type = node.inputType(0);
    if (!llvm::is_contained({"sum", "max", "min"}, node.attributes.text("kind")))
      return typeError(node, "its kind is unknown", "use sum, max or min");
    if (type.elementCount().batchPower > 0 || type.element == ElementType::Bool ||
        type.element == ElementType::BF16)
      return typeError(node, "it takes no batch axis, bool or bf16", "reduce or cast the operand first");
    return type;
  }
  static FactorRule factors(const Node &node) { return axisFactors(node); }
  static Cost cost(const Node &node) { return {node.type.elementCount(), 1, 1}; }
  /// One micro-batch's term. Lowering combines it with what the result holds.
  static KernelValue element(KernelContext &k, const Node &node, Index index) {
    return k.element(node.inputs[0], index);
  }
};

} // namespace

constinit const OpDef accumulate = defineOp<Accumulate>();

} // namespace allot::ops
