#pragma once

#include "ir/plan/Kernel.h"

#include <string>

namespace allot::plan {

/// Text that two bound kernels share only if one's code can run the other. It does not depend on the buffers.
std::string keyOf(const Kernel &kernel);

/// The same for one bound instruction.
std::string keyOf(const Instruction &instruction);

} // namespace allot::plan
