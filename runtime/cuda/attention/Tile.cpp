#include "runtime/cuda/attention/Tile.h"

namespace allot::cuda {

TileTensor Tile::ofQueries(const Tensor &tensor) const {
  auto [batchStride, headStride, rowStride, columnStride] = tensor.strides;
  return {addressOf(tensor.view.buffer),
          tensor.type,
          tensor.view.offset.value() + tensor.offsetOf(batch.begin, groups.begin * members(), queries.begin),
          {batchStride, headStride * members(), headStride, rowStride, columnStride}};
}

TileTensor Tile::ofKeys(const Tensor &tensor) const {
  auto [batchStride, groupStride, rowStride, columnStride] = tensor.strides;
  return {addressOf(tensor.view.buffer),
          tensor.type,
          tensor.view.offset.value() + tensor.offsetOf(batch.begin, groups.begin, 0),
          {batchStride, groupStride, 0, rowStride, columnStride}};
}

TileTensor Tile::ofPairs(const Tensor &tensor) const {
  TileTensor part = ofQueries(tensor);
  part.offset += keys.begin * part.strides[ColumnAxis];
  return part;
}

TileTensor Tile::logSumExp() const {
  Tensor front = call.statistics;
  front.strides = {call.heads * call.queryCount, call.queryCount, 1, 0};
  return ofQueries(front);
}

} // namespace allot::cuda
