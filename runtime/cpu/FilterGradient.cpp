#include "ir/plan/Views.h"
#include "runtime/cpu/Calls.h"
#include "runtime/cpu/Gemm.h"

#include <array>

// With one row for each output position, the filter's gradient is outputᵀ · windows, where a row of `windows`
// is the input under the filter at that position. Done by sgemm on cache-sized blocks of windows, it is
// faster than oneDNN's convolution on channels-last tensors, and the result needs no repacking.
namespace allot::cpu {
namespace {

/// A spatial dimension. A convolution with fewer than three has trivial ones in front.
struct Axis {
  int64_t input = 1, window = 1, output = 1, stride = 1, dilation = 1, padBegin = 0;

  int64_t inputAt(int64_t position, int64_t tap) const {
    return position * stride + tap * dilation - padBegin;
  }
  bool contains(int64_t coordinate) const { return coordinate >= 0 && coordinate < input; }
};

/// Fills one row of a block of windows with successive pieces, and keeps only the block's columns.
class RowWriter {
public:
  RowWriter(float *row, ShardBounds columns) : row(row), width(columns.size), next(-columns.begin) {}

  /// Null stands for padding.
  void append(const float *values, int64_t count) {
    int64_t begin = std::max<int64_t>(next, 0), end = std::min(next + count, width);
    if (begin < end && values)
      std::copy(values + (begin - next), values + (end - next), row + begin);
    else if (begin < end)
      std::fill(row + begin, row + end, 0.0F);
    next += count;
  }

private:
  float *row;
  int64_t width, next;
};

class FilterGradient final : public CpuLaunch {
public:
  FilterGradient(const plan::Convolution &call, const Site &site)
      : team(site.team), input(site.floatsOf(call.input)), output(site.floatsOf(call.output)),
        filter(site.floatsOf(call.filter)), channelCount(call.input.extents[1].value()),
        filterCount(call.filter.extents[0].value()),
        columnCount(plan::elementCount(call.filter.extents) / filterCount),
        positionCount(plan::elementCount(call.output.extents) / filterCount) {
    size_t rank = call.strides.size();
    for (size_t i = 0; i < rank; ++i)
      axes[axes.size() - rank + i] = {call.input.extents[i + 2].value(),
                                      call.filter.extents[i + 2].value(),
                                      call.output.extents[i + 2].value(),
                                      call.strides[i],
                                      call.dilations[i],
                                      call.padBegin[i]};
    // Threads share out the columns while that leaves them wide, and then the positions. Each share of the
    // positions but the first needs a sum of its own.
    constexpr int64_t fewestColumns = 256, fewestPositions = 128;
    columnShares = team.threadsFor(columnCount, fewestColumns);
    while (team.size() % columnShares != 0)
      --columnShares;
    positionShares = std::min(team.size() / columnShares, team.threadsFor(positionCount, fewestPositions));
    blockFloats = std::min(positionCount, blockPositions) * paddedStride(std::min(columnCount, blockColumns));
    blocksOffset = scratchLayout.reserveFloats(blockFloats * columnShares * positionShares);
    sumsOffset = scratchLayout.reserveFloats(filterCount * columnCount * (positionShares - 1));
  }

  Status run(uint8_t *scratch) override {
    int64_t count = filterCount * columnCount;
    auto sumOf = [&](int share) {
      return share == 0 ? filter : floatsAt(scratch, sumsOffset) + (share - 1) * count;
    };
    team.run(columnShares * positionShares, [&](int job) {
      accumulate(shareOf(positionCount, job / columnShares, positionShares),
                 shareOf(columnCount, job % columnShares, columnShares, lineFloats),
                 floatsAt(scratch, blocksOffset) + job * blockFloats, sumOf(job / columnShares));
    });
    if (positionShares > 1)
      team.run(team.size(), [&](int job) {
        ShardBounds part = shareOf(count, job, team.size(), lineFloats);
        for (int share = 1; share < positionShares; ++share)
          std::transform(filter + part.begin, filter + part.end(), sumOf(share) + part.begin,
                         filter + part.begin, std::plus());
      });
    return gemm.status();
  }

private:
  static constexpr int64_t blockPositions = 256, blockColumns = 2048;

  void accumulate(ShardBounds positions, ShardBounds columns, float *block, float *sum) {
    int blockCount = static_cast<int>((columns.size + blockColumns - 1) / blockColumns);
    for (int index = 0; index < blockCount; ++index) {
      ShardBounds part = shareOf(columns.size, index, blockCount, lineFloats);
      part.begin += columns.begin;
      int64_t stride = paddedStride(part.size);
      for (int64_t first = positions.begin; first < positions.end(); first += blockPositions) {
        int64_t count = std::min(blockPositions, positions.end() - first);
        gatherWindows({first, count}, part, block, stride);
        gemm.multiply({filterCount, part.size, count},
                      {output + first * filterCount, filterCount, /*transposed=*/true}, {block, stride},
                      sum + part.begin, columnCount, /*accumulate=*/first > positions.begin);
      }
    }
  }

  void gatherWindows(ShardBounds positions, ShardBounds columns, float *block, int64_t stride) const {
    const auto &[depth, height, width] = axes;
    for (int64_t row = 0; row < positions.size;) {
      int64_t line = (positions.begin + row) / width.output, plane = line / height.output;
      int64_t y = line % height.output, z = plane % depth.output, image = plane / depth.output;
      for (int64_t x = (positions.begin + row) % width.output; x < width.output && row < positions.size;
           ++x, ++row) {
        RowWriter writer(block + row * stride, columns);
        for (int64_t zTap = 0; zTap < depth.window; ++zTap)
          for (int64_t yTap = 0; yTap < height.window; ++yTap) {
            int64_t inputZ = depth.inputAt(z, zTap), inputY = height.inputAt(y, yTap);
            if (depth.contains(inputZ) && height.contains(inputY))
              gatherLine(input + ((image * depth.input + inputZ) * height.input + inputY) * width.input *
                                     channelCount,
                         x, writer);
            else
              writer.append(nullptr, width.window * channelCount);
          }
      }
    }
  }

  void gatherLine(const float *line, int64_t x, RowWriter &writer) const {
    const Axis &width = axes.back();
    int64_t first = width.inputAt(x, 0);
    if (width.dilation == 1 && first >= 0 && first + width.window <= width.input) {
      writer.append(line + first * channelCount, width.window * channelCount);
      return;
    }
    for (int64_t tap = 0; tap < width.window; ++tap) {
      int64_t inputX = width.inputAt(x, tap);
      writer.append(width.contains(inputX) ? line + inputX * channelCount : nullptr, channelCount);
    }
  }

  const Team &team;
  const float *input, *output;
  float *filter;
  int64_t channelCount, filterCount, columnCount, positionCount;
  std::array<Axis, 3> axes;
  int columnShares = 1, positionShares = 1;
  int64_t blockFloats = 0, blocksOffset = 0, sumsOffset = 0;
  Gemm gemm;
};

} // namespace

std::unique_ptr<CpuLaunch> prepareFilterGradient(const plan::Convolution &call, const Site &site) {
  return std::make_unique<FilterGradient>(call, site);
}

} // namespace allot::cpu
