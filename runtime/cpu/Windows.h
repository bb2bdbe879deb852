#pragma once

#include "ir/plan/Views.h"
#include "runtime/cpu/CpuLaunch.h"

#include <array>

namespace allot::cpu {

/// Whether each window is the one pixel at the output's own position.
inline bool isPointwise(const plan::Convolution &call) {
  for (size_t axis = 0; axis < call.strides.size(); ++axis)
    if (call.filter.extents[axis + 2] != 1 || call.strides[axis] != 1 ||
        call.padBegin[axis] + call.padEnd[axis] != 0)
      return false;
  return true;
}

/// The input of a convolution with one group, seen as a matrix: a row for each output position, which holds
/// the input under the filter there.
class Windows {
public:
  Windows(const plan::Convolution &call, const PrepareContext &context)
      : filterCount(call.filter.extents[0].value()),
        columnCount(plan::elementCount(call.filter.extents) / filterCount),
        positionCount(plan::elementCount(call.output.extents) / filterCount),
        input(context.floatsOf(call.input)), channelCount(call.input.extents[1].value()) {
    size_t rank = call.strides.size();
    for (size_t i = 0; i < rank; ++i)
      axes[axes.size() - rank + i] = {call.input.extents[i + 2].value(),
                                      call.filter.extents[i + 2].value(),
                                      call.output.extents[i + 2].value(),
                                      call.strides[i],
                                      call.dilations[i],
                                      call.padBegin[i]};
  }

  /// Calls `visit(row, column, values, count)` for each run of these rows that is contiguous in the input.
  /// Rows count from the first of them, and null stands for padding.
  template <class Visit> void forEachRun(ShardBounds positions, Visit visit) const {
    const auto &[depth, height, width] = axes;
    int64_t lineLength = width.window * channelCount;
    for (int64_t row = 0; row < positions.size;) {
      int64_t line = (positions.begin + row) / width.output, plane = line / height.output;
      int64_t y = line % height.output, z = plane % depth.output, image = plane / depth.output;
      for (int64_t x = (positions.begin + row) % width.output; x < width.output && row < positions.size;
           ++x, ++row)
        for (int64_t zTap = 0, column = 0; zTap < depth.window; ++zTap)
          for (int64_t yTap = 0; yTap < height.window; ++yTap, column += lineLength) {
            int64_t inputZ = depth.inputAt(z, zTap), inputY = height.inputAt(y, yTap);
            if (depth.contains(inputZ) && height.contains(inputY))
              visitLine(input + ((image * depth.input + inputZ) * height.input + inputY) * width.input *
                                    channelCount,
                        x, row, column, visit);
            else
              visit(row, column, nullptr, lineLength);
          }
    }
  }

  const int64_t filterCount, columnCount, positionCount;

private:
  /// A spatial dimension. A convolution with fewer than three has trivial ones in front.
  struct Axis {
    int64_t input = 1, window = 1, output = 1, stride = 1, dilation = 1, padBegin = 0;

    int64_t inputAt(int64_t position, int64_t tap) const {
      return position * stride + tap * dilation - padBegin;
    }
    bool contains(int64_t coordinate) const { return coordinate >= 0 && coordinate < input; }
  };

  template <class Visit>
  void visitLine(float *line, int64_t x, int64_t row, int64_t column, Visit &visit) const {
    const Axis &width = axes.back();
    int64_t first = width.inputAt(x, 0);
    if (width.dilation == 1 && first >= 0 && first + width.window <= width.input)
      return visit(row, column, line + first * channelCount, width.window * channelCount);
    for (int64_t tap = 0; tap < width.window; ++tap) {
      int64_t inputX = width.inputAt(x, tap);
      visit(row, column + tap * channelCount, width.contains(inputX) ? line + inputX * channelCount : nullptr,
            channelCount);
    }
  }

  float *input;
  int64_t channelCount;
  std::array<Axis, 3> axes;
};

} // namespace allot::cpu
