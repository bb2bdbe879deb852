#pragma once

#include "runtime/cuda/EngineChoices.h"
#include "runtime/cuda/Product.h"
#include "runtime/cuda/Trials.h"

namespace allot::cuda {

/// Prepares one device's matmuls, and outlives them.
class Matmuls {
public:
  Matmuls(Trials &trials, EngineChoices &choices) : trials(trials), choices(choices) {}

  /// Takes the fastest of several algorithms, with the epilogue in cuBLASLt's call or in a kernel after it.
  Status add(const plan::Matmul &call, const PrepareContext &context);
  /// Takes the heuristic's first algorithm for a product within a step. It has no epilogue, and its result is
  /// in the scratch.
  Status add(const Product &product, int64_t workspaceBytes, const PrepareContext &context);

private:
  Status open();

  Trials &trials;
  EngineChoices &choices;
  /// Made on first use, since it takes time and memory.
  Owned<cublasLtHandle_t, cublasLtDestroy> handle;
};

} // namespace allot::cuda
