#include "runtime/cpu/vector/Vectors.h"

namespace allot::cpu::ALLOT_ISA {

constinit const VectorKernels kernels{panelColumns,      multiply,
                                      multiplyInPlace,   pack,
                                      multiplyPacked,    sumTaps,
                                      correlateTaps,     hide,
                                      exponentiate,      differentiateSoftmax,
                                      findWinogradScheme};

} // namespace allot::cpu::ALLOT_ISA
