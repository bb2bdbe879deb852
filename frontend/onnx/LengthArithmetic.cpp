// Exporters compute sizes in floats too, as in floor(height * 0.5) or ceil(seq / 3.0). Those are followed as
// fractions, for as long as rounding cannot change the size that comes of them.
#include "frontend/onnx/LengthArithmetic.h"

#include <llvm/Support/MathExtras.h>

#include <cmath>
#include <numeric>

namespace allot::frontend {
namespace {

constexpr int64_t largestDenominator = 1 << 10;

struct Fraction {
  Extent numerator;
  int64_t denominator = 1;

  /// Whether a float holds it without rounding.
  bool isExact() const { return llvm::isPowerOf2_64(denominator); }
  Fraction negated() const { return {numerator * -1, denominator}; }
};

std::optional<Fraction> reduced(std::optional<Extent> numerator, int64_t denominator) {
  if (!numerator || numerator->scale == INT64_MIN)
    return std::nullopt;
  int64_t common = std::gcd(numerator->scale, denominator);
  return Fraction{*numerator / common, denominator / common};
}

std::optional<Fraction> fractionOf(const SymbolicScalar &number) {
  if (!isFloat(number.scale.type))
    return Fraction{number.extent()};
  double scaled = number.scale.real * largestDenominator;
  if (number.batchPower < 0 || !(std::abs(scaled) < 0x1p53) || scaled != std::trunc(scaled))
    return std::nullopt;
  return reduced(Extent(static_cast<int64_t>(scaled), number.batchPower, number.lengths),
                 largestDenominator * number.denominator);
}

/// Nothing unless the type holds the number at every length.
std::optional<SymbolicScalar> scalarOf(std::optional<Fraction> number, ElementType type) {
  if (!number || number->denominator > largestDenominator || number->numerator.batchPower > maxBatchPower)
    return std::nullopt;
  Extent numerator = number->numerator;
  int64_t limit = type == ElementType::F32   ? 1 << 24
                  : type == ElementType::I32 ? INT32_MAX
                  : sizeInBytes(type) == 8   ? int64_t{1} << 53
                                             : 0;
  if (!numerator.isStatic() &&
      !(isAlwaysAtMost(numerator.withBatch(1), limit) && isAlwaysAtMost(-limit, numerator.withBatch(1))))
    return std::nullopt;
  SymbolicScalar scalar = SymbolicScalar::of(numerator, type);
  if (numerator.lengths)
    scalar.denominator = number->denominator;
  else if (number->denominator != 1)
    scalar.scale = Scalar::fromReal(type, scalar.scale.real / static_cast<double>(number->denominator));
  return scalar;
}

bool isAtMost(const Fraction &a, const Fraction &b) {
  return isAlwaysAtMost(a.numerator * b.denominator, b.numerator * a.denominator);
}

bool isBelow(const Fraction &a, const Fraction &b) {
  std::optional<Extent> gap = subtractExtents(b.numerator * a.denominator, a.numerator * b.denominator);
  return gap ? isAlwaysAtMost(1, *gap) : isAtMost(a, {0}) && isAtMost({1}, b);
}

std::optional<bool> compare(ScalarOp op, const Fraction &a, const Fraction &b) {
  auto [holds, fails] = op == ScalarOp::Equal
                            ? std::pair(isAtMost(a, b) && isAtMost(b, a), isBelow(a, b) || isBelow(b, a))
                        : op == ScalarOp::Less ? std::pair(isBelow(a, b), isAtMost(b, a))
                                               : std::pair(isAtMost(a, b), isBelow(b, a));
  return holds || fails ? std::optional(holds) : std::nullopt;
}

std::optional<Fraction> floorOf(const Fraction &number) {
  return reduced(divideExtents(number.numerator, number.denominator), 1);
}

std::optional<Fraction> ceilingOf(const Fraction &number) {
  std::optional<Extent> raised = addExtents(number.numerator, number.denominator - 1);
  return raised ? floorOf({*raised, number.denominator}) : std::nullopt;
}

std::optional<Fraction> truncated(const Fraction &number) {
  if (number.denominator == 1 || isAtMost({0}, number))
    return floorOf(number);
  return isAtMost(number, {0}) ? ceilingOf(number) : std::nullopt;
}

std::optional<Fraction> sumOf(const Fraction &a, const Fraction &b) {
  return reduced(addExtents(a.numerator * b.denominator, b.numerator * a.denominator),
                 a.denominator * b.denominator);
}

std::optional<Fraction> quotientOf(const Fraction &a, const Fraction &b) {
  Extent divisor = b.numerator, varying(1, divisor.batchPower, divisor.lengths);
  if (divisor.scale < 0 && divisor.scale > -maxElementScale)
    return quotientOf(a.negated(), b.negated());
  if (divisor.scale > maxElementScale || !isAlwaysAtMost(1, divisor) || !varying.divides(a.numerator))
    return std::nullopt;
  return reduced(a.numerator / varying * b.denominator, a.denominator * divisor.scale);
}

std::optional<Fraction> compute(ScalarOp op, const Fraction &a, const Fraction &b, bool isReal) {
  using enum ScalarOp;
  // Rounding moves a quotient too little to cross a whole number, but more work on it could.
  bool areExact = a.isExact() && b.isExact();
  switch (op) {
  case Neg:
    return a.negated();
  case Abs:
    return compute(Max, a, a.negated(), isReal);
  case Max:
  case Min:
    if (isAtMost(a, b))
      return op == Min ? a : b;
    return isAtMost(b, a) ? std::optional(op == Min ? b : a) : std::nullopt;
  case Floor:
    return floorOf(a);
  case Ceil:
    return ceilingOf(a);
  case Round:
    return a.denominator == 1 ? std::optional(a) : std::nullopt;
  case Cast:
    return isReal ? a : truncated(a);
  case Add:
  case Sub:
    return a.isExact() || b.isExact() ? sumOf(a, op == Add ? b : b.negated()) : std::nullopt;
  case Mul:
    return areExact ? reduced(a.numerator * b.numerator, a.denominator * b.denominator) : std::nullopt;
  case Div: {
    std::optional<Fraction> quotient = areExact ? quotientOf(a, b) : std::nullopt;
    return isReal || !quotient ? quotient : truncated(*quotient);
  }
  case Rem: {
    std::optional<Fraction> whole = compute(Div, a, b, /*isReal=*/false);
    return whole ? sumOf(a, {b.numerator * whole->numerator * -1, b.denominator}) : std::nullopt;
  }
  default:
    return std::nullopt;
  }
}

} // namespace

std::optional<SymbolicScalar> evaluateOnLengths(ScalarOp op, const SymbolicScalar &a, const SymbolicScalar &b,
                                                ElementType result) {
  std::optional<Fraction> left = fractionOf(a), right = fractionOf(b);
  if (!left || !right)
    return std::nullopt;
  if (!isComparison(op) && result != ElementType::Bool)
    return scalarOf(compute(op, *left, *right, isFloat(result)), result);
  bool isCast = op == ScalarOp::Cast;
  std::optional<bool> holds = isCast ? compare(ScalarOp::Equal, *left, {0}) : compare(op, *left, *right);
  return holds ? std::optional(SymbolicScalar::of(*holds != isCast, result)) : std::nullopt;
}

} // namespace allot::frontend
