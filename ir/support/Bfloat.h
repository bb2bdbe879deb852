#pragma once

#include <bit>
#include <cstdint>

namespace allot {

/// One element of type `BF16`.
struct Bfloat {
  uint16_t bits = 0;

  Bfloat() = default;
  /// Rounds halves to even. A NaN stays one.
  explicit Bfloat(float value) {
    auto wide = std::bit_cast<uint32_t>(value);
    bool isNan = (wide & 0x7FFFFFFFU) > 0x7F800000U;
    bits = (isNan ? wide | 0x400000U : wide + 0x7FFFU + (wide >> 16 & 1U)) >> 16;
  }
  explicit operator float() const { return std::bit_cast<float>(uint32_t{bits} << 16); }
};

} // namespace allot
