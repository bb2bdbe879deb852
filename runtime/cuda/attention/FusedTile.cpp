#include "runtime/cuda/attention/FusedTile.h"

#include <llvm/ADT/STLExtras.h>

namespace allot::cuda {

using enum ElementType;
using enum AttentionGraph::TensorId;

static constexpr int64_t alignedElements = 8;

FusedTile::FusedTile(const Tile &tile, const plan::AttentionScratch &offsets, uint8_t *scratch)
    : tile(tile), call(tile.call), offsets(offsets), scratch(scratch) {
  tensors = {{Query, tile.ofQueries(call.query)},
             {Key, tile.ofKeys(call.key).fromRow(tile.keys.begin)},
             {Value, tile.ofKeys(call.value).fromRow(tile.keys.begin)},
             {Output, tile.ofQueries(call.result)}};
  if (plan::needsBiasTensor(call))
    tensors[Bias] = TileTensor::padded(scratch + offsets.bias, BF16, biasBox());
  if (call.draws)
    tensors[DropoutMask] = TileTensor::padded(scratch + offsets.dropoutMask, BF16, tile.pairBox());
  if (!call.isGradient)
    return;
  tensors[OutputGradient] = tile.ofQueries(call.dResult);
  tensors[QueryGradient] = tile.ofQueries(call.dQuery);
  auto termOf = [&](const Tile::Tensor &gradient, int64_t offset) {
    return (hasAllQueries() ? tile.ofKeys(gradient)
                            : TileTensor::padded(scratch + offset, BF16, tile.keyBox(gradient.extents[3])))
        .fromRow(tile.keys.begin);
  };
  tensors[KeyGradient] = termOf(call.dKey, offsets.keys);
  tensors[ValueGradient] = termOf(call.dValue, offsets.values);
}

std::optional<FusedProblem> FusedTile::problem() const {
  FusedProblem problem{.isBackward = call.isGradient,
                       .batch = tile.batch.size,
                       .heads = tile.groups.size * tile.members(),
                       .keyHeads = tile.groups.size,
                       .queries = tile.queries.size,
                       .keys = tile.keys.size,
                       .keyWidth = call.keyWidth,
                       .valueWidth = call.valueWidth,
                       .scale = call.scale};
  if (hasBias())
    problem.biasHeads = plan::masksDependOnHead(call) ? problem.heads : 1;
  if (call.draws)
    problem.dropoutScale = tile.dropoutScale();
  // A bias has the band in it too, so there the band only lets cuDNN skip work.
  if ((!describeBand(problem) && !hasBias()) || problem.keys == 1)
    return std::nullopt;
  for (const auto &[id, tensor] : tensors) {
    std::optional<FusedProblem::Strides> strides = stridesOf(id, problem);
    if (!strides || tensor.offset % alignedElements != 0)
      return std::nullopt;
    problem.strides[id] = *strides;
  }
  return problem;
}

OperationGraph::Pointers FusedTile::pointers() const {
  OperationGraph::Pointers pointers = {{LogSumExp, logSumExp().address()},
                                       {RowSums, scratch + offsets.rowSums}};
  for (const auto &[id, tensor] : tensors)
    pointers[id] = tensor.address();
  return pointers;
}

bool FusedTile::isStatisticsDense() const {
  return hasAllQueries() && tile.logSumExp().offset * sizeInBytes(F32) % OperationGraph::fullAlignment == 0;
}
TileTensor FusedTile::logSumExp() const {
  return isStatisticsDense() ? tile.logSumExp()
                             : TileTensor::perRow(scratch + offsets.logSumExp, F32, tile.queryBox(1));
}

TileExtents FusedTile::biasBox() const {
  TileExtents box = tile.pairBox();
  if (!plan::masksDependOnHead(call))
    box[GroupAxis] = box[MemberAxis] = 1;
  return box;
}
TileTensor FusedTile::biasMaxima() const {
  TileTensor maxima = TileTensor::perRow(scratch + offsets.biasMaxima, F32, biasBox());
  if (!plan::masksDependOnHead(call))
    maxima.strides[GroupAxis] = maxima.strides[MemberAxis] = 0;
  return maxima;
}

TileTensor FusedTile::sumsOf(AttentionGraph::TensorId id) const {
  const Tile::Tensor &gradient = id == KeyGradient ? call.dKey : call.dValue;
  int64_t offset = id == KeyGradient ? offsets.keyGradientSums : offsets.valueGradientSums;
  return hasAllQueries() ? tile.ofKeys(gradient)
                         : TileTensor::padded(scratch + offset, F32, tile.keyBox(gradient.extents[3]));
}

bool FusedTile::describeBand(FusedProblem &problem) const {
  int64_t shift = tile.queries.begin - tile.keys.begin;
  int64_t before = -(call.minOffset + shift), after = call.maxOffset + shift;
  bool hasStart = before < problem.queries - 1, hasEnd = after < problem.keys - 1;
  if (before < 0 || after < 0 || (hasStart && problem.queries > problem.keys))
    return false;
  if (hasStart)
    problem.before = static_cast<int32_t>(before);
  if (hasEnd)
    problem.after = static_cast<int32_t>(after);
  return true;
}

std::optional<FusedProblem::Strides> FusedTile::stridesOf(AttentionGraph::TensorId id,
                                                          const FusedProblem &problem) const {
  const TileExtents &own = tensors.at(id).strides;
  bool isOfKeys = llvm::is_contained({Key, Value, KeyGradient, ValueGradient}, id);
  FusedProblem::Strides strides = {own[BatchAxis], own[isOfKeys ? GroupAxis : MemberAxis], own[RowAxis]};
  std::array extents = {problem.batch,
                        id == Bias ? problem.biasHeads
                        : isOfKeys ? problem.keyHeads
                                   : problem.heads,
                        isOfKeys ? problem.keys : problem.queries};
  // An axis of extent 1 may have no stride, but cuDNN needs one. It becomes the outermost.
  int64_t span = std::max(call.keyWidth, call.valueWidth);
  for (auto [extent, stride] : llvm::zip_equal(extents, strides))
    span = std::max(span, extent * stride);
  for (auto [extent, stride] : llvm::zip_equal(extents, strides)) {
    if (extent == 1 && (stride == 0 || stride % alignedElements != 0))
      stride = plan::paddedWidth(span);
    if (stride == 0 || stride % alignedElements != 0)
      return std::nullopt;
  }
  return strides;
}

} // namespace allot::cuda
