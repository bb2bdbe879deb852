#include "frontend/onnx/SymbolicScalar.h"

#include "frontend/onnx/LengthArithmetic.h"
#include "ir/support/ScalarEvaluation.h"

#include <cmath>

namespace allot::frontend {
namespace {

/// No tensor has this many rows, so `min(B, INT_MAX)` is B.
constexpr long double largestBatch = 1 << 30;

/// Exact for every 64-bit integer.
long double valueAt(const SymbolicScalar &number, long double batch) {
  long double scale = isFloat(number.scale.type) ? static_cast<long double>(number.scale.real)
                                                 : static_cast<long double>(number.scale.integer);
  return scale * std::pow(batch, number.batchPower);
}

/// The ratio of two numbers is monotonic in the batch, so an order that holds at both ends holds between.
template <class Order> bool always(const SymbolicScalar &a, const SymbolicScalar &b, Order order) {
  return order(valueAt(a, 1), valueAt(b, 1)) && order(valueAt(a, largestBatch), valueAt(b, largestBatch));
}

std::optional<bool> compare(ScalarOp op, const SymbolicScalar &a, const SymbolicScalar &b) {
  if (std::isnan(a.scale.real) || std::isnan(b.scale.real))
    return false;
  bool below = always(a, b, std::less{}), above = always(a, b, std::greater{});
  bool atMost = always(a, b, std::less_equal{}), atLeast = always(a, b, std::greater_equal{});
  auto [holds, fails] = op == ScalarOp::Equal  ? std::pair(atMost && atLeast, below || above)
                        : op == ScalarOp::Less ? std::pair(below, atLeast)
                                               : std::pair(atMost, above);
  return holds || fails ? std::optional(holds) : std::nullopt;
}

bool isWhole(const SymbolicScalar &number) {
  return number.batchPower >= 0 && number.scale.real == std::trunc(number.scale.real);
}

/// The power of the batch in the result, where the op can work on the scales alone.
std::optional<int> resultPower(ScalarOp op, const SymbolicScalar &a, const SymbolicScalar &b,
                               ElementType result) {
  auto when = [](bool holds, int power) { return holds ? std::optional(power) : std::nullopt; };
  if (a.isStatic() && b.isStatic())
    return 0;
  bool exact = isFloat(result) || b.extent().divides(a.extent());
  switch (op) {
  case ScalarOp::Neg:
  case ScalarOp::Abs:
    return a.batchPower;
  case ScalarOp::Floor:
  case ScalarOp::Ceil:
  case ScalarOp::Round:
    return when(isWhole(a), a.batchPower);
  case ScalarOp::Cast:
    return when(isFloat(result) || (isWhole(a) && sizeInBytes(result) > 1), a.batchPower);
  case ScalarOp::Add:
  case ScalarOp::Sub:
    return when(a.batchPower == b.batchPower || a.scale.toReal() == 0 || b.scale.toReal() == 0,
                a.isStatic() ? b.batchPower : a.batchPower);
  case ScalarOp::Mul:
    return a.batchPower + b.batchPower;
  case ScalarOp::Div:
    return when(exact, a.batchPower - b.batchPower);
  case ScalarOp::Rem:
    return when(exact && !isFloat(result), 0);
  default:
    return std::nullopt;
  }
}

} // namespace

std::optional<SymbolicScalar> evaluate(ScalarOp op, llvm::ArrayRef<SymbolicScalar> operands,
                                       ElementType result) {
  const SymbolicScalar &a = operands.front(), &b = operands.back();
  if (op == ScalarOp::Select)
    return a.scale.integer != 0 ? operands[1] : b;
  if (a.lengths || b.lengths)
    return evaluateOnLengths(op, a, b, result);
  if (isComparison(op)) {
    std::optional<bool> holds = compare(op, a, b);
    return holds ? std::optional(SymbolicScalar::of(*holds, result)) : std::nullopt;
  }
  if (op == ScalarOp::Max || op == ScalarOp::Min) {
    if (always(a, b, std::less_equal{}))
      return op == ScalarOp::Min ? a : b;
    return always(b, a, std::less_equal{}) ? std::optional(op == ScalarOp::Min ? b : a) : std::nullopt;
  }
  std::optional<int> power = resultPower(op, a, b, result);
  if (!power || std::abs(*power) > maxBatchPower)
    return std::nullopt;
  Scalar scale = evaluateScalarOp(op, result, {a.scale, b.scale});
  return SymbolicScalar{scale, scale.toReal() == 0 ? 0 : *power};
}

} // namespace allot::frontend
