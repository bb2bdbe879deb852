#pragma once

#include <cstdint>

// The inner loops of the CPU's own routines. The folder vector/ is compiled once for each instruction set.
namespace allot::cpu {

/// Floats in a cache line, which is also the widest vector.
inline constexpr int64_t lineFloats = 16;
inline constexpr int64_t packedColumns = 64;

inline int64_t inWholeLines(int64_t floats) { return (floats + lineFloats - 1) / lineFloats * lineFloats; }
/// A stride for rows of `length` floats that spreads a column over all of a cache's sets.
inline int64_t paddedStride(int64_t length) { return inWholeLines(length) | lineFloats; }

struct Matrix {
  const float *data = nullptr;
  /// The stride between rows, or between columns if it is `transposed`.
  int64_t leadingStride = 0;
  bool transposed = false;

  /// The part from this row and column on.
  [[gnu::always_inline]] Matrix from(int64_t row, int64_t column) const {
    return {data + (transposed ? column * leadingStride + row : row * leadingStride + column), leadingStride,
            transposed};
  }
};

/// A `plan::Epilogue` at its address.
struct Epilogue {
  const float *bias = nullptr;
  bool relu = false;

  [[gnu::always_inline]] Epilogue from(int64_t column) const {
    return {bias ? bias + column : nullptr, relu};
  }
};

/// Sets the row-major `result` to lhs · rhs, or adds that to it, and then applies the epilogue.
struct Product {
  /// None is 0.
  struct Shape {
    int64_t rows, columns, depth;
  };

  Shape shape;
  Matrix lhs, rhs;
  float *result;
  int64_t resultStride;
  bool accumulates = false;
  Epilogue epilogue;
};

/// One weight for each channel, and the pixel that it meets at the start of a line.
struct Tap {
  const float *source;
  float *weights;
};

/// A line of channels-last pixels that all have the same taps of a depthwise filter.
struct TapLine {
  /// In the order of their sources in memory.
  const Tap *taps;
  int64_t tapCount, sourceStep;
  float *pixels;
  int64_t pixelCount, pixelStep, channelCount;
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

/// A square of channels-last pixels or taps, row by row, each at its first channel.
struct PixelGrid {
  static constexpr int largestSide = 6;

  float *pixels[largestSide * largestSide];
  /// How far ahead lie the pixels that are worth fetching now.
  int64_t nextTile;
};

/// One row in the matrix of each of a tile's points. The rows are cut into panels of whole vectors, and are
/// written up to the end of their last vector.
struct PointRows {
  float *data;
  int64_t pointStride, panelColumns, panelStride;
};

/// The transforms of Winograd's method, each for all of a tile's channels at once.
struct WinogradScheme {
  using IntoPoints = void (*)(const PixelGrid &, const PointRows &, int64_t channelCount);
  using FromPoints = void (*)(const float *points, int64_t pointStride, const PixelGrid &,
                              int64_t channelCount, Epilogue);

  /// The sides of an input tile, of the filter, and of the outputs that a tile gives.
  int tile, window, outputs;
  /// Into the space where filtering is a product: by Bᵀ, G and A.
  IntoPoints fromInput, fromFilter, fromOutput;
  /// Out of it: by Aᵀ and Gᵀ.
  FromPoints toOutput, toFilter;
};

struct VectorKernels {
  /// `pack` puts this many columns in each panel, row by row.
  int64_t panelColumns;
  /// It packs blocks of its operands on the stack, in about half a megabyte.
  void (*multiply)(const Product &);
  /// For operands that fit in the cache, a right side that is not transposed, and a multiple of `lineFloats`
  /// columns.
  void (*multiplyInPlace)(const Product &);
  /// Lays out a right side for `multiplyPacked`, in depth · columns floats, with the columns rounded up to a
  /// multiple of `packedColumns`. The part from any such multiple on starts at that column · depth.
  void (*pack)(Matrix rhs, int64_t depth, int64_t columns, float *packed);
  void (*multiplyPacked)(const Product &);
  /// Sets each pixel to the sum over the taps of weight times source.
  void (*sumTaps)(const TapLine &, const Epilogue &);
  /// Adds to each tap's weights the sum over the line of pixel times source.
  void (*correlateTaps)(const TapLine &);
  /// Sets each score whose query's bit is clear in its key's word to `fill`, or adds `fill` to it.
  void (*hide)(ScoreTile, const uint64_t *visible, float fill, bool adds);
  /// One step of the online softmax. The scores become exp(score - peak), or 0 where dropped. Where a query's
  /// peak rises, its total and its column of `sums` [width, side] shrink to match.
  void (*exponentiate)(ScoreTile, float *peaks, float *totals, float *sums, int64_t width);
  /// Turns the scores into weights after dropout, and `dWeights` into the gradient of the scores. `factors`
  /// are the inverse totals, and `means` the weighted means of each query's `dWeights`.
  void (*differentiateSoftmax)(ScoreTile, float *dWeights, const float *peaks, const float *factors,
                               const float *means, float keptScale);
  /// Null unless there is one. Tiles of 4 round about as a plain sum does, and tiles of 6 about ten times as
  /// much. Those of 5 lie between.
  const WinogradScheme *(*findWinogradScheme)(int64_t tile, int64_t window);
};

namespace sse2 {
extern const VectorKernels kernels;
}
namespace avx2 {
extern const VectorKernels kernels;
}
namespace avx512 {
extern const VectorKernels kernels;
}

} // namespace allot::cpu
