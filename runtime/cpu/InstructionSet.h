#pragma once

#include "runtime/cpu/VectorKernels.h"

// Both follow the instruction set that oneDNN uses, so `ONEDNN_MAX_CPU_ISA` limits them too.
namespace allot::cpu {

const VectorKernels &vectorKernels();
/// Without these, oneDNN emulates BF16 or refuses it.
bool hasBf16Instructions();

} // namespace allot::cpu
