#include "frontend/lower/Trigonometry.h"

#include <numbers>

// As in Activations.cpp, a branch gets a harmless operand wherever it is not taken.
namespace allot::frontend {
namespace {

using enum ScalarOp;

Value oneMinus(Builder &b, Value x) { return b.sub(b.splatLike(x, 1), x); }
Value onePlus(Builder &b, Value x) { return b.apply(Add, x, 1); }
Value root(Builder &b, Value x) { return b.apply(Sqrt, {x}); }

/// 1 or -1, and never 0, so that a function that is built on |x| keeps its gradient at 0.
Value signOf(Builder &b, Value x) {
  Value isNegative = b.apply(Less, x, 0), minusOne = b.splatLike(x, -1);
  return b.select(isNegative, minusOne, b.splatLike(x, 1));
}

/// For `tangent` from -1 to 1. Halving the angle twice leaves a tangent below 0.2, where each term of
/// Taylor's series gains more than a digit.
Value smallArcTangent(Builder &b, Value tangent) {
  for (int halving = 0; halving < 2; ++halving)
    tangent = b.div(tangent, onePlus(b, root(b, onePlus(b, b.mul(tangent, tangent)))));
  int termCount = tangent->type.element == ElementType::F64 ? 12 : 6;
  auto coefficient = [](int term) { return (term % 2 == 0 ? 4.0 : -4.0) / (2 * term + 1); };
  Value square = b.mul(tangent, tangent), series = b.splatLike(tangent, coefficient(termCount - 1));
  for (int term = termCount - 2; term >= 0; --term)
    series = b.apply(Add, b.mul(series, square), coefficient(term));
  return b.mul(tangent, series);
}

/// `moderate(x)`, or log(2x) where both inverse hyperbolic functions equal that and x² could overflow.
Value logarithmicWhereLarge(Builder &b, Value x, llvm::function_ref<Value(Value)> moderate) {
  Value isLarge = b.less(b.splatLike(x, 0x1p28), x), harmless = b.splatLike(x, 2);
  Value large = b.apply(Add, b.apply(Log, {b.select(isLarge, x, harmless)}), std::numbers::ln2);
  return b.select(isLarge, large, moderate(b.select(isLarge, harmless, x)));
}

} // namespace

Value tangent(Builder &b, Value x) {
  Value sine = b.apply(Sin, {x});
  return b.div(sine, b.apply(Cos, {x}));
}

Value hyperbolicCosine(Builder &b, Value x) {
  Value growth = b.apply(Exp, {x});
  return b.scale(b.add(growth, b.apply(Exp, {b.apply(Neg, {x})})), 0.5);
}

// A difference of exponentials would lose the digits of a small x.
Value hyperbolicSine(Builder &b, Value x) {
  Value ratio = b.apply(Tanh, {x});
  return b.mul(ratio, hyperbolicCosine(b, x));
}

Value arcTangent(Builder &b, Value x) {
  Value one = b.splatLike(x, 1), isLarge = b.less(one, b.apply(Abs, {x}));
  Value reciprocal = b.div(one, b.select(isLarge, x, one));
  Value angle = smallArcTangent(b, b.select(isLarge, reciprocal, x));
  return b.select(isLarge, b.sub(b.scale(signOf(b, x), std::numbers::pi / 2), angle), angle);
}

// These two go by the tangent of half the angle.
Value arcSine(Builder &b, Value x) {
  Value below = root(b, oneMinus(b, x));
  Value cosine = b.mul(below, root(b, onePlus(b, x)));
  return b.scale(smallArcTangent(b, b.div(x, onePlus(b, cosine))), 2);
}

Value arcCosine(Builder &b, Value x) {
  Value below = root(b, oneMinus(b, x));
  return b.scale(arcTangent(b, b.div(below, root(b, onePlus(b, x)))), 2);
}

Value inverseSinh(Builder &b, Value x) {
  Value sign = signOf(b, x);
  return b.mul(sign, logarithmicWhereLarge(b, b.mul(sign, x), [&](Value size) {
                 Value square = b.mul(size, size);
                 Value rest = b.div(square, onePlus(b, root(b, onePlus(b, square))));
                 return b.apply(Log1p, {b.add(size, rest)});
               }));
}

Value inverseCosh(Builder &b, Value x) {
  return logarithmicWhereLarge(b, x, [&](Value size) {
    Value excess = b.apply(Sub, size, 1), below = root(b, excess);
    return b.apply(Log1p, {b.add(excess, b.mul(below, root(b, onePlus(b, size))))});
  });
}

Value inverseTanh(Builder &b, Value x) {
  Value rising = b.apply(Log1p, {x});
  return b.scale(b.sub(rising, b.apply(Log1p, {b.apply(Neg, {x})})), 0.5);
}

} // namespace allot::frontend
