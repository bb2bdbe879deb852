#include "runtime/cuda/TileTensor.h"

#include "ir/plan/AttentionTiles.h"

namespace allot::cuda {

static TileExtents rowMajorStrides(TileExtents extents, int64_t rowStride) {
  TileExtents strides{0, 0, 0, rowStride, 1};
  for (int axis = RowAxis; axis > 0; --axis)
    strides[axis - 1] = strides[axis] * extents[axis];
  return strides;
}

TileTensor TileTensor::padded(uint8_t *base, ElementType type, TileExtents extents) {
  return {base, type, 0, rowMajorStrides(extents, plan::paddedWidth(extents[ColumnAxis]))};
}

TileTensor TileTensor::perRow(uint8_t *base, ElementType type, TileExtents extents) {
  TileTensor tensor{base, type, 0, rowMajorStrides(extents, 1)};
  tensor.strides[ColumnAxis] = 0;
  return tensor;
}

} // namespace allot::cuda
