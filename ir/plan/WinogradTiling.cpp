#include "ir/plan/WinogradTiling.h"

#include <llvm/Support/MathExtras.h>

namespace allot::plan {

std::optional<WinogradTiling> winogradTilingOf(const Convolution &call, const Binding &binding,
                                               int threadCount) {
  auto areOnes = [](llvm::ArrayRef<int64_t> values) { return values == llvm::ArrayRef<int64_t>{1, 1}; };
  if (!areOnes(call.strides) || !areOnes(call.dilations))
    return std::nullopt;
  auto extent = [&](const View &view, int axis) { return view.extents[axis].evaluate(binding); };
  int64_t filters = extent(call.filter, 0), channels = extent(call.filter, 1),
          window = extent(call.filter, 2);
  bool isForward = call.direction == Convolution::Forward;
  if (extent(call.input, 1) != channels || extent(call.filter, 3) != window ||
      (window != 3 && (window != 5 || isForward)))
    return std::nullopt;

  // The forward pass takes only the small tile, whose rounding is that of a plain sum.
  WinogradTiling tiling{.tile = isForward ? 4 : 6};
  tiling.outputs = tiling.tile - window + 1;
  const View &tiled = call.direction == Convolution::BackwardData ? call.input : call.output;
  int64_t images = extent(tiled, 0), height = extent(tiled, 2), width = extent(tiled, 3);
  tiling.tileCount =
      images * llvm::divideCeilSigned(height, tiling.outputs) * llvm::divideCeilSigned(width, tiling.outputs);
  tiling.roundCount = llvm::divideCeilSigned(tiling.tileCount,
                                             std::clamp<int64_t>(2 * std::max(channels, filters), 128, 512));

  // The transforms are bound by memory.
  constexpr double multiplicationsPerTransformed = 24, multiplicationsPerTransformedWeight = 32,
                   margin = 0.85;
  auto weights = static_cast<double>(channels * filters), tiles = static_cast<double>(tiling.tileCount);
  double direct = static_cast<double>(images * height * width * window * window) * weights;
  // Threads share out the points of a tile whole.
  auto points = static_cast<double>(llvm::alignTo(tiling.tile * tiling.tile, threadCount));
  double perPoint = (tiles + multiplicationsPerTransformedWeight) * weights +
                    tiles * static_cast<double>(channels + filters) * multiplicationsPerTransformed;
  return points * perPoint < margin * direct ? std::optional(tiling) : std::nullopt;
}

} // namespace allot::plan
