#pragma once

#include "ir/plan/Kernel.h"

namespace allot::test {

/// Runs a bound kernel one element at a time, exactly as `plan::Kernel` describes it. Sums and products of
/// floats are kept in F64. `operands` holds the base address of each operand.
void interpretKernel(const plan::Kernel &kernel, llvm::ArrayRef<void *> operands);

} // namespace allot::test
