#pragma once

#include "ir/graph/Builder.h"

// Convolution and pooling over [N, channels, space...].
namespace allot::frontend {

/// A window with its size. Every list has one entry for each spatial dimension.
struct SlidingWindow {
  Ints size;
  Window window;

  /// The distance from the window's first element to its last, plus 1.
  int64_t span(size_t axis) const { return (size[axis] - 1) * window.dilations[axis] + 1; }
};

/// The sizes of the dimensions after the channels. Fails the builder, and gives 1 in its place, if one has
/// the batch; and fails it if there are none.
llvm::SmallVector<Extent, 3> spatialSizes(Builder &b, Value x);
/// The same, for what cannot take a length.
Ints fixedSpatialSizes(Builder &b, Value x);

/// Fails the builder unless the window has the spatial rank of `x` and sane entries.
bool checkWindow(Builder &b, Value x, const SlidingWindow &sliding);

/// `bias` may be null. The window's size is the filter's.
Value convolution(Builder &b, Value x, Value filter, Value bias, const SlidingWindow &sliding,
                  int64_t groups);

/// `filter` is [channels, results / groups, window...]. `outputPadding` lengthens each dimension at its end.
Value transposedConvolution(Builder &b, Value x, Value filter, Value bias, const SlidingWindow &sliding,
                            llvm::ArrayRef<int64_t> outputPadding, int64_t groups);

Value maxPool(Builder &b, Value x, const SlidingWindow &sliding, bool ceilMode);

/// Where each of the maxima that `maxPool` gave first occurs in its operand, as a position in the axes
/// `flattened`, from the outermost.
Value maxPoolIndices(Builder &b, Value pooled, llvm::ArrayRef<int64_t> flattened);

/// With `countPadding`, padding adds to the divisor. What ceil mode adds beyond the padding never does.
Value averagePool(Builder &b, Value x, const SlidingWindow &sliding, bool ceilMode, bool countPadding);

/// As PyTorch's adaptive average pooling, to the spatial `sizes`.
Value adaptiveAveragePool(Builder &b, Value x, llvm::ArrayRef<int64_t> sizes);

} // namespace allot::frontend
