#pragma once

#include "ir/plan/AttentionTiles.h"
#include "runtime/cuda/TileTensor.h"

namespace allot::cuda {

/// A query that sees no key has this log-sum-exp, which makes all its weights 0 in the fused backward pass.
inline constexpr float emptyRowLogSumExp = 1e30F;

/// One tile of a call: where its parts of the tensors are.
struct Tile : plan::AttentionTile {
  using Tensor = plan::AttentionCall::Tensor;

  const plan::AttentionCall &call;
  llvm::function_ref<uint8_t *(plan::BufferId)> addressOf;

  int64_t members() const { return call.heads / call.groups; }
  bool hasFirstQuery() const { return queries.begin == 0; }
  bool hasLastQuery() const { return queries.begin + queries.size == call.queryCount; }

  TileExtents queryBox(int64_t width) const {
    return {batch.size, groups.size, members(), queries.size, width};
  }
  TileExtents pairBox() const { return queryBox(keys.size); }
  /// Of all the keys, since the tiles of some rows and groups share their copies and sums.
  TileExtents keyBox(int64_t width) const { return {batch.size, groups.size, 1, call.keyCount, width}; }

  /// The tile's part of a tensor with a row for each query, for each key, or an element for each pair.
  TileTensor ofQueries(const Tensor &tensor) const;
  TileTensor ofKeys(const Tensor &tensor) const;
  TileTensor ofPairs(const Tensor &tensor) const;
  /// The front of the statistics, as [B,H,Q]. It holds the log-sum-exp of the scores less that query's
  /// largest visible bias.
  TileTensor logSumExp() const;

  float dropoutScale() const { return 1 / (1 - call.dropout); }
};

} // namespace allot::cuda
