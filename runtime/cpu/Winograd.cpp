// A convolution's output, or the gradient of its input, by Winograd's method. The gradient is a convolution
// too: of the output's gradient, with the filter turned half round.
#include "runtime/cpu/Calls.h"
#include "runtime/cpu/WinogradTiles.h"

namespace allot::cpu {
namespace {

/// Each point's product is tiles [tileCount, depth] times filters [depth, columnCount]. One side is
/// transformed whole. The other passes through each thread's own cache in blocks: rounds of tiles, or
/// `packedColumns` of the filters.
class Winograd final : public WinogradLaunch {
public:
  Winograd(const plan::Convolution &call, const PrepareContext &context, const plan::WinogradTiling &tiling)
      : WinogradLaunch(call, context, tiling), givesInput(call.direction == plan::Convolution::BackwardData),
        epilogue(epilogueOf(call.epilogue, context)), partDepth(givesInput ? filterCount : channelCount),
        depth(partDepth * (givesInput ? 1 : tiling.partCount())),
        columnCount(givesInput ? channelCount : filterCount),
        blockCount(llvm::divideCeilSigned(columnCount, packedColumns)),
        passCount(givesInput ? tiling.partCount() : 1), holdsFilters(context.kept || !tiling.streamsFilters) {
    tiles = tiling.holdsTiles ? reserve(Planes::inRows(tiling.tileCount, depth), 1)
                              : reserve(Planes::inRows(tiling.roundTiles, depth), team.size());
    results = reserve(Planes::inRows(tiling.roundTiles, std::min(columnCount, packedColumns)), team.size());
    Planes filterPlanes =
        Planes::inPanels(depth, holdsFilters ? columnCount : packedColumns, kernels.panelColumns);
    if (!context.kept) {
      filters = reserve(filterPlanes, holdsFilters ? 1 : team.size());
      return;
    }
    filters = {filterPlanes, 0, pointCount * filterPlanes.pointStride};
    std::string packing = "winograd";
    for (int64_t value : {int64_t{call.direction}, tiling.tile, filterCount, channelCount,
                          parts[0].taps.height, call.strides[0]})
      packing += " " + std::to_string(value);
    kept = &context.kept->copyOf(parts[0].taps.data, packing,
                                 passCount * filters.floats * sizeInBytes(ElementType::F32));
  }

  Status run(uint8_t *memory) override {
    useScratch(memory);
    bool areFiltersStale = !kept || std::exchange(kept->isStale, false);
    // A forward pass sums over the filter's parts. For the gradient, each part gives pixels of its own.
    for (int pass = 0; pass < passCount; ++pass) {
      passParts = llvm::ArrayRef(parts).slice(pass, givesInput ? 1 : parts.size());
      wholeFilters = kept ? filters.in(kept->memory->address(), pass) : filters.in(scratch);
      if (holdsFilters && areFiltersStale)
        forEachColumnBlock(partDepth, [&](int64_t column, ShardBounds terms, int) {
          transformFilters(column, terms, filters.planes.at(wholeFilters, 0, 0, column));
        });
      if (tiling.holdsTiles)
        streamFilters();
      else
        streamTiles();
    }
    return {};
  }

private:
  void streamTiles() const {
    share(tiling.tileCount, [&](ShardBounds own, int job) {
      forEachRound(own, [&](ShardBounds round) {
        transformTiles(round, tiles.in(scratch, job));
        for (int64_t column = 0; column < columnCount; column += packedColumns)
          multiply(round, tiles.in(scratch, job), column, filters.planes.at(wholeFilters, 0, 0, column), job);
      });
    });
  }

  void streamFilters() const {
    auto rowOf = [&](int64_t tile) { return tiles.planes.at(tiles.in(scratch), 0, tile); };
    share(tiling.tileCount, [&](ShardBounds own, int) { transformTiles(own, rowOf(own.begin)); });
    forEachColumnBlock(tiling.tileCount, [&](int64_t column, ShardBounds own, int job) {
      float *block = holdsFilters ? filters.planes.at(wholeFilters, 0, 0, column) : filters.in(scratch, job);
      if (!holdsFilters)
        transformFilters(column, {0, partDepth}, block);
      forEachRound(own, [&](ShardBounds round) { multiply(round, rowOf(round.begin), column, block, job); });
    });
  }

  /// Each block of columns has `length` items of work, and the threads get equal shares of them all.
  void forEachColumnBlock(int64_t length,
                          llvm::function_ref<void(int64_t column, ShardBounds items, int job)> visit) const {
    share(blockCount * length, [&](ShardBounds own, int job) {
      for (int64_t next = own.begin, count = 0; next < own.end(); next += count) {
        count = std::min(length - next % length, own.end() - next);
        visit(next / length * packedColumns, {next % length, count}, job);
      }
    });
  }

  void forEachRound(ShardBounds own, llvm::function_ref<void(ShardBounds)> visit) const {
    auto roundCount = static_cast<int>(llvm::divideCeilSigned(own.size, tiling.roundTiles));
    for (int round = 0; round < roundCount; ++round) {
      ShardBounds part = shareOf(own.size, round, roundCount, plan::WinogradTiling::roundMultiple);
      visit({own.begin + part.begin, part.size});
    }
  }

  void transformTiles(ShardBounds range, float *to) const {
    for (int64_t row = 0; row < range.size; ++row)
      for (auto [index, part] : llvm::enumerate(passParts))
        scheme.fromInput(
            pixelsOf(givesInput ? part.output : part.input, range.begin + row, scheme.tile, 0, zeros()),
            tiles.planes.rowsAt(to, row, static_cast<int64_t>(index) * partDepth), partDepth);
  }

  /// Packs each tap's matrix, and then transforms them where they lie. That moves the filter's 9 taps, say,
  /// and not the tile's 36 points.
  void transformFilters(int64_t column, ShardBounds terms, float *block) const {
    constexpr int64_t bufferFloats = 9 * packedColumns * packedColumns;
    alignas(64) float buffer[bufferFloats];
    int tapCount = scheme.window * scheme.window;
    int64_t step = bufferFloats / tapCount / packedColumns / lineFloats * lineFloats;
    int64_t columns = std::min(packedColumns, columnCount - column);
    for (auto [index, part] : llvm::enumerate(passParts))
      for (int64_t term = terms.begin; term < terms.end(); term += step) {
        int64_t count = std::min(step, terms.end() - term), tapFloats = count * packedColumns;
        PixelGrid taps = part.taps.square(0, 0, 0, scheme.window, 0, nullptr), packed{};
        for (int tap = 0; tap < tapCount; ++tap) {
          float *to = packed.pixels[givesInput ? tapCount - 1 - tap : tap] = buffer + tap * tapFloats;
          if (!taps.pixels[tap] || columns < packedColumns)
            std::fill_n(to, tapFloats, 0.0F);
          Matrix weights{taps.pixels[tap], part.taps.height * part.taps.width * channelCount, !givesInput};
          if (weights.data)
            kernels.pack(weights.from(term, column), count, columns, to);
        }
        PointRows rows = filters.planes.rowsAt(block, static_cast<int64_t>(index) * partDepth + term);
        rows.panelColumns *= count;
        scheme.fromFilter(packed, rows, tapFloats);
      }
  }

  /// Computes one block of the result's channels for a round of tiles.
  void multiply(ShardBounds round, float *tileRows, int64_t column, float *filterBlock, int job) const {
    int64_t columns = std::min(packedColumns, columnCount - column);
    float *sums = results.in(scratch, job);
    for (int point = 0; point < pointCount; ++point)
      kernels.multiplyPacked({{round.size, columns, depth},
                              {tiles.planes.at(tileRows, point, 0), tiles.planes.rowStride},
                              {filters.planes.at(filterBlock, point, 0)},
                              results.planes.at(sums, point, 0),
                              results.planes.rowStride});
    const Images &images = givesInput ? passParts[0].input : passParts[0].output;
    for (int64_t row = 0; row < round.size; ++row)
      scheme.toOutput(results.planes.at(sums, 0, row), results.planes.pointStride,
                      pixelsOf(images, round.begin + row, scheme.outputs, column, sinkOf(job)), columns,
                      epilogue.from(column));
  }

  bool givesInput;
  Epilogue epilogue;
  int64_t partDepth, depth, columnCount, blockCount, passCount;
  bool holdsFilters;
  Area tiles, filters, results;
  /// Null if the filters' planes are in scratch too.
  KeptWeights::Copy *kept = nullptr;
  /// Of the pass that is under way.
  llvm::ArrayRef<FilterPart> passParts;
  float *wholeFilters = nullptr;
};

} // namespace

std::unique_ptr<CpuLaunch> prepareWinograd(const plan::Convolution &call, const PrepareContext &context) {
  std::optional<plan::WinogradTiling> tiling = plan::winogradTilingOf(call, {}, context.team.size());
  if (!tiling)
    return nullptr;
  if (call.direction == plan::Convolution::BackwardFilter)
    return prepareWinogradFilterGradient(call, context, *tiling);
  return std::make_unique<Winograd>(call, context, *tiling);
}

} // namespace allot::cpu
