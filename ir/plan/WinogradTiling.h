#pragma once

#include "ir/plan/Step.h"

#include <optional>

namespace allot::plan {

/// How the CPU backend runs a convolution by Winograd's method. The compiler predicts its time and its
/// scratch from the same figures.
struct WinogradTiling {
  /// The sides of a tile, and of the results that it gives.
  int64_t tile = 0, outputs = 0;
  /// Over all images.
  int64_t tileCount = 0;
  /// The tiles are transformed in rounds: few enough at a time to stay in cache, and enough to pay for
  /// reading the filters again.
  int64_t roundCount = 0;
};

/// Nothing unless the method applies, and the multiplications saved outweigh the transforms.
std::optional<WinogradTiling> winogradTilingOf(const Convolution &call, const Binding &binding,
                                               int threadCount = 1);

} // namespace allot::plan
