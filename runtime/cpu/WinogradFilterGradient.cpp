// The gradient of a convolution's filter by Winograd's method.
#include "runtime/cpu/WinogradTiles.h"

namespace allot::cpu {
namespace {

/// Each point's product is gradientsᵀ [filterCount, tiles] times inputs [tiles, channels], in square blocks
/// of `packedColumns`. If one round has all tiles, a block of sums is transformed back while it is in the
/// cache. Otherwise all the sums are held from round to round.
class WinogradFilterGradient final : public WinogradLaunch {
public:
  WinogradFilterGradient(const plan::Convolution &call, const PrepareContext &context,
                         const plan::WinogradTiling &tiling)
      : WinogradLaunch(call, context, tiling),
        filterBlocks(llvm::divideCeilSigned(filterCount, packedColumns)),
        channelBlocks(llvm::divideCeilSigned(channelCount, packedColumns)),
        blockCount(tiling.partCount() * channelBlocks * filterBlocks), holdsSums(!tiling.streamsFilters),
        inputs(reserve(inputPlanes(tiling.roundTiles), 1)),
        gradients(reserve(Planes::inPanels(tiling.roundTiles, filterCount, packedColumns), 1)),
        sums(reserve(Planes::inPanels(packedColumns, packedColumns, packedColumns),
                     holdsSums ? static_cast<int>(blockCount) : team.size())) {}

  Status run(uint8_t *memory) override {
    useScratch(memory);
    auto roundCount = static_cast<int>(llvm::divideCeilSigned(tiling.tileCount, tiling.roundTiles));
    for (int round = 0; round < roundCount; ++round) {
      ShardBounds tiles = shareOf(tiling.tileCount, round, roundCount);
      transformTiles(tiles);
      if (holdsSums)
        share(pointCount * blockCount, [&](ShardBounds own, int) {
          for (int64_t item = own.begin; item < own.end(); ++item) {
            auto block = static_cast<int>(item % blockCount);
            multiply(blockAt(block), item / blockCount, tiles.size, sums.in(scratch, block), round > 0);
          }
        });
    }
    if (holdsSums)
      transformHeldSums();
    else
      streamSums();
    return {};
  }

private:
  struct Block {
    int64_t part;
    ShardBounds filters, channels;
  };

  Block blockAt(int64_t index) const {
    auto range = [](int64_t block, int64_t count) {
      return ShardBounds{block * packedColumns, std::min(packedColumns, count - block * packedColumns)};
    };
    return {index / filterBlocks / channelBlocks, range(index % filterBlocks, filterCount),
            range(index / filterBlocks % channelBlocks, channelCount)};
  }

  /// Each part's channels start a block.
  int64_t columnOf(int64_t part) const { return part * channelBlocks * packedColumns; }
  Planes inputPlanes(int64_t tileCount) const {
    return Planes::inPanels(tileCount, columnOf(tiling.partCount()), kernels.panelColumns);
  }

  void transformTiles(ShardBounds tiles) {
    // A product takes panels that are exactly as deep as it is.
    inputs.planes = inputPlanes(tiles.size);
    share(tiles.size, [&](ShardBounds own, int) {
      for (int64_t row = own.begin; row < own.end(); ++row) {
        for (int64_t part = 0; part < tiling.partCount(); ++part)
          scheme.fromInput(pixelsOf(parts[part].input, tiles.begin + row, scheme.tile, 0, zeros()),
                           inputs.planes.rowsAt(inputs.in(scratch), row, columnOf(part)), channelCount);
        scheme.fromOutput(pixelsOf(parts[0].output, tiles.begin + row, scheme.outputs, 0, zeros()),
                          gradients.planes.rowsAt(gradients.in(scratch), row), filterCount);
      }
    });
  }

  void multiply(const Block &block, int64_t point, int64_t tileCount, float *to, bool accumulates) const {
    kernels.multiplyPacked(
        {{block.filters.size, block.channels.size, tileCount},
         {gradients.planes.at(gradients.in(scratch), point, 0, block.filters.begin), packedColumns,
          /*transposed=*/true},
         {inputs.planes.at(inputs.in(scratch), point, 0, columnOf(block.part) + block.channels.begin)},
         sums.planes.at(to, point, 0),
         packedColumns,
         accumulates});
  }

  void transformSums(const Block &block, int64_t row, float *from, int job) const {
    const Images &taps = parts[block.part].taps;
    PixelGrid grid =
        taps.square(block.filters.begin + row, 0, 0, scheme.window, block.channels.begin, sinkOf(job));
    grid.nextTile = 2 * taps.height * taps.width * channelCount;
    scheme.toFilter(sums.planes.at(from, 0, row), sums.planes.pointStride, grid, block.channels.size, {});
  }

  void transformHeldSums() const {
    share(blockCount * packedColumns, [&](ShardBounds own, int job) {
      for (int64_t item = own.begin; item < own.end(); ++item) {
        auto index = static_cast<int>(item / packedColumns);
        if (Block block = blockAt(index); item % packedColumns < block.filters.size)
          transformSums(block, item % packedColumns, sums.in(scratch, index), job);
      }
    });
  }

  void streamSums() const {
    share(blockCount, [&](ShardBounds own, int job) {
      for (int64_t index = own.begin; index < own.end(); ++index) {
        Block block = blockAt(index);
        for (int point = 0; point < pointCount; ++point)
          multiply(block, point, tiling.tileCount, sums.in(scratch, job), /*accumulates=*/false);
        for (int64_t row = 0; row < block.filters.size; ++row)
          transformSums(block, row, sums.in(scratch, job), job);
      }
    });
  }

  int64_t filterBlocks, channelBlocks, blockCount;
  /// If so, threads share out the points as well as the blocks.
  bool holdsSums;
  Area inputs, gradients, sums;
};

} // namespace

std::unique_ptr<CpuLaunch> prepareWinogradFilterGradient(const plan::Convolution &call,
                                                         const PrepareContext &context,
                                                         const plan::WinogradTiling &tiling) {
  return std::make_unique<WinogradFilterGradient>(call, context, tiling);
}

} // namespace allot::cpu
