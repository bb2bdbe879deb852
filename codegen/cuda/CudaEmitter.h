#pragma once

#include "ir/plan/Kernel.h"
#include "ir/support/Error.h"

#include <array>
#include <string>

namespace allot::cuda {

/// One launch of an `extern "C" __global__` function, with no dynamic shared memory. Its arguments are the
/// base address of each of `Kernel::operands`, in order, and then the address of the scratch. All are aligned
/// to 256 bytes. One that the kernel has no use for may be null.
struct KernelLaunch {
  std::string entry;
  /// x, y and z. They are never 0, and are within the limits of every GPU.
  std::array<uint32_t, 3> grid = {1, 1, 1};
  std::array<uint32_t, 3> block = {1, 1, 1};
};

struct EmittedKernel {
  /// A digest of `source`, which the names of its entries start with.
  std::string name;
  /// CUDA C++ to follow `kernelPreamble()`. The sources of kernels with different names can be concatenated.
  std::string source;
  /// To run in order on one stream. A kernel that has nothing to do has none, and no source.
  std::vector<KernelLaunch> launches;
  /// Scratch may hold anything before the first launch, and is not needed after the last.
  int64_t scratchBytes = 0;
};

/// The definitions that go once before any number of emitted sources. It includes no header, and NVRTC needs
/// no option for it but the architecture.
llvm::StringRef kernelPreamble();

/// `kernel` is bound and verified. The result depends on nothing but the arguments, and not on the kernel's
/// buffers. It fails only if the kernel has more operands or blocks than a launch can take. Thread-safe.
llvm::Expected<EmittedKernel> emitKernel(const plan::Kernel &kernel, int multiprocessorCount);

} // namespace allot::cuda
