#pragma once

#include "ir/plan/Kernel.h"

namespace allot::plan {

/// An equivalent of a bound, verified kernel over the same operands, for an emitter to read. In it:
///  - every loop has an extent of at least 2, and loops that every access walks as one are one;
///  - constants and affine index arithmetic are folded, and checks whose result is known are gone;
///  - no instruction is repeated or unused, and every stage has an effect. So there may be no stages.
Kernel simplifyKernel(Kernel kernel);

} // namespace allot::plan
