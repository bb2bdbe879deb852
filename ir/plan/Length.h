#pragma once

#include "ir/plan/Size.h"

#include <llvm/ADT/STLFunctionalExtras.h>

#include <optional>

// Sizes other than the batch that change from run to run, such as a sequence's length, and their arithmetic.
namespace allot::plan {

/// The values that a named length may have: the multiples of `step` from `least` to `greatest`.
struct LengthRange {
  int64_t least = 1, greatest = 1, step = 1;

  static constexpr int64_t limit = int64_t{1} << 31;
  /// Whether 0 <= `least` <= `greatest` <= `limit`, and both are multiples of `step`.
  bool isValid() const;
  /// Such as "1..512" or "32..512 step 16".
  std::string str() const;
  friend bool operator==(const LengthRange &, const LengthRange &) = default;
};

/// A symbol that stands for a quotient, rounded down: of a named length by its step, or of a polynomial in
/// other lengths by a number. It never shrinks as a named length grows. Lengths are interned for the life of
/// the process, so equal ones have one address.
struct Length {
  /// Empty unless it is a named length.
  std::string name;
  /// For one without a name. Its coefficients are positive, and less than `divisor`.
  Size dividend;
  int64_t divisor = 1;
  /// Of the quotient.
  int64_t least = 0, greatest = 0;
  /// Such as "seq" or "(height+1)/2".
  std::string text;
  /// Tells it from every other length, and orders it among them.
  std::string key;

  bool isNamed() const { return !name.empty(); }
  /// Of a named length.
  LengthRange range() const { return {least * divisor, greatest * divisor, divisor}; }
  int64_t evaluate(const Binding &binding) const;
};

/// The value of the length `name`, whose range must be valid.
Size namedLength(llvm::StringRef name, const LengthRange &range);

Size substitute(const Size &size, llvm::function_ref<Size(Size::Symbol)> replacement);

/// `dividend`, a polynomial in lengths, over a positive `divisor`, rounded down. Windows of different sizes
/// that take as many positions get equal results, as do a stride of 4 and two strides of 2.
Size divideRoundingDown(const Size &dividend, int64_t divisor);

/// Nothing unless the quotient is a polynomial.
std::optional<Size> divideExactly(Size dividend, const Size &divisor);

/// Whether a polynomial in the batch and in lengths is at least 0 for all their values. It may fail to see
/// that an intricate one is.
bool isNeverNegative(const Size &size);

/// The greatest number that divides every coefficient.
int64_t contentOf(const Size &size);

/// Visits the named lengths that `size` depends on, perhaps more than once.
void forEachNamedLength(const Size &size, llvm::function_ref<void(const Length &)> visit);

/// The batch or the named length that the value of `extent` determines, given the symbols that are known.
/// The extent then grows with it.
std::optional<Size::Symbol> symbolGivenBy(const Size &extent, llvm::function_ref<bool(Size::Symbol)> isKnown);

/// A polynomial in the batch and in lengths as people write it, such as "2*seq-1" or "(height+1)/2".
std::string formulaOf(const Size &size, llvm::StringRef batchName = "B");

} // namespace allot::plan
