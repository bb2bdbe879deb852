#pragma once

#include "runtime/cuda/PrepareContext.h"
#include "runtime/cuda/TileTensor.h"

namespace allot::cuda {

/// Writes a kernel over a tile's axes. A value is the position of its instruction. BF16 is loaded as F32, and
/// rounded when it is stored.
class TileKernel {
public:
  /// `reduced` are the axes that the stages loop over. The others are parallel.
  explicit TileKernel(TileExtents extents, llvm::ArrayRef<TileAxis> reduced = {});

  int real(float value);
  int integer(ElementType type, int64_t value);
  /// The I64 value of `offset` plus the position along each axis times its stride.
  int index(int64_t offset, TileExtents strides);
  int load(const TileTensor &tensor);
  /// Gives 0 from column `width` on.
  int loadColumns(const TileTensor &tensor, int64_t width);
  int compute(ScalarOp op, llvm::SmallVector<int, 3> arguments);
  int cast(int value, ElementType type);

  /// Begins a stage, which runs over the reduced axes or else once.
  void beginStage(bool loops = true);
  int reduce(ReduceKind kind, int value);
  void store(const TileTensor &tensor, int value, std::optional<int> condition = {});

  Status addTo(const PrepareContext &context) const;

private:
  plan::Affine affineOf(int64_t offset, TileExtents strides) const;
  plan::Access accessOf(const TileTensor &tensor);
  int load(plan::Access access);

  /// The axis of each loop.
  llvm::SmallVector<TileAxis, TileAxisCount> axes;
  plan::Kernel kernel;
  std::vector<void *> operands;
};

/// Copies a box. Columns from `width` on become 0.
Status addTileCopy(const TileTensor &from, const TileTensor &to, TileExtents extents, int64_t width,
                   const PrepareContext &context);
Status addTileZeros(const TileTensor &tensor, TileExtents extents, const PrepareContext &context);
/// Adds a box to `sums`, and so sums over the axes along which that is broadcast.
Status addTileSum(const TileTensor &terms, const TileTensor &sums, TileExtents extents,
                  const PrepareContext &context);

} // namespace allot::cuda
