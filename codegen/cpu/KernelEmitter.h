#pragma once

#include "codegen/cpu/LoopSchedule.h"

namespace llvm {
class Function;
class Module;
} // namespace llvm

namespace allot::cpu {

/// Adds a function of type `CompiledKernel::Entry` to `module`. It is vectorised already, but relies on LLVM
/// to keep its variables in registers and to hoist what loops repeat.
llvm::Function *emitKernel(llvm::Module &module, llvm::StringRef name, const plan::SymbolicKernel &kernel,
                           const LoopSchedule &schedule);

} // namespace allot::cpu
