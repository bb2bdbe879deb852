#pragma once

#include "ir/plan/Step.h"

#include <optional>

namespace allot::plan {

/// How the CPU backend runs a convolution by Winograd's method. The compiler predicts its time and its
/// memory from the same figures.
///
/// A filter that is strided or large is cut into parts, each a small filter that slides by one step over a
/// view of the input. Part p of an axis has the taps p · `partSpacing` + t · stride, for t below `window`.
struct WinogradTiling {
  /// The rows of a product that stay in registers together.
  static constexpr int64_t roundMultiple = 6;
  /// Of the filters, in one block.
  static constexpr int64_t blockColumns = 64;

  /// The sides of a tile, of a part, and of the results that a tile gives.
  int64_t tile = 0, window = 0, outputs = 0;
  /// Along each of the two axes.
  int64_t partsAcross = 1, partSpacing = 1;
  /// Over all images, and for one part.
  int64_t tileCount = 0;
  /// Whether all tiles are transformed at once. Otherwise they pass through the cache in rounds.
  bool holdsTiles = false;
  /// Whether the transformed filters, or their gradient, pass through it in blocks and are never whole. That
  /// needs the tiles to be held, and enough blocks for the threads to share evenly.
  bool streamsFilters = false;
  /// The most tiles in one product: few enough to stay in cache, and enough to pay for reading the filters
  /// again.
  int64_t roundTiles = 0;
  /// The transformed filters have this many for each point of a tile.
  int64_t weightCount = 0;
  /// The floats that one thread works in for each point, besides any whole filters.
  int64_t workingCount = 0;

  int64_t partCount() const { return partsAcross * partsAcross; }
};

/// Nothing unless the method applies, and the multiplications saved outweigh the transforms.
std::optional<WinogradTiling> winogradTilingOf(const Convolution &call, const Binding &binding,
                                               int threadCount = 1);

} // namespace allot::plan
