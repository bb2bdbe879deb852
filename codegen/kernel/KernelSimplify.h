#pragma once

#include "codegen/kernel/SymbolicKernel.h"

namespace allot::plan {

/// An equivalent of a verified kernel over the same operands, for an emitter to read. In it:
///  - no loop has a constant extent below 2, and loops that every access walks as one are one;
///  - constants and affine index arithmetic are folded, and checks whose result is known are gone;
///  - no instruction is repeated or unused, and every stage has an effect. So there may be no stages.
SymbolicKernel simplifyKernel(SymbolicKernel kernel);

} // namespace allot::plan
