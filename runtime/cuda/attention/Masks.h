#pragma once

#include "runtime/cuda/TileKernel.h"
#include "runtime/cuda/attention/Tile.h"

// What both routes compute for a pair of a query and a key, in a kernel whose rows are a tile's queries and
// whose columns are its keys.
namespace allot::cuda {

/// Whether the query sees the key.
int isVisible(const Tile &tile, TileKernel &kernel);
/// The bias, or 0, and -inf where the key is hidden.
int visibleBias(const Tile &tile, TileKernel &kernel);
/// Whether dropout keeps the weight.
int isKept(const Tile &tile, TileKernel &kernel);

} // namespace allot::cuda
