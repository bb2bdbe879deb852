#pragma once

#include "ir/plan/Attention.h"
#include "runtime/cuda/Matmul.h"

namespace allot::cuda {

/// Runs any attention as cuBLASLt's products and kernels of our own, on one tile of the scores at a time.
Status addBlockedAttention(const plan::AttentionCall &call, Matmuls &matmuls, const PrepareContext &context);

} // namespace allot::cuda
