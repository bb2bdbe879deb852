#pragma once

#include "runtime/cpu/CpuLaunch.h"
#include "runtime/cpu/VectorKernels.h"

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

/// sgemm walks down the columns of some operands in place. Rows that are far apart then miss the cache, and
/// rows a power of two apart all fall in a few of its sets, which halves its speed. Such an operand is better
/// copied, block by block, to a `paddedStride`.
struct Staging {
  Staging(GemmShape shape, Matrix lhs, Matrix rhs);

  bool isNeeded() const { return copiesLhs || copiesRhs; }
  int64_t workspaceFloats() const;

  bool copiesLhs, copiesRhs;
  GemmShape block;
};

/// Multiplies on any number of threads, and keeps a failure until it is asked for.
class Gemm {
public:
  /// Sets the row-major `result` to the product, or adds the product to it.
  void multiply(GemmShape shape, Matrix lhs, Matrix rhs, float *result, int64_t resultStride,
                bool accumulate);
  /// The same on one thread, through copies in `workspace`. `staging` may be that of a larger product.
  void multiplyStaged(GemmShape shape, Matrix lhs, Matrix rhs, float *result, int64_t resultStride,
                      bool accumulate, const Staging &staging, float *workspace);
  Status status() const;

private:
  std::atomic<int> failure = 0;
};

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
  void applyToRow(float *row, int64_t columns) const;
};

/// The ReLU of an epilogue. oneDNN's own turns NaN into 0, which would hide a run that has diverged.
void clampAtZero(const Team &team, void *values, int64_t count, ElementType type);

} // namespace allot::cpu
