#pragma once

#include "ir/plan/Attention.h"
#include "runtime/cpu/CpuLaunch.h"
#include "runtime/cpu/InstructionSet.h"

// What attention and its gradient share: both compute the scores of a block of queries, a tile of keys at a
// time, in F32.
namespace allot::cpu {

/// A tensor of the call at its address.
struct AttentionTensor : plan::AttentionCall::Tensor {
  void *address = nullptr;

  AttentionTensor() = default;
  AttentionTensor(const std::optional<Tensor> &tensor, const PrepareContext &context);

  explicit operator bool() const { return address != nullptr; }
  template <class T> const T *at(int64_t offset) const { return static_cast<const T *>(address) + offset; }

  /// Some rows of one head, and where they lie as floats.
  struct Rows {
    int64_t batch, head;
    ShardBounds rows;
    float *floats;
    int64_t rowStride, columnStride;
  };
  /// For F32 and BF16 tensors. Both multiply by `factor`.
  void read(const Rows &to, float factor = 1) const;
  void write(const Rows &from, float factor = 1) const;
};

/// Up to `ScoreTile::side` queries of one head.
struct QueryBlock {
  int64_t batch, head;
  ShardBounds rows;

  /// As the columns of a [width, side] matrix.
  AttentionTensor::Rows asColumns(float *floats) const {
    return {batch, head, rows, floats, 1, ScoreTile::side};
  }
  AttentionTensor::Rows asRows(float *floats, int64_t stride) const {
    return {batch, head, rows, floats, stride, 1};
  }
};

/// The operands that both calls have.
struct AttentionOperands {
  AttentionOperands(const plan::Call &bound, const PrepareContext &context);

  int64_t headsPerGroup() const { return call.heads / call.groups; }
  int64_t blocksPerHead() const { return llvm::divideCeilSigned(call.queryCount, ScoreTile::side); }
  /// The blocks of a group's heads are numbered in a row.
  QueryBlock blockOf(int64_t batch, int64_t group, int64_t index) const;
  int threadsOf(const Team &team) const;

  plan::AttentionCall call;
  AttentionTensor query, key, value, result, statistics, bias, mask, queryLabels, keyLabels, draws;
};

/// One thread's walk over the tiles of a block, in its own part of the scratch memory.
class TileWalk {
public:
  static int64_t workspaceFloats(const plan::AttentionCall &call);
  TileWalk(const AttentionOperands &operands, float *workspace);

  /// Copies in the block's queries and, unless they are here already, its group's keys and values.
  void begin(const QueryBlock &next);
  /// Computes the scores of each tile that has weight, and calls `visit`. Those with a visible key come
  /// first. The others matter only where a query's peak is no higher than a hidden score, so `peaks` must by
  /// then hold the greatest scores so far.
  void forEachTile(const float *peaks, llvm::function_ref<void(const ScoreTile &)> visit);
  /// Zeroes the hidden pairs of a tile that is being visited.
  void zeroHidden(const ScoreTile &tile) const;

  const VectorKernels &kernels = vectorKernels();
  /// [keys, width] each.
  float *const keys, *const values;

private:
  enum class Visibility : uint8_t { None, Some, All };

  Visibility findVisible(ShardBounds tileKeys);
  void compareLabels(ShardBounds tileKeys);
  void applyMask(ShardBounds tileKeys);
  ScoreTile computeScores(ShardBounds tileKeys);
  bool hiddenKeysMatter(const float *peaks) const;

  const AttentionOperands &operands;
  const plan::AttentionCall &call;
  /// The scaled queries as columns, and the tile.
  float *const queries, *const scores;
  QueryBlock block{};
  int64_t heldGroup = -1;
  float largestKey = 0;
  Visibility visibility = Visibility::None;
  /// For each key of the tile, a bit for each query.
  uint64_t visible[ScoreTile::side] = {};
  uint32_t dropoutKeys[ScoreTile::side] = {};
};

} // namespace allot::cpu
