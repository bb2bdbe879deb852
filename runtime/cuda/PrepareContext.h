#pragma once

#include "runtime/cuda/Kernels.h"

namespace allot::cuda {

/// A prepared step, or a graph of several.
struct CudaLaunch final : runtime::Launch {
  std::vector<Action> actions;
  /// The actions that call NCCL, if it is harmless to run them alone.
  std::vector<size_t> rehearsed;

  Status run(cudaStream_t stream) {
    for (Action &action : actions)
      ALLOT_CHECK(action(stream));
    return {};
  }
};

/// The device that a step is being prepared for, and the launch that its actions go to.
struct PrepareContext {
  const Gpu &gpu;
  Kernels &kernels;
  /// That of the step's stream.
  Scratch &scratch;
  const runtime::Addresses &addresses;
  const plan::Step &step;
  CudaLaunch &launch;

  uint8_t *addressOf(plan::BufferId buffer) const { return addresses.of(buffer, gpu.index); }
  ElementType typeOf(const plan::View &view) const { return addresses.typeOf(view); }
  uint8_t *addressOf(const plan::View &view) const { return addresses.of(view, gpu.index); }

  /// With the operands that it names.
  Status addKernel(const plan::Kernel &kernel) const;
  /// Applies an epilogue, in place, to a dense result whose rows have `width` elements.
  Status addEpilogue(const plan::Epilogue &epilogue, const plan::View &result, int64_t width) const;
};

} // namespace allot::cuda
