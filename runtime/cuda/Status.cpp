#include "runtime/cuda/Status.h"

namespace allot::cuda {

Status failedCall(const char *call, const std::string &reason, std::string remedy) {
  return {.problem = std::string(call) + " failed: " + reason, .remedy = std::move(remedy)};
}

Status statusOf(cudaError_t code, const char *call) {
  if (code == cudaSuccess)
    return {};
  cudaGetLastError();
  return failedCall(call, std::string(cudaGetErrorString(code)) + " (" + cudaGetErrorName(code) + ")",
                    code == cudaErrorMemoryAllocation ? memoryRemedy
                                                      : "check the GPU with nvidia-smi and allot selftest");
}

} // namespace allot::cuda
