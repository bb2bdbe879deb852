// Convolutions in a half to a quarter of the multiplications. oneDNN has no such algorithm for x86, and its
// direct one is at the processor's peak already.
//
// Tiles of the images and the filters are transformed, and then each point of a tile is one matrix product
// over the channels. The parts of a filter (see WinogradTiling.h) lie side by side, as further channels.
#include "ir/plan/WinogradTiling.h"
#include "runtime/cpu/Calls.h"
#include "runtime/cpu/InstructionSet.h"
#include "runtime/cpu/WinogradTransforms.h"

#include <array>

namespace allot::cpu {
namespace {

using Direction = plan::Convolution::Direction;
using Grid = std::array<float *, size_t{WinogradScheme::largestTile} * WinogradScheme::largestTile>;

/// Channels-last images, seen as every `step`th pixel from (`top`, `left`) on. Filters are such images too.
struct Images {
  float *data = nullptr;
  int64_t channels = 0, height = 0, width = 0;
  int64_t top = 0, left = 0, step = 1;

  Images(const plan::View &view, const PrepareContext &context)
      : data(context.floatsOf(view)), channels(view.extents[1].value()), height(view.extents[2].value()),
        width(view.extents[3].value()) {}

  Images from(int64_t y, int64_t x, int64_t newStep) const {
    Images seen = *this;
    seen.top = y;
    seen.left = x;
    seen.step = newStep;
    return seen;
  }

  /// A square of the pixels seen, with `beyond` for those outside the image.
  Grid square(int64_t image, int64_t row, int64_t column, int side, float *beyond) const {
    Grid grid{};
    float **next = grid.data();
    for (int64_t y = top + row * step; y < top + (row + side) * step; y += step)
      for (int64_t x = left + column * step; x < left + (column + side) * step; x += step) {
        bool isInside = y >= 0 && y < height && x >= 0 && x < width;
        *next++ = isInside ? data + ((image * height + y) * width + x) * channels : beyond;
      }
    return grid;
  }
};

/// One matrix for each point of a tile.
struct Planes {
  int64_t offsetBytes = 0, rowStride = 0, planeStride = 0;

  Planes() = default;
  Planes(ScratchLayout &layout, int64_t planeCount, int64_t rows, int64_t columns)
      : rowStride(paddedStride(columns)), planeStride(paddedStride(rows * rowStride)) {
    offsetBytes = layout.reserveFloats(planeCount * planeStride);
  }
  float *at(uint8_t *memory, int64_t plane, int64_t row = 0) const {
    return floatsAt(memory, offsetBytes) + plane * planeStride + row * rowStride;
  }
};

/// What one part of the filter works on.
struct Part {
  Images taps, input, output;
};

/// For the input's gradient, the first pixel that the taps from `firstTap` on reach, and the first output in
/// the window of that pixel.
std::pair<int64_t, int64_t> firstReached(int64_t firstTap, int64_t pad, int64_t stride, int64_t window) {
  int64_t pixel = ((firstTap - pad) % stride + stride) % stride;
  return {pixel, (pixel + pad - firstTap) / stride - (window - 1)};
}

std::vector<Part> partsOf(const plan::Convolution &call, const PrepareContext &context,
                          const plan::WinogradTiling &tiling) {
  Images taps(call.filter, context), input(call.input, context), output(call.output, context);
  int64_t stride = call.strides[0];
  std::vector<Part> parts;
  for (int64_t part = 0; part < tiling.partCount(); ++part) {
    int64_t y = part / tiling.partsAcross * tiling.partSpacing,
            x = part % tiling.partsAcross * tiling.partSpacing;
    if (call.direction != Direction::BackwardData) {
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

/// The gradient of the input is a convolution too: of the output's gradient, with the filter turned half
/// round.
class Winograd final : public CpuLaunch {
public:
  Winograd(const plan::Convolution &call, const PrepareContext &context, const WinogradScheme &scheme,
           const plan::WinogradTiling &tiling)
      : team(context.team), scheme(scheme), direction(call.direction), pointCount(scheme.tile * scheme.tile),
        parts(partsOf(call, context, tiling)), filterCount(call.filter.extents[0].value()),
        channelCount(call.filter.extents[1].value()), depth(channelCount * tiling.partCount()),
        tileCount(tiling.tileCount), roundCount(static_cast<int>(tiling.roundCount)),
        epilogue(epilogueOf(call.epilogue, context)) {
    bool givesInput = direction == Direction::BackwardData;
    const Images &tiled = givesInput ? parts[0].input : parts[0].output;
    tilesDown = llvm::divideCeilSigned(tiled.height, tiled.step * scheme.outputs);
    tilesAcross = llvm::divideCeilSigned(tiled.width, tiled.step * scheme.outputs);
    int64_t roundTiles = llvm::divideCeilSigned(tileCount, roundCount);
    inputs = Planes(scratchLayout, pointCount, roundTiles, givesInput ? channelCount : depth);
    outputs = Planes(scratchLayout, pointCount, roundTiles, filterCount);
    // A row of zeros to read outside the images, and then one for each thread to write there.
    outside = Planes(scratchLayout, 1, 1 + team.size(), std::max(channelCount, filterCount));
    ScratchLayout keptLayout;
    filters = Planes(context.kept ? keptLayout : scratchLayout, pointCount, filterCount, depth);
    if (context.kept) {
      std::string packing = "winograd";
      for (int64_t value : {int64_t{direction}, tiling.tile, filterCount, channelCount, parts[0].taps.height,
                            call.strides[0]})
        packing += " " + std::to_string(value);
      kept = &context.kept->copyOf(parts[0].taps.data, packing, keptLayout.sizeBytes());
    }
  }

  Status run(uint8_t *memory) override {
    scratch = memory;
    filterMemory = kept ? kept->memory->address() : scratch;
    std::fill_n(zeros(), outside.rowStride, 0.0F);
    if (direction != Direction::BackwardFilter && (!kept || std::exchange(kept->isStale, false)))
      transformFilters();
    for (int round = 0; round < roundCount; ++round) {
      ShardBounds tiles = shareOf(tileCount, round, roundCount);
      if (direction == Direction::Forward)
        computeOutput(tiles);
      else if (direction == Direction::BackwardData)
        computeInput(tiles);
      else
        addToFilters(tiles, /*isFirst=*/round == 0);
    }
    if (direction == Direction::BackwardFilter)
      transformFilters();
    return {};
  }

private:
  float *zeros() const { return outside.at(scratch, 0); }
  float *sinkOf(int job) const { return outside.at(scratch, 0, 1 + job); }

  void forEach(int64_t count, llvm::function_ref<void(int64_t item, int job)> visit) const {
    team.run(team.size(), [&](int job) {
      ShardBounds share = shareOf(count, job, team.size());
      for (int64_t item = share.begin; item < share.end(); ++item)
        visit(item, job);
    });
  }

  Grid pointsOf(const Planes &planes, uint8_t *memory, int64_t row, int64_t column = 0) const {
    Grid grid{};
    for (int point = 0; point < pointCount; ++point)
      grid[point] = planes.at(memory, point, row) + column;
    return grid;
  }

  Grid pixelsOf(const Images &images, int64_t tile, int side, float *beyond) const {
    return images.square(tile / (tilesDown * tilesAcross), tile / tilesAcross % tilesDown * scheme.outputs,
                         tile % tilesAcross * scheme.outputs, side, beyond);
  }

  /// Into the planes, or for their own gradient, out of them.
  void transformFilters() const {
    bool givesFilter = direction == Direction::BackwardFilter;
    forEach(filterCount, [&](int64_t filter, int job) {
      for (int64_t part = 0; part < std::ssize(parts); ++part) {
        Grid taps = parts[part].taps.square(filter, 0, 0, scheme.window, givesFilter ? sinkOf(job) : zeros());
        if (direction == Direction::BackwardData)
          std::reverse(taps.begin(), taps.begin() + static_cast<ptrdiff_t>(scheme.window) * scheme.window);
        Grid points = pointsOf(filters, filterMemory, filter, part * channelCount);
        if (givesFilter)
          scheme.toFilter(points.data(), taps.data(), channelCount);
        else
          scheme.fromFilter(taps.data(), points.data(), channelCount);
      }
    });
  }

  void gatherInputs(ShardBounds tiles) const {
    forEach(tiles.size, [&](int64_t row, int) {
      for (int64_t part = 0; part < std::ssize(parts); ++part)
        scheme.fromInput(pixelsOf(parts[part].input, tiles.begin + row, scheme.tile, zeros()).data(),
                         pointsOf(inputs, scratch, row, part * channelCount).data(), channelCount);
    });
  }

  void gatherOutputs(ShardBounds tiles, const Images &images, int side, TileTransform transform) const {
    forEach(tiles.size, [&](int64_t row, int) {
      transform(pixelsOf(images, tiles.begin + row, side, zeros()).data(),
                pointsOf(outputs, scratch, row).data(), filterCount);
    });
  }

  void finishPixel(float *pixel, int64_t channels) const {
    if (epilogue.bias)
      std::transform(pixel, pixel + channels, epilogue.bias, pixel, std::plus());
    if (epilogue.relu)
      std::transform(pixel, pixel + channels, pixel, [](float x) { return x < 0 ? 0 : x; });
  }

  void scatter(ShardBounds tiles, const Planes &planes, const Images &images) const {
    forEach(tiles.size, [&](int64_t row, int job) {
      Grid pixels = pixelsOf(images, tiles.begin + row, scheme.outputs, sinkOf(job));
      scheme.toOutput(pointsOf(planes, scratch, row).data(), pixels.data(), images.channels);
      for (int pixel = 0; (epilogue.bias || epilogue.relu) && pixel < scheme.outputs * scheme.outputs;
           ++pixel)
        finishPixel(pixels[pixel], images.channels);
    });
  }

  void computeOutput(ShardBounds tiles) {
    gatherInputs(tiles);
    forEach(pointCount, [&](int64_t point, int) {
      kernels.multiply({{tiles.size, filterCount, depth},
                        {inputs.at(scratch, point), inputs.rowStride},
                        {filters.at(filterMemory, point), filters.rowStride, /*transposed=*/true},
                        outputs.at(scratch, point),
                        outputs.rowStride});
    });
    scatter(tiles, outputs, parts[0].output);
  }

  void computeInput(ShardBounds tiles) {
    for (int64_t part = 0; part < std::ssize(parts); ++part) {
      gatherOutputs(tiles, parts[part].output, scheme.tile, scheme.fromInput);
      forEach(pointCount, [&](int64_t point, int) {
        kernels.multiply({{tiles.size, channelCount, filterCount},
                          {outputs.at(scratch, point), outputs.rowStride},
                          {filters.at(filterMemory, point) + part * channelCount, filters.rowStride},
                          inputs.at(scratch, point),
                          inputs.rowStride});
      });
      scatter(tiles, inputs, parts[part].input);
    }
  }

  void addToFilters(ShardBounds tiles, bool isFirst) {
    gatherInputs(tiles);
    gatherOutputs(tiles, parts[0].output, scheme.outputs, scheme.fromOutput);
    forEach(pointCount, [&](int64_t point, int) {
      kernels.multiply({{filterCount, depth, tiles.size},
                        {outputs.at(scratch, point), outputs.rowStride, /*transposed=*/true},
                        {inputs.at(scratch, point), inputs.rowStride},
                        filters.at(filterMemory, point),
                        filters.rowStride,
                        /*accumulates=*/!isFirst});
    });
  }

  const Team &team;
  const VectorKernels &kernels = vectorKernels();
  const WinogradScheme &scheme;
  Direction direction;
  int pointCount;
  std::vector<Part> parts;
  /// `depth` counts the channels of all parts.
  int64_t filterCount, channelCount, depth;
  int64_t tilesDown = 0, tilesAcross = 0, tileCount;
  int roundCount;
  Epilogue epilogue;
  Planes inputs, outputs, filters, outside;
  /// Null if the filters' planes are in scratch too.
  KeptWeights::Copy *kept = nullptr;
  uint8_t *scratch = nullptr, *filterMemory = nullptr;
};

} // namespace

std::unique_ptr<CpuLaunch> prepareWinograd(const plan::Convolution &call, const PrepareContext &context) {
  std::optional<plan::WinogradTiling> tiling = plan::winogradTilingOf(call, {}, context.team.size());
  const WinogradScheme *scheme =
      tiling ? findWinogradScheme(static_cast<int>(tiling->tile), tiling->window) : nullptr;
  return scheme ? std::make_unique<Winograd>(call, context, *scheme, *tiling) : nullptr;
}

} // namespace allot::cpu
