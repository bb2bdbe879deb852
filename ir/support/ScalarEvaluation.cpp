#include "ir/support/ScalarEvaluation.h"

#include <llvm/Support/ErrorHandling.h>

#include <algorithm>
#include <cmath>

namespace allot {
namespace {

template <class Number> bool compare(ScalarOp op, Number a, Number b) {
  if (op == ScalarOp::Equal)
    return a == b;
  return op == ScalarOp::Less ? a < b : a <= b;
}

template <class Number> Number signOf(Number a) {
  if (a < 0)
    return -1;
  return a > 0 ? 1 : 0;
}

double evaluateReal(ScalarOp op, double a, double b) {
  switch (op) {
  case ScalarOp::Neg:
    return -a;
  case ScalarOp::Abs:
    return std::fabs(a);
  case ScalarOp::Sign:
    return signOf(a);
  case ScalarOp::Exp:
    return std::exp(a);
  case ScalarOp::Log:
    return std::log(a);
  case ScalarOp::Sqrt:
    return std::sqrt(a);
  case ScalarOp::Tanh:
    return std::tanh(a);
  case ScalarOp::Erf:
    return std::erf(a);
  case ScalarOp::Sin:
    return std::sin(a);
  case ScalarOp::Cos:
    return std::cos(a);
  case ScalarOp::Floor:
    return std::floor(a);
  case ScalarOp::Ceil:
    return std::ceil(a);
  case ScalarOp::Round:
    return std::nearbyint(a);
  case ScalarOp::Sigmoid:
    return std::exp(std::min(a, 0.0)) / (1 + std::exp(-std::fabs(a)));
  case ScalarOp::Log1p:
    return std::log1p(a);
  case ScalarOp::Add:
    return a + b;
  case ScalarOp::Sub:
    return a - b;
  case ScalarOp::Mul:
    return a * b;
  case ScalarOp::Div:
    return a / b;
  case ScalarOp::Rem:
    return std::fmod(a, b);
  case ScalarOp::Pow:
    return std::pow(a, b);
  case ScalarOp::Max:
    return b > a || std::isnan(b) ? b : a;
  case ScalarOp::Min:
    return b < a || std::isnan(b) ? b : a;
  default:
    llvm_unreachable("not an op on floats");
  }
}

/// The low bits of the result.
uint64_t evaluateInteger(ScalarOp op, ElementType type, int64_t a, int64_t b) {
  auto left = static_cast<uint64_t>(a);
  auto right = static_cast<uint64_t>(b);
  auto width = static_cast<uint64_t>(8 * sizeInBytes(type));
  switch (op) {
  case ScalarOp::Neg:
    return -left;
  case ScalarOp::Abs:
    return a < 0 ? -left : left;
  case ScalarOp::Sign:
    return signOf(a);
  case ScalarOp::Add:
    return left + right;
  case ScalarOp::Sub:
    return left - right;
  case ScalarOp::Mul:
    return left * right;
  case ScalarOp::Div:
    return b == 0 || b == -1 ? left * right : static_cast<uint64_t>(a / b);
  case ScalarOp::Rem:
    return b == 0 || b == -1 ? 0 : a % b;
  case ScalarOp::Max:
    return std::max(a, b);
  case ScalarOp::Min:
    return std::min(a, b);
  case ScalarOp::Not:
    return type == ElementType::Bool ? left ^ 1U : ~left;
  case ScalarOp::And:
    return left & right;
  case ScalarOp::Or:
    return left | right;
  case ScalarOp::Xor:
    return left ^ right;
  case ScalarOp::ShiftRight:
    return (left & (~uint64_t{0} >> (64 - width))) >> (right % width);
  default:
    llvm_unreachable("not an op on integers");
  }
}

} // namespace

Scalar evaluateScalarOp(ScalarOp op, ElementType resultType, llvm::ArrayRef<Scalar> arguments) {
  const Scalar &a = arguments.front();
  const Scalar &b = arguments.back();
  bool real = isFloat(a.type);
  if (op == ScalarOp::Select)
    return arguments[a.integer != 0 ? 1 : 2];
  if (op == ScalarOp::Cast)
    return real ? Scalar::fromReal(resultType, a.real) : Scalar::fromInteger(resultType, a.integer);
  if (isComparison(op))
    return Scalar::fromInteger(resultType,
                               real ? compare(op, a.real, b.real) : compare(op, a.integer, b.integer));
  if (real)
    return Scalar::fromReal(resultType, evaluateReal(op, a.real, b.real));
  return Scalar::fromInteger(resultType,
                             static_cast<int64_t>(evaluateInteger(op, a.type, a.integer, b.integer)));
}

} // namespace allot
