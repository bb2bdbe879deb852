#pragma once

#include "tests/cuda_double/api/CudnnGraph.h"

namespace allot::cuda_double {

/// Reads a graph of products, reductions, reshapes and pointwise operations. The double evaluates them one by
/// one as cuDNN's manual defines them, so a graph that does not mean attention gives other numbers.
std::shared_ptr<CudnnGraph> readAttention(const std::vector<Descriptor> &operations);

} // namespace allot::cuda_double
