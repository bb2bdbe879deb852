#pragma once

#include "runtime/cuda/attention/AttentionGraph.h"
#include "runtime/cuda/attention/Tile.h"

namespace allot::cuda {

/// A tile as cuDNN is to see it: the problem, and where each tensor is, in a buffer or in the scratch.
class FusedTile {
public:
  FusedTile(const Tile &tile, const plan::AttentionScratch &offsets, uint8_t *scratch);

  /// Nothing if a tensor's rows are not aligned, or the engines cannot take the band.
  std::optional<FusedProblem> problem() const;
  OperationGraph::Pointers pointers() const;

protected:
  bool hasBias() const { return plan::needsBiasTensor(call); }
  bool hasAllQueries() const { return tile.queries.size == call.queryCount; }
  /// Whether cuDNN can use the tile's part of the statistics where it lies. Otherwise `logSumExp` is a copy.
  bool isStatisticsDense() const;
  TileTensor logSumExp() const;
  TileExtents biasBox() const;
  /// Each query's greatest visible bias.
  TileTensor biasMaxima() const;
  /// Where the tiles of some rows and groups gather the gradient of their keys or values.
  TileTensor sumsOf(AttentionGraph::TensorId id) const;

  Tile tile;
  const plan::AttentionCall &call;
  /// Those of BF16.
  std::map<AttentionGraph::TensorId, TileTensor> tensors;

private:
  /// Leaves the band out, and gives false, unless the engines take it.
  bool describeBand(FusedProblem &problem) const;
  std::optional<FusedProblem::Strides> stridesOf(AttentionGraph::TensorId id,
                                                 const FusedProblem &problem) const;

  const plan::AttentionScratch &offsets;
  uint8_t *scratch;
};

} // namespace allot::cuda
