#pragma once

#include "runtime/cuda/CudnnGraph.h"
#include "runtime/cuda/Gpu.h"

namespace allot::cuda {

/// One device's cuDNN handle, which runs on the compute stream. It is made on first use, since that takes
/// time and memory.
class Cudnn {
public:
  explicit Cudnn(const Gpu &gpu) : gpu(gpu) {}

  /// Does nothing after the first time.
  Status open();
  cudnnHandle_t handle() const { return owned.get(); }

private:
  const Gpu &gpu;
  Owned<cudnnHandle_t, cudnnDestroy> owned;
};

} // namespace allot::cuda
