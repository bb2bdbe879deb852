#pragma once

#include "ir/plan/Kernel.h"

// For the small kernels that the backend writes itself. Each gives the new instruction's position.
namespace allot::cuda {

inline int append(plan::Kernel &kernel, plan::Instruction instruction) {
  kernel.instructions.push_back(std::move(instruction));
  return static_cast<int>(kernel.instructions.size()) - 1;
}

inline int apply(plan::Kernel &kernel, ScalarOp op, ElementType type, llvm::SmallVector<int, 3> arguments) {
  return append(
      kernel, {.kind = plan::Instruction::Apply, .type = type, .op = op, .arguments = std::move(arguments)});
}

} // namespace allot::cuda
