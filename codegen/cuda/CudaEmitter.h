#pragma once

#include "codegen/cuda/Count.h"
#include "ir/support/Error.h"

#include <string>

namespace allot::cuda {

/// The most elements that a thread moves at once.
inline constexpr int maxVectorWidth = 8;

/// One launch of an `extern "C" __global__` function, on a grid of one dimension and with no dynamic shared
/// memory. The numbers of blocks and threads are never 0, and are within the limits of every GPU.
struct KernelLaunch {
  std::string entry;
  Count blockCount = 1;
  int64_t blockThreads = 1;
  /// The sizes that its code does not know, which it takes as arguments.
  std::vector<Count> sizes;
};

/// What CUDA needs for a launch at some values of the kernel's symbols.
class LaunchArguments {
public:
  /// `addresses` are the base of each of `Kernel::operands`, in order, and then that of the scratch. All are
  /// aligned to 256 bytes. One that the kernel has no use for may be null.
  LaunchArguments(const KernelLaunch &launch, llvm::ArrayRef<void *> addresses,
                  llvm::ArrayRef<int64_t> symbolValues);

  /// Points at each argument, until this object is moved.
  void **pointers();

  uint32_t blockCount, blockThreads;

private:
  union Argument {
    void *address;
    int32_t narrow;
    int64_t wide;
  };
  std::vector<Argument> arguments;
  std::vector<void *> pointerList;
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

/// `kernel` is verified. The result depends on nothing but the arguments, and not on the kernel's
/// buffers. It fails only if the kernel has more operands or blocks than a launch can take. Thread-safe.
llvm::Expected<EmittedKernel> emitKernel(const plan::SymbolicKernel &kernel, int multiprocessorCount);

} // namespace allot::cuda
