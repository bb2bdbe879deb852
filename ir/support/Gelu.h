#pragma once

#include <numbers>

namespace allot {

/// GELU in its tanh form is x/2 · (1 + tanh(`geluScale` · (x + `geluCubic` · x³))).
inline constexpr double geluScale = std::numbers::sqrt2 * std::numbers::inv_sqrtpi, geluCubic = 0.044715;

} // namespace allot
