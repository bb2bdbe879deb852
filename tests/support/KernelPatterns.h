#pragma once

#include "tests/support/KernelBuilder.h"

// The kinds of kernel that the compiler makes, at any size.
namespace allot::test {

/// A dense batch of square images.
struct Images {
  int64_t batch = 1;
  int64_t channels = 1;
  int64_t side = 1;
  bool channelsLast = true;

  /// Both are in the order batch, channel, row, column.
  Numbers extents() const { return {batch, channels, side, side}; }
  Numbers strides() const;
  Images withSide(int64_t newSide) const { return {batch, channels, newSide, channelsLast}; }
  std::string str() const;
};

/// Pads by `padding` on every side.
struct Window {
  int64_t size = 1;
  int64_t stride = 1;
  int64_t padding = 0;
};

KernelCase biasReluCase(Images images);
KernelCase geluCase(int64_t count);
KernelCase adamCase(int64_t count);
KernelCase dropoutCase(int64_t count);
/// Copies to the other memory order.
KernelCase transposeCase(Images images);
KernelCase concatCase(Images images, int64_t firstChannels);
KernelCase padCase(Images images);
KernelCase batchNormStatisticsCase(Images images);
KernelCase batchNormApplyCase(Images images);
/// Stores a ReLU's gradient while it sums it for each channel.
KernelCase biasGradientCase(Images images);
KernelCase instanceNormCase(Images images);
KernelCase softmaxCase(int64_t outer, int64_t classes, int64_t inner);
KernelCase crossEntropyCase(int64_t rows, int64_t classes);
/// Every kind of reduction over the middle axis, of terms drawn from `contents`.
KernelCase reductionsCase(int64_t outer, int64_t terms, int64_t inner, const std::vector<Scalar> &contents);
KernelCase sumOfSquaresCase(int64_t count);
KernelCase maxPoolCase(Images images, Window window);
KernelCase maxPoolGradientCase(Images images, Window window);
/// Doubles the columns with two taps each.
KernelCase resizeCase(Images images);
KernelCase gatherCase(int64_t count, int64_t tableRows, int64_t width);
KernelCase scatterAddCase(int64_t count, int64_t tableRows, int64_t width);

} // namespace allot::test
