#pragma once

#include "codegen/kernel/SymbolicKernel.h"

#include <functional>
#include <string>

namespace allot::cuda {

/// A number that the host works out for each launch from the kernel's symbols: one of its sizes, or a count
/// of steps, threads or blocks. Arithmetic is for numbers that are never negative.
class Count {
public:
  // NOLINTNEXTLINE(google-explicit-constructor): a count is a number.
  Count(int64_t value = 0) : bounds{value, value}, formula(std::to_string(value)) {}
  Count(const plan::Size &size, const plan::SymbolicKernel &kernel);

  bool isConstant() const { return !evaluate; }
  plan::ValueRange range() const { return bounds; }
  int64_t highest() const { return bounds.highest; }
  int64_t at(llvm::ArrayRef<int64_t> symbolValues) const {
    return evaluate ? evaluate(symbolValues) : bounds.highest;
  }
  /// Counts with the same text are equal at every launch.
  const std::string &str() const { return formula; }
  /// Whether it is known to be a multiple of `divisor`, which takes a constant unless that is 1.
  bool isMultipleOf(int64_t divisor) const {
    return divisor == 1 || (isConstant() && highest() % divisor == 0);
  }

  friend Count operator+(const Count &a, const Count &b);
  friend Count operator*(const Count &a, const Count &b);
  friend Count divideCeil(const Count &a, int64_t divisor);

private:
  /// For a `function` that never falls as `a` grows, nor as `b` does unless that is a constant.
  static Count combine(const Count &a, char sign, const Count &b, int64_t (*function)(int64_t, int64_t));

  plan::ValueRange bounds;
  std::string formula;
  std::function<int64_t(llvm::ArrayRef<int64_t>)> evaluate;
};

} // namespace allot::cuda
