#pragma once

#include "ir/plan/Size.h"

#include <optional>

namespace allot {

/// The part of an extent that depends on lengths (see ir/plan/Length.h): a polynomial whose coefficients have
/// no common factor. It is interned, so equal ones have one address.
struct LengthPolynomial {
  plan::Size value;
  /// With every length at its greatest. Never negative.
  int64_t atBounds = 0;
  int degree = 0;
  /// Whether it is always from 0 to `atBounds`. An axis must be, since memory is planned at the bounds.
  bool staysWithinBounds = false;
};

/// `scale` · B^`batchPower` · `lengths`. The batch B and the lengths stay symbolic until a program runs.
struct Extent {
  int64_t scale = 1;
  int batchPower = 0;
  /// Null for 1.
  const LengthPolynomial *lengths = nullptr;

  // NOLINTNEXTLINE(google-explicit-constructor): most extents are plain numbers.
  constexpr Extent(int64_t scale = 1, int batchPower = 0, const LengthPolynomial *lengths = nullptr)
      : scale(scale), batchPower(scale == 0 ? 0 : batchPower), lengths(scale == 0 ? nullptr : lengths) {}
  static constexpr Extent batch() { return {1, 1}; }
  /// From a polynomial in lengths alone, such as `plan::namedLength` gives.
  static Extent of(const plan::Size &polynomial);

  /// Whether it is just the number `scale`.
  bool isStatic() const { return batchPower == 0 && !lengths; }
  bool hasBatch() const { return batchPower != 0; }
  /// With each length at its greatest. Products saturate, and the builder refuses a tensor long before that.
  int64_t at(int64_t batch) const;
  /// With a number in place of the batch.
  Extent withBatch(int64_t batch) const;
  /// Whether `multiple` is a whole number of these in every run.
  bool divides(Extent multiple) const;
  /// Such as "7B", "B^2" or "B*(seq-1)".
  std::string str() const;

  friend Extent operator*(Extent a, Extent b);
  /// `b` must divide `a`.
  friend Extent operator/(Extent a, Extent b);
  friend bool operator==(const Extent &, const Extent &) = default;
};

plan::Size toSize(Extent extent);

/// Empty where the sum is no extent, as B + 1 is not.
std::optional<Extent> addExtents(Extent a, Extent b);
inline std::optional<Extent> subtractExtents(Extent a, Extent b) { return addExtents(a, b * -1); }
/// Rounds down. Empty unless `divisor` divides exactly, or is a positive number and `dividend` has no batch.
std::optional<Extent> divideExtents(Extent dividend, Extent divisor);

/// Whether `a` <= `b` can be shown to hold in every run.
bool isAlwaysAtMost(Extent a, Extent b);

/// The least and the greatest such extent, unless both have lengths and neither's divide the other's.
Extent commonMultiple(Extent a, Extent b);
Extent commonDivisor(Extent a, Extent b);

} // namespace allot
