#pragma once

#include "ir/plan/Attention.h"

// A GPU runs attention one tile at a time, so that what it holds for each score fits a bounded scratch. The
// memory plan and the backend must agree on the sizes.
namespace allot::plan {

enum class AttentionRoute : uint8_t {
  /// cuDNN's engines, which store no scores going forward.
  Fused,
  /// Matrix products into the scratch, with kernels between them.
  Blocked,
};

/// Some rows of the batch, some groups with all their heads, and some queries with the keys that they see.
struct AttentionTile {
  ShardBounds batch, groups, queries, keys;
};

/// Where a tile's temporaries are, in bytes from the start of the scratch. Each route uses some of them. Rows
/// are padded to `paddedWidth`.
struct AttentionScratch {
  /// The blocked route's dense copies of the operands. `results` also serves for the results' gradient.
  int64_t queries = 0, keys = 0, values = 0, results = 0;
  /// For each pair of a query and a key: F32 scores and their gradients, and the same as factors of products.
  int64_t scores = 0, scoreGradients = 0, weights = 0, productGradients = 0;
  /// F32 sums over the tiles.
  int64_t keyGradientSums = 0, valueGradientSums = 0, biasGradientSums = 0;
  /// The fused route's BF16 tensors for each pair, and its floats for each query.
  int64_t bias = 0, dropoutMask = 0, biasMaxima = 0, logSumExp = 0, rowSums = 0;
  /// The end of them all. The workspace of the libraries and kernels follows.
  int64_t sizeBytes = 0;
  int64_t workspaceBytes = 0;
};

/// Tensor cores need rows of a multiple of 16 bytes.
int64_t paddedWidth(int64_t width);

/// Whether a hidden key's weight is certain to be 0, even for a query that sees no key.
bool hiddenKeysVanish(const AttentionCall &call);

/// Whether the fused route gives cuDNN the call's masks as a bias, since its band does not say it all.
bool needsBiasTensor(const AttentionCall &call);
/// Whether that bias differs between heads.
bool masksDependOnHead(const AttentionCall &call);

/// How a call that has queries and keys is cut up.
struct AttentionTiling {
  /// Takes the largest tiles that fit `scratchBytes`, or else the smallest.
  AttentionTiling(const AttentionCall &call, AttentionRoute route, int64_t scratchBytes);

  /// Tiles with the same rows and groups are neighbours, in the order of their queries.
  std::vector<AttentionTile> tiles;
  AttentionScratch scratch;
};

/// Enough for either route. It grows with the number of keys, and not with the number of scores.
int64_t gpuAttentionScratchBytes(const AttentionCall &call);

} // namespace allot::plan
