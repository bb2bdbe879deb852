#pragma once

#include "codegen/kernel/SymbolicKernel.h"
#include "ir/support/Error.h"

#include <memory>

namespace allot::cpu {

/// Machine code for one kernel. It is valid while its compiler lives.
struct CompiledKernel {
  /// `operands` holds the base address of each of `Kernel::operands`. `scratch` is aligned to 64 bytes.
  /// `symbols` holds the value of each of the kernel's symbols.
  using Entry = void (*)(void *const *operands, void *scratch, int phase, int thread, const int64_t *symbols);

  Entry entry = nullptr;
  /// Call `entry` for each phase in order and, within a phase, once for each thread number, concurrently or
  /// not. A kernel that has nothing to do has no phases.
  int phaseCount = 0;
  /// At most the count asked for: small kernels use one thread.
  int threadCount = 1;
  int64_t scratchBytes = 0;
};

/// Turns kernels into code for this processor. Equal kernels share code, in memory and on disk. Thread-safe.
class KernelCompiler {
public:
  /// Nothing is cached on disk if `cacheFolder` is empty or cannot be written. The code is shaped for vector
  /// registers of `vectorBytes` (16, 32 or 64), or for this processor's if that is 0. Any width runs
  /// anywhere.
  static llvm::Expected<std::unique_ptr<KernelCompiler>> create(llvm::StringRef cacheFolder,
                                                                int vectorBytes = 0);
  virtual ~KernelCompiler() = default;

  /// `kernel` is verified.
  virtual llvm::Expected<CompiledKernel> compile(const plan::SymbolicKernel &kernel, int threadCount) = 0;
};

} // namespace allot::cpu
