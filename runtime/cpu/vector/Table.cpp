#include "runtime/cpu/vector/Vectors.h"

namespace allot::cpu::ALLOT_ISA {

constinit const VectorKernels kernels{multiply,       multiplyInPlace, pack,
                                      multiplyPacked, sumTaps,         correlateTaps,
                                      hide,           exponentiate,    differentiateSoftmax};

} // namespace allot::cpu::ALLOT_ISA
