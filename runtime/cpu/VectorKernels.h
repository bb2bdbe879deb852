#pragma once

#include <cstdint>

// The inner loops of the CPU's own routines. VectorKernels.cpp is compiled once for each instruction set.
namespace allot::cpu {

/// Floats in a cache line, which is also the widest vector.
inline constexpr int64_t lineFloats = 16;

/// result[r,c] = Σt lhs[r · lhsRowStride + t · lhsTermStride] · rhs[t · rhsStride + c], for operands that fit
/// in the first-level cache.
struct SmallProduct {
  /// The columns are a multiple of `lineFloats`.
  int64_t rows, columns, depth;
  const float *lhs;
  int64_t lhsRowStride, lhsTermStride;
  const float *rhs;
  int64_t rhsStride;
  float *result;
  int64_t resultStride;
  bool accumulates;
};

/// The scores of some keys for a block of queries. The queries lie side by side, so that a softmax over keys
/// never combines the lanes of a vector.
struct ScoreTile {
  static constexpr int64_t side = 64;

  /// [keyCount, side], of which `lanes` columns are in use: a multiple of `lineFloats`.
  float *scores;
  int64_t firstKey, keyCount, lanes;
  /// For each query, `plan::dropoutKey`. A threshold of 0 drops nothing.
  const uint32_t *dropoutKeys;
  uint32_t dropoutThreshold;
};

struct VectorKernels {
  void (*multiply)(const SmallProduct &);
  /// Sets each score whose query's bit is clear in its key's word to `fill`, or adds `fill` to it.
  void (*hide)(const ScoreTile &, const uint64_t *visible, float fill, bool adds);
  /// One step of the online softmax. The scores become exp(score - peak), or 0 where dropped. Where a query's
  /// peak rises, its total and its column of `sums` [width, side] shrink to match.
  void (*exponentiate)(const ScoreTile &, float *peaks, float *totals, float *sums, int64_t width);
  /// Turns the scores into weights after dropout, and `dWeights` into the gradient of the scores. `factors`
  /// are the inverse totals, and `means` the weighted means of each query's `dWeights`.
  void (*differentiateSoftmax)(const ScoreTile &, float *dWeights, const float *peaks, const float *factors,
                               const float *means, float keptScale);
};

extern const VectorKernels sse2Kernels, avx2Kernels, avx512Kernels;

} // namespace allot::cpu
