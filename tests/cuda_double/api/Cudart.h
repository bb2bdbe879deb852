#pragma once

#include "tests/cuda_double/core/Streams.h"

#include <cuda_runtime_api.h>

namespace allot::cuda_double {

/// Runs the body of a runtime function, and keeps its error for `cudaGetLastError`.
cudaError_t cudartCall(const std::function<void()> &body, const char *function = __builtin_FUNCTION());

} // namespace allot::cuda_double
