#pragma once

#include "runtime/cpu/CpuLaunch.h"

#include <atomic>

// Matrix products by oneDNN's sgemm, and what goes with them.
namespace allot::cpu {

struct Matrix {
  const float *data = nullptr;
  /// The stride between rows, or between columns if it is `transposed`.
  int64_t leadingStride = 0;
  bool transposed = false;

  /// The part from this row and column on.
  Matrix from(int64_t row, int64_t column) const {
    return {data + (transposed ? column * leadingStride + row : row * leadingStride + column), leadingStride,
            transposed};
  }
};

struct GemmShape {
  int64_t rows = 0, columns = 0, depth = 0;
};

/// Multiplies on any number of threads, and keeps a failure until it is asked for.
class Gemm {
public:
  /// Sets the row-major `result` to the product, or adds the product to it.
  void multiply(GemmShape shape, Matrix lhs, Matrix rhs, float *result, int64_t resultStride,
                bool accumulate);
  Status status() const;

private:
  std::atomic<int> failure = 0;
};

/// Floats in a cache line. Threads share out columns in multiples of it.
inline constexpr int64_t lineFloats = 16;

/// A stride for rows of `length` floats that spreads a column over all of a cache's sets.
inline int64_t paddedStride(int64_t length) {
  return ((length + lineFloats - 1) / lineFloats | 1) * lineFloats;
}

/// A `plan::Epilogue` at its address.
struct Epilogue {
  const float *bias = nullptr;
  bool relu = false;

  /// Updates a dense, row-major result in place.
  void apply(const Team &team, float *result, int64_t rows, int64_t columns) const;
};

} // namespace allot::cpu
