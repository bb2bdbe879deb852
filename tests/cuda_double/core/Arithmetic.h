#pragma once

#include <cstdint>
#include <vector>

namespace allot::cuda_double {

using Sizes = std::vector<int64_t>;

/// Elements in memory. The dense form of a view has its last axis innermost.
struct View {
  Sizes dims, strides;
  /// Whether they are bf16, and not floats.
  bool isHalf = false;

  int64_t count() const;
  size_t elementBytes() const { return isHalf ? 2 : 4; }
  /// From the first element to just past the last.
  size_t spanBytes() const;
  std::vector<float> gather(const void *memory) const;
  void scatter(const std::vector<float> &dense, void *memory) const;
};

/// Keeps 10 bits of each fraction, as tensor cores do.
void roundToTf32(std::vector<float> &values);

/// C[m,n] += A[m,k] B[k,n]. The rows of B and C are contiguous.
struct Product {
  int64_t m, n, k;
  const float *a;
  int64_t aRowStride, aColumnStride;
  const float *b;
  int64_t bRowStride;
  float *c;
  int64_t cRowStride;
  /// Sums start at this term, modulo k, which changes how they round.
  uint64_t firstTerm = 0;
};
void accumulate(const Product &product);

enum class Direction { Forward, BackwardData, BackwardFilter };

/// A cross-correlation of dense x[batch, input..., channels] with w[filters, window..., channels / groups]
/// into y[batch, output..., filters].
struct Convolution {
  Direction direction;
  int64_t batch, channels, filters, groups;
  Sizes input, window, output, strides, dilations, prePadding;
};
/// Adds to the one of x, w and y that the direction computes.
void accumulate(const Convolution &convolution, float *x, float *w, float *y, uint64_t firstTerm);

inline float relu(float value, bool dropsNan) { return (dropsNan ? !(value >= 0) : value < 0) ? 0 : value; }

} // namespace allot::cuda_double
