#pragma once

#include "ir/graph/Builder.h"

// Layers with weights, as every front end needs them. A bias or scale may be null.
namespace allot::frontend {

/// NumPy's matmul. A product with a plain matrix is one 2-D `matmul`, between reshapes.
Value matmul(Builder &b, Value lhs, Value rhs);

/// x + y. Where one is a reshaped 2-D product and the other a bias for its columns, the sum is taken before
/// the reshape, where a library can fuse it.
Value addBias(Builder &b, Value x, Value y);

/// x · scale + bias, with one of each for every channel on axis 1.
Value channelAffine(Builder &b, Value x, Value scale, Value bias);

struct Statistics {
  Value mean = nullptr, variance = nullptr;
};

/// Moves `running` by the share `momentum` towards the mean and the unbiased variance of `count` elements, as
/// PyTorch does.
Statistics moveStatistics(Builder &b, Statistics running, Statistics seen, Value count, double momentum);

/// Normalises each channel by the `running` statistics.
Value batchNormForInference(Builder &b, Value x, Statistics running, double epsilon);

/// Normalises each channel over the batch, and moves `running`. `count` may give the number of elements in a
/// channel.
Value batchNormForTraining(Builder &b, Value x, Statistics &running, double momentum, double epsilon,
                           Value count = nullptr);

struct Standardized {
  Value value = nullptr;
  /// The variance is biased.
  Statistics statistics;
};

/// Normalises over `axes`, by the statistics of `x` itself.
Standardized standardize(Builder &b, Value x, llvm::ArrayRef<int64_t> axes, double epsilon);

/// Normalises each group of channels of each row.
Standardized groupNormalize(Builder &b, Value x, int64_t groups, double epsilon);

/// Divides by the root of the mean square over `axes`.
Value rmsNormalize(Builder &b, Value x, llvm::ArrayRef<int64_t> axes, double epsilon);

/// 1 / sqrt(variance + epsilon).
Value inverseDeviation(Builder &b, Value variance, double epsilon);

/// Gives each of the queries' `heads` its group's keys or values, in x[..., heads, length, width].
Value repeatHeads(Builder &b, Value x, Extent heads);

/// Fails the builder unless `x` is [N, channels, ...] with a static number of channels and at least
/// `spatialRank` dimensions after them.
bool requireChannels(Builder &b, Value x, int spatialRank = 0);

} // namespace allot::frontend
