#include "ir/plan/WinogradTiling.h"

#include <llvm/ADT/STLExtras.h>
#include <llvm/Support/MathExtras.h>

namespace allot::plan {

using llvm::divideCeilSigned;

/// A forward pass takes small tiles, which round much as a plain sum does, because its results decide ReLUs
/// and maxima. A gradient decides nothing, and takes larger, faster ones.
static std::optional<WinogradTiling> cutIntoParts(int64_t window, int64_t stride, bool isForward) {
  WinogradTiling tiling{
      .tile = isForward ? 4 : 6, .window = divideCeilSigned(window, stride), .partsAcross = stride};
  if (window == 5 && stride == 1 && isForward) {
    tiling.partsAcross = 2;
    tiling.window = tiling.partSpacing = 3;
  }
  if (window == 4 && stride == 2)
    tiling.tile = 5;
  else if (tiling.window != 3 && (window != 5 || isForward))
    return std::nullopt;
  tiling.outputs = tiling.tile - tiling.window + 1;
  return tiling;
}

static void blockFilterGradient(WinogradTiling &tiling, int64_t channels, int64_t filters,
                                int64_t threadCount) {
  constexpr int64_t side = WinogradTiling::blockColumns;
  int64_t blockCount =
      tiling.partCount() * divideCeilSigned(channels, side) * divideCeilSigned(filters, side);
  tiling.roundTiles = std::min(tiling.tileCount, std::clamp<int64_t>(std::max(channels, filters), 128, 512));
  tiling.holdsTiles = tiling.roundTiles == tiling.tileCount;
  tiling.streamsFilters = tiling.holdsTiles && blockCount >= 2 * threadCount;
  tiling.workingCount = tiling.roundTiles * (tiling.partCount() * channels + filters) +
                        (tiling.streamsFilters ? side * side : 0);
}

/// For tiles [tileCount, depth] times filters [depth, columns]. The smaller side is the one to hold, and
/// threads that would get too few tiles each share out the filters.
static void blockProduct(WinogradTiling &tiling, int64_t depth, int64_t columns, int64_t threadCount) {
  constexpr int64_t side = WinogradTiling::blockColumns, multiple = WinogradTiling::roundMultiple;
  int64_t most = std::clamp<int64_t>(std::max(depth, columns) / 2, 48, 144);
  tiling.roundTiles = divideCeilSigned(std::min(tiling.tileCount, most), multiple) * multiple;
  tiling.holdsTiles = tiling.tileCount <= std::max(2 * columns, threadCount * most / 2);
  tiling.streamsFilters = tiling.holdsTiles && divideCeilSigned(columns, side) >= 2 * threadCount;
  tiling.workingCount = (tiling.holdsTiles ? tiling.tileCount : tiling.roundTiles) * depth +
                        side * (tiling.roundTiles + (tiling.streamsFilters ? depth : 0));
}

std::optional<WinogradTiling> winogradTilingOf(const Convolution &call, const Binding &binding,
                                               int threadCount) {
  constexpr int64_t largestStride = 2, fewestChannels = 8;
  if (llvm::ArrayRef(call.dilations) != llvm::ArrayRef<int64_t>{1, 1} || !llvm::all_equal(call.strides) ||
      call.strides[0] > largestStride)
    return std::nullopt;
  auto extent = [&](const View &view, int axis) { return view.extents[axis].evaluate(binding); };
  int64_t filters = extent(call.filter, 0), channels = extent(call.filter, 1),
          window = extent(call.filter, 2), stride = call.strides[0];
  std::optional<WinogradTiling> tiling = cutIntoParts(window, stride, call.direction == Convolution::Forward);
  if (!tiling || extent(call.input, 1) != channels || extent(call.filter, 3) != window ||
      channels < fewestChannels)
    return std::nullopt;

  // The input's gradient is computed part by part, each for the pixels that its taps reach.
  bool givesInput = call.direction == Convolution::BackwardData;
  auto tiledExtent = [&](int axis) {
    return givesInput ? divideCeilSigned(extent(call.input, axis), stride) : extent(call.output, axis);
  };
  int64_t images = extent(call.output, 0), parts = tiling->partCount();
  int64_t transformed = givesInput ? parts * (channels + filters) : parts * channels + filters;
  tiling->weightCount = parts * channels * filters;
  tiling->tileCount = images * divideCeilSigned(tiledExtent(2), tiling->outputs) *
                      divideCeilSigned(tiledExtent(3), tiling->outputs);
  if (call.direction == Convolution::BackwardFilter)
    blockFilterGradient(*tiling, channels, filters, threadCount);
  else
    blockProduct(*tiling, givesInput ? filters : parts * channels, givesInput ? channels : filters,
                 threadCount);

  // The transforms are bound by memory.
  constexpr double multiplicationsPerTransformed = 24, multiplicationsPerTransformedWeight = 32,
                   margin = 0.85;
  auto tiles = static_cast<double>(tiling->tileCount);
  double direct = static_cast<double>(images * tiledExtent(2) * tiledExtent(3) * window * window) *
                  static_cast<double>(channels * filters);
  // Threads share out the points of a tile whole.
  auto points = static_cast<double>(llvm::alignTo(tiling->tile * tiling->tile, threadCount));
  double perPoint = (tiles + multiplicationsPerTransformedWeight) * static_cast<double>(tiling->weightCount) +
                    tiles * static_cast<double>(transformed) * multiplicationsPerTransformed;
  return points * perPoint < margin * direct ? tiling : std::nullopt;
}

} // namespace allot::plan
