#include "ir/graph/Layout.h"
#include "ir/graph/ops/Define.h"

namespace allot::ops {
namespace {

/// Moves a tensor from its operand's group and cut to its own. `from` and `to` name the reduction of a side
/// that is partial. `parameters` marks a move of weights out of their home, `boundary` a move that only a
/// region's edge asks for, and conversions with the same `pack` are launched as one.
struct Convert : OpDefaults {
  static constexpr llvm::StringLiteral name = "convert";
  static constexpr OpKind kind = OpKind::Conversion;
  static constexpr bool statesType = true;
  static constexpr std::array attributes{AttributeSpec{"from", AttributeKind::Text, false},
                                         AttributeSpec{"to", AttributeKind::Text, false},
                                         AttributeSpec{"parameters", AttributeKind::Integer, false},
                                         AttributeSpec{"boundary", AttributeKind::Integer, false},
                                         AttributeSpec{"pack", AttributeKind::Integer, false}};

  static llvm::Expected<TensorType> inferType(const Node &node) {
    const TensorType &source = node.inputType(0);
    llvm::StringRef from = node.attributes.text("from"), to = node.attributes.text("to");
    if (node.group.empty() || node.inputs[0]->group.empty() || source.whole() != node.type.whole())
      return typeError(node, "it moves a placed tensor, and cannot make it " + node.type.str());
    if ((!from.empty() && ((from != "sum" && from != "max") || source.splitAxis() >= 0)) ||
        (!to.empty() && (to != "sum" || from == "max" || node.type.splitAxis() >= 0)))
      return typeError(node, "a partial side is a sum or a maximum, and is not split");
    if (!isDirectConversion(sourceLayout(node), targetLayout(node)))
      return typeError(node, "it cannot cut one axis in two ways", "convert to a replicated copy first");
    return node.type;
  }
  /// Placement inserts and prices conversions itself.
  static FactorRule factors(const Node &) { return {}; }
  static Cost cost(const Node &) { return {}; }
  static Value gradient(Builder &b, const Node &node, Value dResult, int) {
    return allot::convert(b, dResult, targetLayout(node).dual(), sourceLayout(node).dual());
  }
};

} // namespace

constinit const OpDef convert = defineOp<Convert>();

} // namespace allot::ops
