#include "ir/graph/ops/Define.h"

namespace allot::ops {
namespace {

struct Matmul : OpDefaults {
  static constexpr llvm::StringLiteral name = "matmul";
  static constexpr OpKind kind = OpKind::Library;
  static constexpr int minInputs = 2;

  static llvm::Expected<TensorType> inferType(const Node &node) {
    ALLOT_TRY(checkLibraryTypes(node));
    const TensorType &lhs = node.inputType(0), &rhs = node.inputType(1);
    if (lhs.rank() < 2 || lhs.rank() != rhs.rank() ||
        llvm::ArrayRef(lhs.shape).drop_back(2) != llvm::ArrayRef(rhs.shape).drop_back(2))
      return typeError(node, "they need equal batch axes and two more");
    if (lhs.dim(-1) != rhs.dim(-2))
      return nodeError(*node.origin, "cannot multiply " + lhs.str() + " by " + rhs.str(),
                       "make the columns of the first input equal the rows of the second");
    return lhs.withDim(-1, rhs.dim(-1));
  }

  /// Splitting k leaves every device a partial sum; the other factors split freely.
  static FactorRule factors(const Node &node) {
    FactorRule rule = axisFactors(node);
    int rows = node.type.rank() - 2, columns = rows + 1;
    rule[rows].operands[1].reset();
    rule[columns].operands[0].reset();
    rule.push_back(
        {.size = node.inputType(0).dim(-1).size, .operands = {FactorSite{columns}, FactorSite{rows}}});
    return rule;
  }

  static Cost cost(const Node &node) {
    return {node.type.elementCount() * node.inputType(0).dim(-1).size, 2, 1};
  }

  static Value gradient(Builder &b, const Node &node, Value dResult, int operand) {
    Value other = b.swapLastTwo(node.inputs[1 - operand]);
    return operand == 0 ? b.matmul(dResult, other) : b.matmul(other, dResult);
  }
};

} // namespace

constinit const OpDef matmul = defineOp<Matmul>();

} // namespace allot::ops
