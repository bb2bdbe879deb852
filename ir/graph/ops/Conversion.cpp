#include "ir/graph/Layout.h"
#include "ir/graph/ops/Define.h"

namespace allot::ops {
namespace {

/// Moves a tensor from its operand's group and cut to its own. `from` and `to` name the reduction of a side
/// that is partial, with ":across" or ":within" if only one axis of a grid is. `parameters` marks a move of
/// weights out of their home, `boundary` a move that only a region's edge asks for, and conversions with the
/// same `pack` are launched as one.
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
    if (!namesPartialSide(from, *node.inputs[0]) || !namesPartialSide(to, node) || to.starts_with("max") ||
        (from.starts_with("max") && !to.empty()))
      return typeError(node, "a partial side is a sum or a maximum, and is not split");
    if (Layout before = sourceLayout(node), after = targetLayout(node); !isDirectConversion(before, after))
      return before.isUniform() && after.isUniform()
                 ? typeError(node, "it cannot cut one axis in two ways", "convert to a replicated copy first")
                 : typeError(node, "it cannot make this change on a grid in one move",
                             "change one axis of the grid at a time");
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
