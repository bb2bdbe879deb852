#pragma once

#include <cstdint>

// The small linear maps of Winograd's minimal filtering. With them, a tile of outputs is
// Aᵀ[(G filter Gᵀ) ⊙ (Bᵀ input B)]A, which takes one multiplication for each element of the input's tile.
namespace allot::cpu {

/// Maps one square grid to another, for each of `channelCount` channels at once. Each array holds, in
/// row-major order, the address of the first channel at each point of its grid.
using TileTransform = void (*)(const float *const *from, float *const *to, int64_t channelCount);

struct WinogradScheme {
  static constexpr int largestTile = 6;

  /// The sides of an input tile, of the filter, and of the outputs that a tile gives.
  int tile, window, outputs;
  /// Into the space where filtering is a product: by Bᵀ, G and A.
  TileTransform fromInput, fromFilter, fromOutput;
  /// Out of it: by Aᵀ and Gᵀ.
  TileTransform toOutput, toFilter;
};

/// Null unless there is one. Tiles of 4 round about as a plain sum does, and tiles of 6 about ten times as
/// much. Those of 5 lie between.
const WinogradScheme *findWinogradScheme(int tile, int64_t window);

} // namespace allot::cpu
