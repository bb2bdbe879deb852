#pragma once

#include <llvm/ADT/StringRef.h>

#include <cstdint>
#include <optional>

// Plan files store the values of these enumerations: add to their ends only.
namespace allot {

/// `Bool` is one byte in memory, 0 or 1. `BF16` is the upper half of an F32. A kernel can only load, select
/// and store it, and cast it to and from F32, rounding halves to even. `F16` is IEEE's binary16, which only
/// weights that nothing changes are kept in: a kernel can only load it, and cast it to F32.
enum class ElementType : uint8_t { F32, F64, I32, I64, U8, Bool, BF16, F16 };
inline constexpr int elementTypeCount = 8;

int64_t sizeInBytes(ElementType type);
inline bool isHalf(ElementType type) { return type == ElementType::BF16 || type == ElementType::F16; }
inline bool isFloat(ElementType type) {
  return type == ElementType::F32 || type == ElementType::F64 || isHalf(type);
}
llvm::StringRef nameOf(ElementType type);
std::optional<ElementType> parseElementType(llvm::StringRef name);

/// What graphs and kernels can do to single elements. None of them traps.
enum class ScalarOp : uint8_t {
  // Any number to the same type.
  Neg,
  Abs,
  Sign,
  // Floats only. `Round` takes halves to even.
  Exp,
  Log,
  Sqrt,
  Tanh,
  Erf,
  Sin,
  Cos,
  Floor,
  Ceil,
  Round,
  Sigmoid,
  Log1p,
  // Two numbers of one type. Integers wrap; their `Div` and `Rem` truncate, and give 0 for a divisor of 0.
  // Float `Rem` is C's fmod. `Max` and `Min` return NaN if either operand is. `Pow` is for floats only.
  Add,
  Sub,
  Mul,
  Div,
  Rem,
  Pow,
  Max,
  Min,
  // Two values of one type to Bool; false if either is NaN.
  Equal,
  Less,
  LessEqual,
  // Logical on Bool, bitwise on integers.
  Not,
  And,
  Or,
  Xor,
  /// Integers; zeros shift in, and the count is taken modulo the width.
  ShiftRight,
  /// (Bool, T, T) to T.
  Select,
  /// To any type. Floats truncate and saturate to integers (NaN gives 0); anything but 0 is true.
  Cast,
};
inline constexpr int scalarOpCount = static_cast<int>(ScalarOp::Cast) + 1;

llvm::StringRef nameOf(ScalarOp op);
int arityOf(ScalarOp op);
/// Whether `op` takes operands of `type`. The condition of a `Select` is not such an operand.
bool accepts(ScalarOp op, ElementType type);
inline bool isComparison(ScalarOp op) { return op >= ScalarOp::Equal && op <= ScalarOp::LessEqual; }

/// Over no elements these give their identity: 0, 1, the lowest value (-inf), the highest, and position 0.
/// `Max` and `Min` return NaN if any element is. `ArgMax` and `ArgMin` give, as I32, the row-major position
/// of the first extreme, and count NaN as the extreme. Bool cannot be reduced.
enum class ReduceKind : uint8_t { Sum, Product, Max, Min, ArgMax, ArgMin };
inline constexpr int reduceKindCount = 6;

llvm::StringRef nameOf(ReduceKind kind);
std::optional<ReduceKind> parseReduceKind(llvm::StringRef name);
inline bool isArgReduction(ReduceKind kind) { return kind >= ReduceKind::ArgMax; }

/// One constant. Floats use `real`; integers and Bool use `integer`; the other member is 0.
struct Scalar {
  ElementType type = ElementType::F32;
  double real = 0;
  int64_t integer = 0;

  /// Converts as `ScalarOp::Cast` does.
  static Scalar fromReal(ElementType type, double value);
  static Scalar fromInteger(ElementType type, int64_t value);
  static Scalar identity(ReduceKind kind, ElementType type);
  /// `address` may be unaligned.
  static Scalar load(ElementType type, const void *address);
  void store(void *address) const;
  double toReal() const { return isFloat(type) ? real : static_cast<double>(integer); }
};

} // namespace allot
