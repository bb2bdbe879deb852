#include "ir/graph/ops/Define.h"

#include <numbers>

namespace allot::ops {
namespace {

using enum ScalarOp;

/// At a tie each side gets half, as in PyTorch.
Value extremeGradient(Builder &b, Value own, Value other, Value result, Value dResult) {
  return b.select(b.equal(own, other), b.scale(dResult, 0.5), b.mask(b.equal(own, result), dResult));
}

Value powerGradient(Builder &b, const Node &node, Value dResult, int operand) {
  Value base = node.inputs[0], exponent = node.inputs[1];
  if (operand == 1) {
    // As in PyTorch, it is 0 at a base of 0, unless the power is infinite there.
    Value isFinite = b.apply(LessEqual, {b.splatLike(exponent, 0), exponent});
    Value vanishes = b.apply(And, {b.apply(Equal, base, 0), isFinite});
    return b.select(vanishes, b.splatLike(base, 0), b.mul(b.mul(dResult, &node), b.apply(Log, base)));
  }
  Value slope = b.mul(exponent, b.apply(Pow, {base, b.apply(Sub, exponent, 1)}));
  return b.select(b.apply(Equal, exponent, 0), b.splatLike(base, 0), b.mul(dResult, slope));
}

Value scalarGradient(ScalarOp op, Builder &b, const Node &node, Value d, int operand) {
  Value x = node.inputs[0], y = &node;
  auto oneMinus = [&](Value value) { return b.sub(b.splatLike(value, 1), value); };
  switch (op) {
  case Neg:
    return b.apply(Neg, d);
  case Abs:
    return b.mul(d, b.apply(Sign, x));
  case Exp:
    return b.mul(d, y);
  case Log:
    return b.div(d, x);
  case Log1p:
    return b.div(d, b.apply(Add, x, 1));
  case Sqrt:
    return b.div(d, b.scale(y, 2));
  case Tanh:
    return b.mul(d, oneMinus(b.mul(y, y)));
  case Sigmoid:
    return b.mul(d, b.mul(y, oneMinus(y)));
  case Erf:
    return b.mul(d, b.scale(b.apply(Exp, b.apply(Neg, b.mul(x, x))), 2 * std::numbers::inv_sqrtpi));
  case Sin:
    return b.mul(d, b.apply(Cos, x));
  case Cos:
    return b.apply(Neg, b.mul(d, b.apply(Sin, x)));
  case Add:
    return d;
  case Sub:
    return operand == 0 ? d : b.apply(Neg, d);
  case Mul:
    return b.mul(d, node.inputs[1 - operand]);
  case Div:
    return operand == 0 ? b.div(d, node.inputs[1]) : b.apply(Neg, b.mul(b.div(d, node.inputs[1]), y));
  case Rem:
    return operand == 0 ? d : b.mul(d, b.apply(Round, b.div(b.sub(y, x), node.inputs[1])));
  case Pow:
    return powerGradient(b, node, d, operand);
  case Max:
  case Min:
    return extremeGradient(b, node.inputs[operand], node.inputs[1 - operand], y, d);
  case Select:
    return operand == 1 ? b.mask(x, d) : b.select(x, b.splatLike(d, 0), d);
  case Cast:
    return b.cast(d, x->type.element);
  case Sign:
  case Floor:
  case Ceil:
  case Round:
    return b.splatLike(x, 0);
  case Equal:
  case Less:
  case LessEqual:
  case Not:
  case And:
  case Or:
  case Xor:
  case ShiftRight:
    return nullptr;
  }
  llvm_unreachable("unknown scalar op");
}

llvm::Expected<TensorType> scalarType(ScalarOp op, const Node &node) {
  const TensorType &last = node.inputs.back()->type;
  for (auto [position, input] : llvm::enumerate(node.inputs)) {
    if (input->type.shape != last.shape)
      return typeError(node, "the shapes differ");
    if (input->type.element != (op == Select && position == 0 ? ElementType::Bool : last.element))
      return typeError(node, "the element types do not match", "cast the operands to one type");
  }
  // Kernels do the arithmetic of BF16 in F32.
  if (!accepts(op, last.element == ElementType::BF16 ? ElementType::F32 : last.element))
    return typeError(node, "it is not defined for " + nameOf(last.element), "cast the operands first");
  if (op == Cast)
    return last.withElement(node.type.element);
  return isComparison(op) ? last.withElement(ElementType::Bool) : last;
}

double scalarFlops(ScalarOp op) {
  if (op == Div || op == Sqrt)
    return 4;
  return llvm::is_contained({Exp, Log, Log1p, Tanh, Erf, Sin, Cos, Sigmoid, Pow, Rem}, op) ? 20 : 1;
}

template <ScalarOp Op> struct Elementwise : OpDefaults {
  /// `elementwise` fills in the name and the operand count.
  static constexpr llvm::StringLiteral name = "";
  static constexpr OpKind kind = OpKind::Map;
  static constexpr bool statesType = Op == Cast;
  static llvm::Expected<TensorType> inferType(const Node &node) { return scalarType(Op, node); }
  static FactorRule factors(const Node &node) { return axisFactors(node); }
  static Cost cost(const Node &node) { return fusedCost(node, scalarFlops(Op)); }
  static Value gradient(Builder &b, const Node &node, Value dResult, int operand) {
    return scalarGradient(Op, b, node, dResult, operand);
  }
  static KernelValue element(KernelContext &k, const Node &node, Index index) {
    llvm::SmallVector<KernelValue, 3> arguments;
    for (Value input : node.inputs)
      arguments.push_back(k.element(input, index));
    return Op == Cast ? k.cast(arguments[0], node.type.element) : k.apply(Op, arguments);
  }
};

struct IdentityRules : OpDefaults {
  static llvm::Expected<TensorType> inferType(const Node &node) { return node.inputType(0); }
  static FactorRule factors(const Node &node) { return axisFactors(node); }
  static Cost cost(const Node &) { return {}; }
  static KernelValue element(KernelContext &k, const Node &node, Index index) {
    return k.element(node.inputs[0], index);
  }
};

struct StopGradient : IdentityRules, NotDifferentiable {
  static constexpr llvm::StringLiteral name = "stop_gradient";
  static constexpr OpKind kind = OpKind::View;
};

/// Its first operand, as a value that no pass sees through, and that is read only once the second has been
/// computed. Work on it therefore runs again, and late, where an equal node would have been shared.
struct Barrier : IdentityRules {
  static constexpr llvm::StringLiteral name = "barrier";
  static constexpr OpKind kind = OpKind::Map;
  static constexpr int minInputs = 2;
  static FactorRule factors(const Node &node) {
    FactorRule rule = axisFactors(node);
    for (Factor &factor : rule)
      if (node.inputType(1).shape != node.type.shape)
        factor.operands[1].reset();
    return rule;
  }
  static Value gradient(Builder &, const Node &, Value dResult, int) { return dResult; }
};

/// The same values in a buffer of their own, with the axes in memory in `order`. Code generation inserts
/// these.
struct Copy : IdentityRules {
  static constexpr llvm::StringLiteral name = "copy";
  static constexpr OpKind kind = OpKind::Map;
  static constexpr std::array attributes{AttributeSpec{"order", AttributeKind::Ints}};
  static llvm::Expected<TensorType> inferType(const Node &node) {
    llvm::ArrayRef<int64_t> order = node.attributes.ints("order");
    Ints axes = axesOf(node.inputType(0).rank());
    if (!std::ranges::is_permutation(order, axes))
      return typeError(node, "the order does not name each axis once");
    return node.inputType(0);
  }
  static Value gradient(Builder &, const Node &, Value dResult, int) { return dResult; }
};

/// Not `max`, because its gradient needs only its result, which lets a library call absorb it.
struct Relu : IdentityRules {
  static constexpr llvm::StringLiteral name = "relu";
  static constexpr OpKind kind = OpKind::Map;
  static llvm::Expected<TensorType> inferType(const Node &node) { return scalarType(Max, node); }
  static Cost cost(const Node &node) { return fusedCost(node, 1); }
  static Value gradient(Builder &b, const Node &node, Value dResult, int) {
    return b.mask(b.less(b.splatLike(&node, 0), &node), dResult);
  }
  static KernelValue element(KernelContext &k, const Node &node, Index index) {
    return k.apply(Max, {k.element(node.inputs[0], index), k.zero(node.type.element)});
  }
};

} // namespace

constinit const OpDef relu = defineOp<Relu>(), stopGradient = defineOp<StopGradient>(),
                      copy = defineOp<Copy>(), barrier = defineOp<Barrier>();

const OpDef &elementwise(ScalarOp op) {
  static const auto table = []<size_t... Ops>(std::index_sequence<Ops...>) {
    std::array defs{defineOp<Elementwise<static_cast<ScalarOp>(Ops)>>()...};
    for (auto [position, def] : llvm::enumerate(defs)) {
      def.name = nameOf(static_cast<ScalarOp>(position));
      def.minInputs = def.maxInputs = arityOf(static_cast<ScalarOp>(position));
    }
    return defs;
  }(std::make_index_sequence<scalarOpCount>());
  return table[static_cast<size_t>(op)];
}

} // namespace allot::ops
