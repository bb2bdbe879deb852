#pragma once

#include "codegen/cpu/LoopSet.h"

#include <llvm/IR/IRBuilder.h>

namespace allot::cpu {

using Builder = llvm::IRBuilder<>;

/// A value for each point of a tile. It has a lane for each combination of the loops in `shape`, in row-major
/// order, and is the same along the others. So it is a scalar if `shape` is empty.
struct TileValue {
  llvm::Value *value = nullptr;
  LoopSet shape = 0;
};

/// `offset` + Σ `strides[l]` · (variable of loop l), wrapping around.
struct Linear {
  int64_t offset = 0;
  llvm::SmallVector<int64_t, 6> strides;
  /// The i64 values, if any, that stand in for an offset or strides of 0 because they are not constants.
  llvm::Value *varyingOffset = nullptr;
  llvm::SmallVector<std::pair<int, llvm::Value *>, 2> varyingStrides;
};

/// The box of the index space that the code being emitted handles at once. Its size is known when compiling.
class Tile {
public:
  /// The `count` iterations of a loop from `base` + `offset`. `base` is an i64, or null for 0.
  struct Span {
    llvm::Value *base = nullptr;
    int64_t offset = 0;
    int64_t count = 1;
    /// If set, only this many of them exist: an i64 from 1 to `count`. The lanes of the rest hold anything.
    llvm::Value *length = nullptr;
  };

  explicit Tile(llvm::ArrayRef<Span> spans) : spans(spans) {}

  const Span &span(int loop) const { return spans[loop]; }
  /// Also makes `loop` the innermost loop of those that addresses are built from.
  Tile with(int loop, Span span) const;
  /// Names the loops that may have lanes, from the one that varies slowest in a vector.
  void setLaneOrder(llvm::ArrayRef<int> loops) { laneOrder.assign(loops.begin(), loops.end()); }

  /// The loops that have several lanes.
  LoopSet shape() const;
  /// Those of them along which `linear` moves, and those along which its stride is not a constant.
  LoopSet shapeOf(const Linear &linear) const;
  LoopSet varyingShapeOf(const Linear &linear) const;
  int laneCount(LoopSet shape) const;
  /// For each lane of `shape`, how far `strides` has moved from the first lane.
  llvm::SmallVector<int64_t> laneOffsets(LoopSet shape, llvm::ArrayRef<int64_t> strides) const;
  /// For each lane of `shape`, the lane of `part` that it shares its coordinates with.
  llvm::SmallVector<int> projectLanes(LoopSet shape, LoopSet part) const;

  /// Which lanes exist along `loops`. It has no value if all do.
  TileValue existingLanes(Builder &builder, LoopSet loops) const;
  /// Where both masks are true. One that has no value is true everywhere.
  TileValue intersect(Builder &builder, TileValue a, TileValue b) const;
  /// `value` in the larger `shape`.
  llvm::Value *broadcast(Builder &builder, TileValue value, LoopSet shape) const;
  /// `value` in the shape of `larger`, which starts where this tile does, with `filler` in the extra lanes.
  llvm::Value *pad(Builder &builder, TileValue value, const Tile &larger, llvm::Constant *filler) const;
  /// The i64 terms whose sum is `linear` at the first lane, outermost first so that partial sums can be
  /// hoisted.
  llvm::SmallVector<llvm::Value *> terms(Builder &builder, const Linear &linear) const;
  /// `linear` at every point, as an integer of `type`.
  TileValue evaluate(Builder &builder, const Linear &linear, llvm::Type *type) const;

private:
  /// For each lane of `shape`, its position along `loop`.
  llvm::Constant *coordinates(LoopSet shape, int loop, llvm::Type *type) const;

  llvm::SmallVector<Span, 8> spans;
  llvm::SmallVector<int, 8> nesting;
  llvm::SmallVector<int, 8> laneOrder;
};

/// Reserves stack space in the function that is being emitted.
llvm::AllocaInst *addVariable(Builder &builder, llvm::Type *type);

/// `scalar` itself for one lane.
llvm::Type *typeWithLanes(llvm::Type *scalar, int laneCount);
/// 1 for a scalar.
int laneCountOf(const llvm::Value *value);
/// The given lanes of `value`, where -1 gives any value. One lane, in or out, is a scalar.
llvm::Value *pickLanes(Builder &builder, llvm::Value *value, llvm::ArrayRef<int> lanes);
llvm::Value *sliceLanes(Builder &builder, llvm::Value *value, int first, int count);
/// `value` followed by lanes that hold anything.
llvm::Value *widenLanes(Builder &builder, llvm::Value *value, int count);
/// LLVM passes a long vector of any other length from block to block as scalars.
llvm::Value *widenToPowerOfTwo(Builder &builder, llvm::Value *value);

} // namespace allot::cpu
