#include "runtime/cpu/WinogradTiles.h"

namespace allot::cpu {
namespace {

/// For the input's gradient, the first pixel that the taps from `firstTap` on reach, and the first output in
/// the window of that pixel.
std::pair<int64_t, int64_t> firstReached(int64_t firstTap, int64_t pad, int64_t stride, int64_t window) {
  int64_t pixel = ((firstTap - pad) % stride + stride) % stride;
  return {pixel, (pixel + pad - firstTap) / stride - (window - 1)};
}

std::vector<FilterPart> partsOf(const plan::Convolution &call, const PrepareContext &context,
                                const plan::WinogradTiling &tiling) {
  Images taps(call.filter, context), input(call.input, context), output(call.output, context);
  int64_t stride = call.strides[0];
  std::vector<FilterPart> parts;
  for (int64_t part = 0; part < tiling.partCount(); ++part) {
    int64_t y = part / tiling.partsAcross * tiling.partSpacing,
            x = part % tiling.partsAcross * tiling.partSpacing;
    if (call.direction != plan::Convolution::BackwardData) {
      parts.push_back(
          {taps.from(y, x, stride), input.from(y - call.padBegin[0], x - call.padBegin[1], stride), output});
      continue;
    }
    auto [inputY, outputY] = firstReached(y, call.padBegin[0], stride, tiling.window);
    auto [inputX, outputX] = firstReached(x, call.padBegin[1], stride, tiling.window);
    parts.push_back(
        {taps.from(y, x, stride), input.from(inputY, inputX, stride), output.from(outputY, outputX, 1)});
  }
  return parts;
}

} // namespace

Images::Images(const plan::View &view, const PrepareContext &context)
    : data(context.floatsOf(view)), channels(view.extents[1].value()), height(view.extents[2].value()),
      width(view.extents[3].value()) {}

Images Images::from(int64_t y, int64_t x, int64_t newStep) const {
  Images seen = *this;
  seen.top = y;
  seen.left = x;
  seen.step = newStep;
  return seen;
}

PixelGrid Images::square(int64_t image, int64_t row, int64_t column, int side, int64_t channel,
                         float *beyond) const {
  PixelGrid
      grid; // NOLINT(cppcoreguidelines-pro-type-member-init): zeroing it would cost as much as filling it.
  grid.nextTile = 0;
  float **next = grid.pixels;
  for (int64_t y = top + row * step; y < top + (row + side) * step; y += step)
    for (int64_t x = left + column * step; x < left + (column + side) * step; x += step) {
      bool isInside = y >= 0 && y < height && x >= 0 && x < width;
      *next++ = isInside ? data + ((image * height + y) * width + x) * channels + channel : beyond;
    }
  return grid;
}

Planes Planes::inRows(int64_t rows, int64_t columns) {
  // A transform writes whole vectors, even from a column within a line.
  int64_t stride = paddedStride(columns + (columns % lineFloats != 0 ? lineFloats : 0));
  return {.rowStride = stride, .panelColumns = stride, .pointStride = paddedStride(rows * stride)};
}

Planes Planes::inPanels(int64_t rows, int64_t columns, int64_t panelColumns) {
  return {.rowStride = panelColumns,
          .panelColumns = panelColumns,
          .panelStride = rows * panelColumns,
          .pointStride = paddedStride(rows * static_cast<int64_t>(llvm::alignTo(columns, packedColumns)))};
}

WinogradLaunch::WinogradLaunch(const plan::Convolution &call, const PrepareContext &context,
                               const plan::WinogradTiling &tiling)
    : team(context.team), scheme(*kernels.findWinogradScheme(tiling.tile, tiling.window)), tiling(tiling),
      pointCount(scheme.tile * scheme.tile), parts(partsOf(call, context, tiling)),
      filterCount(call.filter.extents[0].value()), channelCount(call.filter.extents[1].value()),
      outsideStride(paddedStride(std::max(channelCount, filterCount))),
      outsideOffset(scratchLayout.reserveFloats((1 + team.size()) * outsideStride)) {
  const Images &tiled = call.direction == plan::Convolution::BackwardData ? parts[0].input : parts[0].output;
  tilesDown = llvm::divideCeilSigned(tiled.height, tiled.step * scheme.outputs);
  tilesAcross = llvm::divideCeilSigned(tiled.width, tiled.step * scheme.outputs);
}

WinogradLaunch::Area WinogradLaunch::reserve(const Planes &planes, int copyCount) {
  int64_t floats = pointCount * planes.pointStride;
  return {planes, scratchLayout.reserveFloats(copyCount * floats), floats};
}

void WinogradLaunch::useScratch(uint8_t *memory) {
  scratch = memory;
  std::fill_n(zeros(), outsideStride, 0.0F);
}

PixelGrid WinogradLaunch::pixelsOf(const Images &images, int64_t tile, int side, int64_t channel,
                                   float *beyond) const {
  PixelGrid grid =
      images.square(tile / (tilesDown * tilesAcross), tile / tilesAcross % tilesDown * scheme.outputs,
                    tile % tilesAcross * scheme.outputs, side, channel, beyond);
  grid.nextTile = 2 * scheme.outputs * images.step * images.channels;
  return grid;
}

void WinogradLaunch::share(int64_t count, llvm::function_ref<void(ShardBounds, int)> visit) const {
  team.run(team.size(), [&](int job) { visit(shareOf(count, job, team.size()), job); });
}

} // namespace allot::cpu
