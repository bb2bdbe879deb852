#pragma once

#include "runtime/Session.h"

namespace allot {

/// Makes a safetensors file's tensors the initial values of the plan's weights. The file must hold every
/// parameter and statistic, and nothing that the model lacks; but either may lack a `num_batches_tracked`.
/// The leading "module." of a wrapped PyTorch model is dropped. On failure the plan is unchanged.
llvm::Error loadWeights(plan::Plan &plan, llvm::StringRef path);

/// The current parameters, statistics and buffers, under the model's own names.
llvm::Expected<TensorMap> readWeights(Session &session);

} // namespace allot
