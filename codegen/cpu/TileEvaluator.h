#pragma once

#include "codegen/cpu/KernelArguments.h"
#include "codegen/cpu/LoopSchedule.h"
#include "codegen/cpu/Memory.h"

namespace allot::cpu {

/// Emits the instructions and stores of a kernel for one tile, each instruction once and only if it is
/// needed.
class TileEvaluator {
public:
  /// `reductions` has an entry for each instruction, set for the `Reduce` instructions that are known.
  TileEvaluator(Builder &builder, Memory &memory, const plan::SymbolicKernel &kernel,
                const KernelArguments &arguments, const Tile &tile, std::vector<TileValue> reductions)
      : builder(builder), memory(memory), kernel(kernel), kernelArguments(arguments), tile(tile),
        values(std::move(reductions)) {}

  /// Evaluates what the stage needs, and then does its stores.
  void run(const plan::Stage &stage, Lookahead ahead);
  TileValue valueOf(int instruction) const { return values[instruction]; }

private:
  TileValue evaluate(const plan::Instruction &instruction);
  TileValue apply(ScalarOp op, ElementType type, llvm::ArrayRef<TileValue> arguments);
  TileValue isInRange(const plan::CheckedIndex &checked);
  Address addressOf(const plan::Access &access);
  void store(const plan::Store &store);

  Builder &builder;
  Memory &memory;
  const plan::SymbolicKernel &kernel;
  const KernelArguments &kernelArguments;
  const Tile &tile;
  std::vector<TileValue> values;
  Lookahead lookahead;
};

} // namespace allot::cpu
