#pragma once

#include "codegen/kernel/SymbolicKernel.h"

#include <string>

namespace allot::plan {

/// Text that two kernels share only if one's code can run the other. It does not depend on the buffers.
std::string keyOf(const SymbolicKernel &kernel);

/// The same for one instruction.
std::string keyOf(const Instruction &instruction);

} // namespace allot::plan
