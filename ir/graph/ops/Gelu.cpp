// GELU in its tanh form, kept whole because cuBLASLt computes it and its gradient after a product.
#include "ir/support/Gelu.h"

#include "ir/graph/ops/Define.h"

namespace allot::ops {
namespace {

struct GeluRules : OpDefaults {
  static constexpr OpKind kind = OpKind::Map;
  static llvm::Expected<TensorType> inferType(const Node &node) {
    ALLOT_TRY(checkLibraryTypes(node));
    if (node.inputs.back()->type != node.inputType(0))
      return typeError(node, "the shapes differ");
    return node.inputType(0);
  }
  static FactorRule factors(const Node &node) { return axisFactors(node); }

  static KernelValue number(KernelContext &k, double value) {
    return k.constant(Scalar::fromReal(ElementType::F32, value));
  }
  static KernelValue operand(KernelContext &k, const Node &node, int position, Index index) {
    return k.cast(k.element(node.inputs[position], index), ElementType::F32);
  }
  /// `geluScale` · (1 + `cubic` · x²)
  static KernelValue quadratic(KernelContext &k, KernelValue x, double cubic) {
    KernelValue square = k.mul(x, x), term = k.mul(square, number(k, geluScale * cubic));
    return k.add(term, number(k, geluScale));
  }
  /// The share of x that passes. (1 + tanh u) / 2 is the sigmoid of 2u, which keeps its digits where it is
  /// small.
  static KernelValue gate(KernelContext &k, KernelValue x) {
    KernelValue u = k.mul(x, quadratic(k, x, geluCubic));
    return k.apply(ScalarOp::Sigmoid, k.add(u, u));
  }
};

struct Gelu : GeluRules {
  static constexpr llvm::StringLiteral name = "gelu";
  static Cost cost(const Node &node) { return fusedCost(node, 26); }
  static Value gradient(Builder &b, const Node &node, Value dResult, int) {
    return b.create(geluGradient, {dResult, node.inputs[0]});
  }
  static KernelValue element(KernelContext &k, const Node &node, Index index) {
    KernelValue x = operand(k, node, 0, index);
    return k.cast(k.mul(x, gate(k, x)), node.type.element);
  }
};

/// Takes the gradient of a `gelu`'s result, and its operand. Models do not contain it, so it is never
/// differentiated.
struct GeluGradient : GeluRules, NotDifferentiable {
  static constexpr llvm::StringLiteral name = "gelu_gradient";
  static constexpr int minInputs = 2;
  static Cost cost(const Node &node) { return fusedCost(node, 34); }
  static KernelValue element(KernelContext &k, const Node &node, Index index) {
    KernelValue x = operand(k, node, 1, index), open = gate(k, x);
    KernelValue bend = k.mul(open, k.sub(number(k, 1), open));
    KernelValue growth = k.mul(k.add(x, x), bend);
    KernelValue slope = k.add(open, k.mul(growth, quadratic(k, x, 3 * geluCubic)));
    return k.cast(k.mul(operand(k, node, 0, index), slope), node.type.element);
  }
};

} // namespace

constinit const OpDef gelu = defineOp<Gelu>(), geluGradient = defineOp<GeluGradient>();

} // namespace allot::ops
