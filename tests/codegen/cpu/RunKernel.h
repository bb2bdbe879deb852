#pragma once

#include "codegen/cpu/KernelCompiler.h"
#include "tests/support/KernelOperands.h"

namespace allot::test {

inline std::unique_ptr<cpu::KernelCompiler> makeCompiler(llvm::StringRef cacheFolder = "",
                                                         int vectorBytes = 0) {
  return llvm::cantFail(cpu::KernelCompiler::create(cacheFolder, vectorBytes));
}

/// Runs the threads of each phase one after another, in either order.
inline void runKernel(const cpu::CompiledKernel &compiled, const KernelOperands &operands,
                      llvm::ArrayRef<int64_t> symbolValues = {}, bool backwards = false) {
  GuardedBuffer scratch(compiled.scratchBytes, /*protectEnd=*/true);
  for (int phase = 0; phase < compiled.phaseCount; ++phase)
    for (int thread = 0; thread < compiled.threadCount; ++thread)
      compiled.entry(operands.addresses().data(), scratch.bytes().data(), phase,
                     backwards ? compiled.threadCount - 1 - thread : thread, symbolValues.data());
  EXPECT_TRUE(scratch.guardsAreIntact());
}

} // namespace allot::test
