#pragma once

#include "ir/plan/Kernel.h"

namespace allot::plan {

/// Both ends are included.
struct ValueRange {
  int64_t lowest = INT64_MIN;
  int64_t highest = INT64_MAX;

  /// Whether every value is less than 2^`bits` away from 0.
  bool fitsIn(int bits) const { return lowest > -(int64_t{1} << bits) && highest < int64_t{1} << bits; }
};

/// A number for each symbol of a `SymbolicKernel`.
using SymbolValues = llvm::SmallVector<int64_t, 4>;

/// What the emitters read: a kernel whose sizes are polynomials in symbols of its own, which get their values
/// when it is launched. Symbol n takes values from 0 to `symbolLimits[n]`. A length from 65 to 256 is
/// therefore 65 + s, which lets the terms of a polynomial be bounded one by one with little loss.
///
/// A loop whose extent is not a constant is never launched empty.
struct SymbolicKernel : Kernel {
  // NOLINTNEXTLINE(google-explicit-constructor): a bound kernel is one with no symbols.
  SymbolicKernel(Kernel kernel = {}, SymbolValues symbolLimits = {})
      : Kernel(std::move(kernel)), symbolLimits(std::move(symbolLimits)) {}

  /// Any, if the size may overflow.
  ValueRange rangeOf(const Size &size) const;
  /// The most iterations that a loop has. Emitters tune their code for it.
  int64_t extent(int loop) const { return rangeOf(loops[loop]).highest; }

  SymbolValues symbolLimits;
};

/// Symbol `position` of a `SymbolicKernel`, and back.
Size kernelSymbol(int position);
int positionOf(Size::Symbol symbol);

int64_t evaluate(const Size &size, llvm::ArrayRef<int64_t> symbolValues);

/// Whether `divisor` divides `size` at all values of its symbols, as far as its coefficients show.
bool isMultiple(const Size &size, int64_t divisor);
/// For a size that `isMultiple` of `divisor`.
Size exactQuotient(const Size &size, int64_t divisor);

} // namespace allot::plan
