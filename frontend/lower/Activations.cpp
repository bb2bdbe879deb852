#include "frontend/lower/Activations.h"

#include <cmath>
#include <numbers>

// The gradient of a `select` sends zeros down the branch not taken, and zero times infinity is NaN. So a
// branch that can overflow gets a harmless operand wherever it is not taken.
namespace allot::frontend {

static Value isAbove(Builder &b, Value x, double bound) { return b.less(b.splatLike(x, bound), x); }

static Value replaceWhere(Builder &b, Value condition, double replacement, Value x) {
  return b.select(condition, b.splatLike(x, replacement), x);
}

Value leakyRelu(Builder &b, Value x, Value slope) { return b.select(isAbove(b, x, 0), x, b.mul(x, slope)); }

// exp(x) - 1 would lose the digits of a small x.
Value expMinusOne(Builder &b, Value x) {
  Value ratio = b.apply(ScalarOp::Tanh, {b.scale(x, 0.5)});
  return b.mul(ratio, b.apply(ScalarOp::Add, b.apply(ScalarOp::Exp, {x}), 1));
}

Value elu(Builder &b, Value x, double alpha) {
  Value positive = isAbove(b, x, 0);
  Value decay = expMinusOne(b, replaceWhere(b, positive, 0, x));
  return b.select(positive, x, b.scale(decay, alpha));
}

Value gelu(Builder &b, Value x, bool tanhApproximation) {
  Value gate = nullptr;
  if (tanhApproximation) {
    Value cubic = b.add(x, b.scale(b.mul(x, b.mul(x, x)), 0.044715));
    gate = b.apply(ScalarOp::Tanh, {b.scale(cubic, std::sqrt(2 / std::numbers::pi))});
  } else {
    gate = b.apply(ScalarOp::Erf, {b.scale(x, 1 / std::numbers::sqrt2)});
  }
  return b.mul(b.scale(x, 0.5), b.apply(ScalarOp::Add, gate, 1));
}

Value softplus(Builder &b, Value x, double linearFrom) {
  Value linear = isAbove(b, x, linearFrom);
  Value growth = b.apply(ScalarOp::Exp, {replaceWhere(b, linear, 0, x)});
  return b.select(linear, x, b.apply(ScalarOp::Log1p, {growth}));
}

Value mish(Builder &b, Value x) { return b.mul(x, b.apply(ScalarOp::Tanh, {softplus(b, x)})); }

Value hardSigmoid(Builder &b, Value x, double slope, double offset) {
  return hardTanh(b, b.apply(ScalarOp::Add, b.scale(x, slope), offset), 0, 1);
}

Value hardSwish(Builder &b, Value x) {
  return b.mul(x, b.apply(ScalarOp::Div, hardTanh(b, b.apply(ScalarOp::Add, x, 3), 0, 6), 6));
}

Value clamp(Builder &b, Value x, Value low, Value high) {
  if (low)
    x = b.select(b.less(x, low), low, x);
  return high ? b.select(b.less(high, x), high, x) : x;
}

Value hardTanh(Builder &b, Value x, double low, double high) {
  Value raised = replaceWhere(b, b.apply(ScalarOp::LessEqual, x, low), low, x);
  return replaceWhere(b, b.apply(ScalarOp::LessEqual, {b.splatLike(x, high), x}), high, raised);
}

Value rootOfSum(Builder &b, Value sum) {
  Value isZero = b.apply(ScalarOp::Equal, sum, 0);
  return replaceWhere(b, isZero, 0, b.apply(ScalarOp::Sqrt, {replaceWhere(b, isZero, 1, sum)}));
}

Value maskedSoftmax(Builder &b, Value scores, int64_t axis) {
  if (b.failed())
    return scores;
  Value largest = b.reduce(ReduceKind::Max, b.stopGradient(scores), {axis});
  Value empty = b.broadcastOver(b.apply(ScalarOp::Equal, largest, -INFINITY), scores->type.shape, {axis});
  Value any = b.apply(ScalarOp::Not, {empty});
  return b.mask(any, b.softmax(b.mask(any, scores), axis));
}

} // namespace allot::frontend
