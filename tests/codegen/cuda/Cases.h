#pragma once

#include "codegen/cuda/CudaEmitter.h"
#include "tests/support/KernelBuilder.h"

namespace allot::test {

/// An H100's.
inline constexpr int manyMultiprocessors = 132;

/// Kernels that reach the choices of the CUDA emitter that the shared patterns do not.
std::vector<KernelCase> gpuCases();

/// Writes each part with a stage of its own, as the compiler does.
KernelCase stagedConcatCase(int64_t rows, const Numbers &widths, bool transposes = false);
/// Its offsets and its iterations pass 2^32.
KernelCase hugeCopyCase();

struct Logits {
  int64_t rows = 1;
  int64_t classes = 1;
  /// Of a row and of a class.
  Numbers strides;
  ElementType type = ElementType::F32;
};
/// The two passes of a cross-entropy.
KernelCase logSumExpCase(const Logits &logits);
KernelCase logitsGradientCase(const Logits &logits);
/// Stores a masked bf16 gradient while it sums its columns.
KernelCase halfBiasGradientCase(int64_t rows, int64_t columns);

/// The preamble, and each distinct source once.
std::string joinSources(llvm::ArrayRef<cuda::EmittedKernel> kernels);

} // namespace allot::test
