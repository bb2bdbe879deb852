#pragma once

#include "ir/graph/Builder.h"

// Layers with weights, as both ONNX and the layer description need them. A bias or scale may be null.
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

/// The mean and biased variance over `axes`.
Statistics moments(Builder &b, Value x, llvm::ArrayRef<int64_t> axes);

/// Normalises each channel by the `running` statistics.
Value batchNormForInference(Builder &b, Value x, Statistics running, double epsilon);

/// Normalises each channel over the batch, and moves `running` by the share `momentum` towards the batch's
/// mean and unbiased variance, as PyTorch does. `count` may give the number of elements in a channel.
Value batchNormForTraining(Builder &b, Value x, Statistics &running, double momentum, double epsilon,
                           Value count = nullptr);

/// Normalises over `axes`, by the statistics of `x` itself.
Value standardize(Builder &b, Value x, llvm::ArrayRef<int64_t> axes, double epsilon);

/// Normalises each group of channels of each row.
Value groupNormalize(Builder &b, Value x, int64_t groups, double epsilon);

/// Fails the builder unless `x` is [N, channels, ...] with a static number of channels and at least
/// `spatialRank` dimensions after them.
bool requireChannels(Builder &b, Value x, int spatialRank = 0);

} // namespace allot::frontend
