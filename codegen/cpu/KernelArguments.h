#pragma once

#include "codegen/cpu/Tile.h"
#include "codegen/kernel/SymbolicKernel.h"

namespace allot::cpu {

/// What the code of a kernel is told at each launch: where its operands are, and the values of its symbols.
class KernelArguments {
public:
  /// Emits the loads from the two arrays, so `builder` is in the entry block.
  KernelArguments(Builder &builder, const plan::SymbolicKernel &kernel, llvm::Value *operandArray,
                  llvm::Value *symbolArray);

  llvm::Value *operand(int position) const { return operands[position]; }
  /// An i64, computed where `builder` is. LLVM moves it out of the loops.
  llvm::Value *valueOf(const plan::Size &size) const;
  Linear linearOf(const plan::Affine &affine) const;

private:
  Builder &builder;
  llvm::SmallVector<llvm::Value *> operands, symbols;
};

} // namespace allot::cpu
