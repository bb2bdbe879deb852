// Convolutions with 3x3 and 5x5 filters in a half to a quarter of the multiplications. oneDNN has no such
// algorithm for x86, and its direct one is at the processor's peak already.
//
// Tiles of the images and the filters are transformed, and then each point of a tile is one matrix product
// over the channels. The forward pass uses only the small tile, whose rounding is that of a plain sum,
// because its results decide ReLUs and maxima. A gradient decides nothing, and takes the larger, faster tile.
#include "ir/plan/WinogradTiling.h"
#include "runtime/cpu/Calls.h"
#include "runtime/cpu/Gemm.h"
#include "runtime/cpu/WinogradTransforms.h"

#include <array>

namespace allot::cpu {
namespace {

using Direction = plan::Convolution::Direction;
using Grid = std::array<float *, size_t{WinogradScheme::largestTile} * WinogradScheme::largestTile>;

/// Channels-last images, and where their tiles start relative to the tiles of the result.
struct Images {
  float *data = nullptr;
  int64_t count = 0, channels = 0, height = 0, width = 0;
  int64_t top = 0, left = 0;

  Images(const plan::View &view, const Site &site)
      : data(site.floatsOf(view)), count(view.extents[0].value()), channels(view.extents[1].value()),
        height(view.extents[2].value()), width(view.extents[3].value()) {}
};

/// One matrix for each point of a tile, in scratch memory.
struct Planes {
  int64_t offsetBytes = 0, rowStride = 0, planeStride = 0;

  Planes() = default;
  Planes(ScratchLayout &layout, int64_t planeCount, int64_t rows, int64_t columns)
      : rowStride(paddedStride(columns)), planeStride(paddedStride(rows * rowStride)) {
    offsetBytes = layout.reserveFloats(planeCount * planeStride);
  }
  float *at(uint8_t *scratch, int64_t plane, int64_t row = 0) const {
    return floatsAt(scratch, offsetBytes) + plane * planeStride + row * rowStride;
  }
};

/// The gradient of the input is a convolution too: of the output's gradient, with the filter turned half
/// round.
class Winograd final : public CpuLaunch {
public:
  Winograd(const plan::Convolution &call, const Site &site, const WinogradScheme &scheme,
           const plan::WinogradTiling &tiling)
      : team(site.team), scheme(scheme), direction(call.direction), pointCount(scheme.tile * scheme.tile),
        source(direction == Direction::BackwardData ? call.output : call.input, site),
        target(direction == Direction::BackwardData ? call.input : call.output, site),
        filter(site.floatsOf(call.filter)), filterCount(call.filter.extents[0].value()),
        filterChannels(call.filter.extents[1].value()),
        tilesDown(llvm::divideCeilSigned(target.height, scheme.outputs)),
        tilesAcross(llvm::divideCeilSigned(target.width, scheme.outputs)), tileCount(tiling.tileCount),
        roundCount(static_cast<int>(tiling.roundCount)),
        epilogue{call.epilogue.bias ? site.floatsOf(*call.epilogue.bias) : nullptr, call.epilogue.relu} {
    auto startOf = [&](int64_t pad) {
      return direction == Direction::BackwardData ? pad - (scheme.window - 1) : -pad;
    };
    source.top = startOf(call.padBegin[0]);
    source.left = startOf(call.padBegin[1]);
    int64_t widest = std::max(source.channels, target.channels);
    int64_t roundTiles = llvm::divideCeilSigned(tileCount, roundCount);
    sources = Planes(scratchLayout, pointCount, roundTiles, source.channels);
    targets = Planes(scratchLayout, pointCount, roundTiles, target.channels);
    filters = Planes(scratchLayout, pointCount, filterCount, filterChannels);
    // A row of zeros to read outside the images, and then one for each thread to write there.
    outside = Planes(scratchLayout, 1, 1 + team.size(), widest);
  }

  Status run(uint8_t *memory) override {
    scratch = memory;
    std::fill_n(outside.at(scratch, 0), outside.rowStride, 0.0F);
    if (direction != Direction::BackwardFilter)
      forEachFilter([&](const Grid &taps, const Grid &points) {
        scheme.fromFilter(taps.data(), points.data(), filterChannels);
      });
    for (int round = 0; round < roundCount; ++round) {
      ShardBounds tiles = shareOf(tileCount, round, roundCount);
      gather(tiles, source, scheme.tile, scheme.fromInput, sources);
      if (direction == Direction::BackwardFilter)
        addToFilterGradient(tiles, /*isFirst=*/round == 0);
      else
        filterTiles(tiles);
    }
    if (direction == Direction::BackwardFilter)
      forEachFilter([&](const Grid &taps, const Grid &points) {
        scheme.toFilter(points.data(), taps.data(), filterChannels);
      });
    epilogue.apply(team, target.data, target.count * target.height * target.width, target.channels);
    return gemm.status();
  }

private:
  void forEach(int64_t count, llvm::function_ref<void(int64_t item, int job)> visit) const {
    team.run(team.size(), [&](int job) {
      ShardBounds share = shareOf(count, job, team.size());
      for (int64_t item = share.begin; item < share.end(); ++item)
        visit(item, job);
    });
  }

  Grid pointsOf(const Planes &planes, int64_t row) const {
    Grid grid{};
    for (int point = 0; point < pointCount; ++point)
      grid[point] = planes.at(scratch, point, row);
    return grid;
  }

  Grid pixelsOf(const Images &images, int64_t tile, int side, float *beyond) const {
    int64_t image = tile / (tilesDown * tilesAcross),
            top = tile / tilesAcross % tilesDown * scheme.outputs + images.top;
    int64_t left = tile % tilesAcross * scheme.outputs + images.left;
    Grid grid{};
    float **next = grid.data();
    for (int64_t y = top; y < top + side; ++y)
      for (int64_t x = left; x < left + side; ++x) {
        bool isInside = y >= 0 && y < images.height && x >= 0 && x < images.width;
        *next++ = isInside ? images.data + ((image * images.height + y) * images.width + x) * images.channels
                           : beyond;
      }
    return grid;
  }

  void forEachFilter(llvm::function_ref<void(const Grid &taps, const Grid &points)> visit) const {
    int tapCount = scheme.window * scheme.window;
    forEach(filterCount, [&](int64_t index, int) {
      Grid taps{};
      for (int tap = 0; tap < tapCount; ++tap)
        taps[direction == Direction::BackwardData ? tapCount - 1 - tap : tap] =
            filter + (index * tapCount + tap) * filterChannels;
      visit(taps, pointsOf(filters, index));
    });
  }

  void gather(ShardBounds tiles, const Images &images, int side, TileTransform transform,
              const Planes &planes) const {
    forEach(tiles.size, [&](int64_t row, int) {
      transform(pixelsOf(images, tiles.begin + row, side, outside.at(scratch, 0)).data(),
                pointsOf(planes, row).data(), images.channels);
    });
  }

  void filterTiles(ShardBounds tiles) {
    forEach(pointCount, [&](int64_t point, int) {
      gemm.multiply(
          {tiles.size, target.channels, source.channels}, {sources.at(scratch, point), sources.rowStride},
          {filters.at(scratch, point), filters.rowStride, /*transposed=*/direction == Direction::Forward},
          targets.at(scratch, point), targets.rowStride, /*accumulate=*/false);
    });
    forEach(tiles.size, [&](int64_t row, int job) {
      Grid pixels = pixelsOf(target, tiles.begin + row, scheme.outputs, outside.at(scratch, 0, 1 + job));
      scheme.toOutput(pointsOf(targets, row).data(), pixels.data(), target.channels);
    });
  }

  void addToFilterGradient(ShardBounds tiles, bool isFirst) {
    gather(tiles, target, scheme.outputs, scheme.fromOutput, targets);
    forEach(pointCount, [&](int64_t point, int) {
      gemm.multiply({filterCount, filterChannels, tiles.size},
                    {targets.at(scratch, point), targets.rowStride, /*transposed=*/true},
                    {sources.at(scratch, point), sources.rowStride}, filters.at(scratch, point),
                    filters.rowStride, /*accumulate=*/!isFirst);
    });
  }

  const Team &team;
  const WinogradScheme &scheme;
  Direction direction;
  int pointCount;
  /// The images that are filtered, and those that this gives. For the filter's gradient, both are read.
  Images source, target;
  float *filter;
  int64_t filterCount, filterChannels, tilesDown, tilesAcross, tileCount;
  int roundCount;
  Epilogue epilogue;
  Planes sources, targets, filters, outside;
  uint8_t *scratch = nullptr;
  Gemm gemm;
};

} // namespace

std::unique_ptr<CpuLaunch> prepareWinograd(const plan::Convolution &call, const Site &site) {
  std::optional<plan::WinogradTiling> tiling = plan::winogradTilingOf(call, {}, site.team.size());
  const WinogradScheme *scheme =
      tiling ? findWinogradScheme(static_cast<int>(tiling->tile), call.filter.extents[2].value()) : nullptr;
  return scheme ? std::make_unique<Winograd>(call, site, *scheme, *tiling) : nullptr;
}

} // namespace allot::cpu
