#pragma once

#include "codegen/kernel/KernelVariants.h"
#include "runtime/cuda/Gpu.h"
#include "runtime/cuda/KernelLibrary.h"

namespace allot::cuda {

struct CudaLaunch;

/// One device's use of the session's kernels. A launch can run after the next `load`.
class Kernels {
public:
  /// All devices are given one `multiprocessorCount`, so that replicas add in one order.
  Kernels(std::shared_ptr<KernelLibrary> library, Architecture architecture, int multiprocessorCount)
      : library(std::move(library)), architecture(architecture), multiprocessorCount(multiprocessorCount) {}

  /// Adds a kernel of the plan, as `runtime::Device::prepareKernel` gets it.
  Status add(const plan::Step &step, const runtime::KernelBinding &binding,
             const runtime::Addresses &addresses, Scratch &scratch, CudaLaunch &launch);
  /// Adds a bound kernel of the backend's own. Those that differ only in their larger sizes and offsets
  /// mostly share code. `operands` are aligned as buffers are.
  Status add(const plan::Kernel &kernel, std::vector<void *> operands, Scratch &scratch, CudaLaunch &launch);
  Status load();

private:
  struct Code {
    /// Its source is left to the library.
    EmittedKernel emitted;
    const LoadedKernel *loaded = nullptr;
  };

  llvm::Expected<Code> emit(const plan::SymbolicKernel &kernel);
  static Status addLaunches(const Code &code, const plan::SymbolValues &symbols, std::vector<void *> operands,
                            Scratch &scratch, CudaLaunch &launch);

  std::shared_ptr<KernelLibrary> library;
  Architecture architecture;
  int multiprocessorCount;
  plan::KernelVariants<Code> variants{maxVectorWidth};
  /// The code of the backend's own kernels, by `plan::keyOf`.
  std::map<std::string, Code> generalized;
  /// Those that this device has not loaded yet.
  std::vector<const LoadedKernel *> added;
};

} // namespace allot::cuda
