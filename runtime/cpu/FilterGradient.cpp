#include "runtime/cpu/Calls.h"
#include "runtime/cpu/InstructionSet.h"
#include "runtime/cpu/Windows.h"

// The filter's gradient is outputᵀ · windows. Done on cache-sized blocks of windows, it is faster
// than oneDNN's convolution on channels-last tensors, and the result needs no repacking.
namespace allot::cpu {
namespace {

class FilterGradient final : public CpuLaunch {
public:
  FilterGradient(const plan::Convolution &call, const PrepareContext &context)
      : team(context.team), windows(call, context),
        output{context.floatsOf(call.output), windows.filterCount, /*transposed=*/true},
        filter(context.floatsOf(call.filter)),
        pixels(isPointwise(call) ? context.floatsOf(call.input) : nullptr),
        blockFloats(pixels ? 0
                           : std::min(windows.positionCount, blockPositions) *
                                 paddedStride(std::min(windows.columnCount, blockColumns))) {
    // Threads share out the columns while that leaves them wide, and then the positions. Each share of the
    // positions but the first needs a sum of its own.
    constexpr int64_t fewestColumns = 256, fewestPositions = 128;
    columnShares = team.threadsFor(windows.columnCount, fewestColumns);
    while (team.size() % columnShares != 0)
      --columnShares;
    positionShares =
        std::min(team.size() / columnShares, team.threadsFor(windows.positionCount, fewestPositions));
    blocksOffset = scratchLayout.reserveFloats(blockFloats * columnShares * positionShares);
    sumsOffset =
        scratchLayout.reserveFloats(windows.filterCount * windows.columnCount * (positionShares - 1));
  }

  Status run(uint8_t *scratch) override {
    int64_t count = windows.filterCount * windows.columnCount;
    auto sumOf = [&](int share) {
      return share == 0 ? filter : floatsAt(scratch, sumsOffset) + (share - 1) * count;
    };
    team.run(columnShares * positionShares, [&](int job) {
      accumulate(shareOf(windows.positionCount, job / columnShares, positionShares),
                 shareOf(windows.columnCount, job % columnShares, columnShares, lineFloats),
                 floatsAt(scratch, blocksOffset) + job * blockFloats, sumOf(job / columnShares));
    });
    if (positionShares > 1)
      team.run(team.size(), [&](int job) {
        ShardBounds part = shareOf(count, job, team.size(), lineFloats);
        for (int share = 1; share < positionShares; ++share)
          std::transform(filter + part.begin, filter + part.end(), sumOf(share) + part.begin,
                         filter + part.begin, std::plus());
      });
    return {};
  }

private:
  static constexpr int64_t blockPositions = 256, blockColumns = 2048;

  void accumulate(ShardBounds positions, ShardBounds columns, float *gathered, float *sum) {
    int blockCount = static_cast<int>((columns.size + blockColumns - 1) / blockColumns);
    for (int index = 0; index < blockCount; ++index) {
      ShardBounds part = shareOf(columns.size, index, blockCount, lineFloats);
      part.begin += columns.begin;
      int64_t stride = paddedStride(part.size);
      for (int64_t first = positions.begin; first < positions.end(); first += blockPositions) {
        int64_t count = std::min(blockPositions, positions.end() - first);
        Matrix block{gathered, stride};
        if (pixels)
          block = Matrix{pixels, windows.columnCount}.from(first, part.begin);
        else
          gather({first, count}, part, gathered, stride);
        kernels.multiply({{windows.filterCount, part.size, count},
                          output.from(0, first),
                          block,
                          sum + part.begin,
                          windows.columnCount,
                          /*accumulates=*/first > positions.begin});
      }
    }
  }

  void gather(ShardBounds positions, ShardBounds columns, float *gathered, int64_t stride) const {
    windows.forEachRun(positions, [&](int64_t row, int64_t column, const float *values, int64_t count) {
      int64_t begin = std::max(column, columns.begin), end = std::min(column + count, columns.end());
      if (begin >= end)
        return;
      float *target = gathered + row * stride + (begin - columns.begin);
      if (values)
        std::copy(values + (begin - column), values + (end - column), target);
      else
        std::fill_n(target, end - begin, 0.0F);
    });
  }

  const Team &team;
  const VectorKernels &kernels = vectorKernels();
  Windows windows;
  Matrix output;
  float *filter;
  /// The input, if it is the matrix of windows as it lies.
  const float *pixels;
  int64_t blockFloats;
  int columnShares = 1, positionShares = 1;
  int64_t blocksOffset = 0, sumsOffset = 0;
};

} // namespace

std::unique_ptr<CpuLaunch> prepareFilterGradient(const plan::Convolution &call,
                                                 const PrepareContext &context) {
  return std::make_unique<FilterGradient>(call, context);
}

} // namespace allot::cpu
