#include "frontend/lower/Activations.h"
#include "frontend/lower/Layers.h"
#include "frontend/lower/Trigonometry.h"
#include "frontend/onnx/OnnxNode.h"
#include "ir/graph/Ops.h"

#include <limits>

namespace allot::frontend {
namespace {

using BinaryFunction = std::function<Value(Builder &, Value, Value)>;

/// For an operator that is a function of its one input and its attributes.
template <class Function> OnnxOperator unary(Function function) {
  return {
      [=](OnnxNode &node, Builder &b) -> llvm::Expected<Value> { return function(node, b, node.input(0)); }};
}

OnnxOperator unary(ScalarOp op) {
  return unary([op](OnnxNode &, Builder &b, Value x) { return b.apply(op, {x}); });
}

/// Folds any number of inputs from the left.
OnnxOperator binary(BinaryFunction function) {
  return {[function = std::move(function)](OnnxNode &node, Builder &b) -> llvm::Expected<Value> {
    if (node.has("axis"))
      return node.fail("broadcasting along an axis ended with opset 6",
                       "convert the model to opset 7 or later");
    ALLOT_ASSIGN(std::vector<Value> inputs, node.inputs());
    Value result = inputs[0];
    for (Value input : llvm::drop_begin(inputs))
      result = function(b, result, input);
    return result;
  }};
}

OnnxOperator binary(ScalarOp op, bool swapped = false) {
  return binary(
      [=](Builder &b, Value x, Value y) { return swapped ? b.apply(op, {y, x}) : b.apply(op, {x, y}); });
}

/// The root of a sum is how exporters write a norm.
Value squareRoot(Builder &b, Value x) {
  Value source = x;
  while (source->is(ops::reshape))
    source = source->inputs[0];
  bool isSum = source->is(ops::reduce) && source->attributes.text("kind") == nameOf(ReduceKind::Sum);
  return isSum ? rootOfSum(b, x) : b.apply(ScalarOp::Sqrt, {x});
}

llvm::Expected<Value> lowerPow(OnnxNode &node, Builder &b) {
  Value x = node.input(0), exponent = node.input(1);
  ElementType element = x->type.element;
  if (exponent->type.elementCount() == 1 && exponent->type.rank() <= x->type.rank()) {
    std::optional<double> constant = node.knownScalar(exponent);
    if (constant == 1)
      return x;
    if (constant == 2 || constant == 3)
      return constant == 2 ? b.mul(x, x) : b.mul(b.mul(x, x), x);
    if (constant == 0.5 && isFloat(element))
      return squareRoot(b, x);
  }
  ElementType working = isFloat(element) ? element : ElementType::F64;
  Value base = b.cast(x, working);
  return b.cast(b.apply(ScalarOp::Pow, {base, b.cast(exponent, working)}), element);
}

/// A size modulo a positive number, as a formula in lengths. The general way compares the remainder with 0,
/// which a length leaves open.
std::optional<Extent> lengthModulo(const OnnxNode &node) {
  std::optional<double> divisor = node.knownScalar(node.input(1));
  const std::vector<SymbolicScalar> *known = node.known(node.input(0));
  if (!known || known->size() != 1 || !known->front().lengths || isFloat(node.input(0)->type.element) ||
      !divisor || *divisor < 1 || *divisor > maxElementScale)
    return std::nullopt;
  Extent size = known->front().extent(), period = static_cast<int64_t>(*divisor);
  std::optional<Extent> quotient = divideExtents(size, period);
  return quotient ? subtractExtents(size, *quotient * period) : std::nullopt;
}

llvm::Expected<Value> lowerMod(OnnxNode &node, Builder &b) {
  Value divisor = node.input(1), remainder = b.apply(ScalarOp::Rem, {node.input(0), divisor});
  if (node.flag("fmod"))
    return remainder;
  if (std::optional<Extent> size = lengthModulo(node))
    return b.broadcastTo(b.size(*size, remainder->type.element), remainder->type.shape);
  // Otherwise the result has the sign of the divisor.
  Value negative = b.apply(ScalarOp::Less, remainder, 0);
  Value agrees = b.equal(negative, b.apply(ScalarOp::Less, divisor, 0));
  Value isDone = b.apply(ScalarOp::Or, {agrees, b.apply(ScalarOp::Equal, remainder, 0)});
  return b.select(isDone, remainder, b.add(remainder, divisor));
}

llvm::Expected<Value> lowerClip(OnnxNode &node, Builder &b) {
  Value x = node.input(0);
  auto bound = [&](llvm::StringRef name, size_t input) {
    return node.has(name) ? b.splat(Scalar::fromReal(x->type.element, node.real(name))) : node.input(input);
  };
  Value low = bound("min", 1), high = bound("max", 2);
  // ReLU6 and clamp both export as Clip, and differ in their gradients on the bounds.
  if (low && high && node.knownScalar(low) == 0 && node.knownScalar(high) == 6)
    return hardTanh(b, x, 0, 6);
  return clamp(b, x, low, high);
}

llvm::Expected<Value> lowerGelu(OnnxNode &node, Builder &b) {
  ALLOT_ASSIGN(int approximation, node.choice("approximate", {"none", "tanh"}));
  return gelu(b, node.input(0), approximation == 1);
}

llvm::Expected<Value> lowerCast(OnnxNode &node, Builder &b) {
  ALLOT_ASSIGN(ElementType element, node.elementType("to"));
  return b.cast(node.input(0), element);
}

llvm::Expected<Value> lowerMean(OnnxNode &node, Builder &b) {
  ALLOT_ASSIGN(std::vector<Value> inputs, node.inputs());
  ALLOT_ASSIGN(Value sum, binary(ScalarOp::Add).lower(node, b));
  return b.apply(ScalarOp::Div, sum, static_cast<double>(inputs.size()));
}

Value isInfinite(OnnxNode &node, Builder &b, Value x) {
  auto detect = [&](llvm::StringRef attribute, double sign) {
    // Nothing equals NaN.
    using Limits = std::numeric_limits<double>;
    return b.apply(ScalarOp::Equal, x,
                   node.flag(attribute, true) ? sign * Limits::infinity() : Limits::quiet_NaN());
  };
  Value positive = detect("detect_positive", 1);
  return b.apply(ScalarOp::Or, {positive, detect("detect_negative", -1)});
}

/// 0 unless the node is in training mode, in the training graph.
llvm::Expected<double> activeRatio(const OnnxNode &node) {
  Scalar trainingMode;
  if (node.input(2)) {
    ALLOT_ASSIGN(trainingMode, node.scalar(2));
  }
  node.countMode(&ModelSummary::dropouts, trainingMode.toReal() != 0);
  if (trainingMode.toReal() == 0 || !node.training())
    return 0;
  if (!node.input(1))
    return 0.5;
  ALLOT_ASSIGN(Scalar ratio, node.scalar(1));
  return ratio.toReal();
}

llvm::Expected<Value> lowerDropout(OnnxNode &node, Builder &b) {
  Value x = node.input(0);
  ALLOT_ASSIGN(double ratio, activeRatio(node));
  int64_t stream = node.newRandomStream();
  auto drop = [&](Value value) { return ratio == 0 ? value : b.dropout(value, ratio, stream); };
  if (node.hasOutput(1))
    node.setOutput(
        1, {b.cast(drop(b.splatLike(x, 1)), node.opset() < 10 ? x->type.element : ElementType::Bool)});
  return drop(x);
}

/// Exporters write attention's softmax as where(isnan(s), 0, s), for rows that are masked whole. That hides
/// the NaN from the result, but not from the gradient.
bool zeroesNanOfSoftmax(const OnnxNode &node) {
  Value condition = node.input(0), scores = node.input(2);
  if (!scores->is(ops::softmax) || scores->attributes.has("log") || node.knownScalar(node.input(1)) != 0 ||
      node.input(1)->type.rank() > scores->type.rank() || node.input(1)->type.elementCount() != 1 ||
      !condition->is(ops::elementwise(ScalarOp::Not)))
    return false;
  Value isNumber = condition->inputs[0];
  return isNumber->is(ops::elementwise(ScalarOp::Equal)) && llvm::count(isNumber->inputs, scores) == 2;
}

llvm::Expected<Value> lowerWhere(OnnxNode &node, Builder &b) {
  if (node.training() && zeroesNanOfSoftmax(node))
    return maskedSoftmax(b, node.input(2)->inputs[0], node.input(2)->attributes.integer("axis"));
  return b.select(node.input(0), node.input(1), node.input(2));
}

void addTrigonometry(OperatorTable &table) {
  for (auto [name, function] : {std::pair("Tan", tangent),
                                {"Sinh", hyperbolicSine},
                                {"Cosh", hyperbolicCosine},
                                {"Atan", arcTangent},
                                {"Asin", arcSine},
                                {"Acos", arcCosine},
                                {"Asinh", inverseSinh},
                                {"Acosh", inverseCosh},
                                {"Atanh", inverseTanh}})
    table[name] = unary([function](OnnxNode &, Builder &b, Value x) { return function(b, x); });
}

void addActivations(OperatorTable &table) {
  table["Relu"] = unary([](OnnxNode &, Builder &b, Value x) {
    return isFloat(x->type.element) ? b.relu(x) : b.apply(ScalarOp::Max, x, 0);
  });
  table["LeakyRelu"] = unary([](OnnxNode &node, Builder &b, Value x) {
    return leakyRelu(b, x, b.splatLike(x, node.real("alpha", 0.01)));
  });
  table["PRelu"] = binary(leakyRelu);
  table["ThresholdedRelu"] = unary([](OnnxNode &node, Builder &b, Value x) {
    return b.mask(b.less(b.splatLike(x, node.real("alpha", 1)), x), x);
  });
  table["Elu"] = unary([](OnnxNode &node, Builder &b, Value x) { return elu(b, x, node.real("alpha", 1)); });
  table["Celu"] = unary([](OnnxNode &node, Builder &b, Value x) {
    double alpha = node.real("alpha", 1);
    return b.scale(elu(b, b.apply(ScalarOp::Div, x, alpha), 1), alpha);
  });
  table["Selu"] = unary([](OnnxNode &node, Builder &b, Value x) {
    return b.scale(elu(b, x, node.real("alpha", 1.6732632423543772)), node.real("gamma", 1.0507009873554805));
  });
  table["HardSigmoid"] = unary([](OnnxNode &node, Builder &b, Value x) {
    return hardSigmoid(b, x, node.real("alpha", 0.2), node.real("beta", 0.5));
  });
  table["HardSwish"] = unary([](OnnxNode &, Builder &b, Value x) { return hardSwish(b, x); });
  table["Swish"] = unary([](OnnxNode &node, Builder &b, Value x) {
    return b.mul(x, b.apply(ScalarOp::Sigmoid, {b.scale(x, node.real("alpha", 1))}));
  });
  table["Softplus"] = unary([](OnnxNode &, Builder &b, Value x) { return softplus(b, x); });
  table["Softsign"] = unary([](OnnxNode &, Builder &b, Value x) {
    return b.div(x, b.apply(ScalarOp::Add, b.apply(ScalarOp::Abs, {x}), 1));
  });
  table["Mish"] = unary([](OnnxNode &, Builder &b, Value x) { return mish(b, x); });
  table["Shrink"] = unary([](OnnxNode &node, Builder &b, Value x) {
    Value isLarge = b.less(b.splatLike(x, node.real("lambd", 0.5)), b.apply(ScalarOp::Abs, {x}));
    return b.mask(isLarge, b.sub(x, b.scale(b.apply(ScalarOp::Sign, {x}), node.real("bias"))));
  });
  table["Gelu"] = {lowerGelu};
  table["Clip"] = {lowerClip};
  table["Dropout"] = {lowerDropout, {1, 2}};
}

} // namespace

void addElementwiseOperators(OperatorTable &table) {
  using enum ScalarOp;
  using Named = std::initializer_list<std::pair<const char *, ScalarOp>>;
  for (auto [name, op] : Named{{"Abs", Abs},
                               {"Ceil", Ceil},
                               {"Cos", Cos},
                               {"Erf", Erf},
                               {"Exp", Exp},
                               {"Floor", Floor},
                               {"Log", Log},
                               {"Neg", Neg},
                               {"Not", Not},
                               {"BitwiseNot", Not},
                               {"Round", Round},
                               {"Sigmoid", Sigmoid},
                               {"Sign", Sign},
                               {"Sin", Sin},
                               {"Tanh", Tanh}})
    table[name] = unary(op);
  for (auto [name, op] : Named{{"Sub", Sub},
                               {"Mul", Mul},
                               {"Div", Div},
                               {"Sum", Add},
                               {"Max", Max},
                               {"Min", Min},
                               {"Equal", Equal},
                               {"Less", Less},
                               {"LessOrEqual", LessEqual},
                               {"And", And},
                               {"Or", Or},
                               {"Xor", Xor},
                               {"BitwiseAnd", And},
                               {"BitwiseOr", Or},
                               {"BitwiseXor", Xor}})
    table[name] = binary(op);
  table["Greater"] = binary(Less, /*swapped=*/true);
  table["GreaterOrEqual"] = binary(LessEqual, /*swapped=*/true);
  table["Add"] = binary(addBias);
  table["Mean"] = {lowerMean};
  table["Pow"] = {lowerPow};
  table["Mod"] = {lowerMod};
  table["Sqrt"] = unary([](OnnxNode &, Builder &b, Value x) { return squareRoot(b, x); });
  table["Reciprocal"] = unary([](OnnxNode &, Builder &b, Value x) { return b.div(b.splatLike(x, 1), x); });
  table["Erfc"] = unary([](OnnxNode &, Builder &b, Value x) {
    Value erf = b.apply(Erf, {x});
    return b.sub(b.splatLike(x, 1), erf);
  });
  table["Erfc"].limits = "No operator of ONNX, but tf2onnx writes it for Keras's GELU. Computed as 1 - erf";
  table["IsNaN"] = unary([](OnnxNode &, Builder &b, Value x) { return b.apply(Not, {b.equal(x, x)}); });
  table["IsInf"] = unary(isInfinite);
  table["Cast"] = {lowerCast};
  table["CastLike"] = binary([](Builder &b, Value x, Value like) { return b.cast(x, like->type.element); });
  table["Where"] = {lowerWhere};
  addTrigonometry(table);
  addActivations(table);
}

} // namespace allot::frontend
