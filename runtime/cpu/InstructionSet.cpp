#include "runtime/cpu/InstructionSet.h"

#include <oneapi/dnnl/dnnl.h>

namespace allot::cpu {

static bool has(dnnl_cpu_isa_t wanted) { return (dnnl_get_effective_cpu_isa() & wanted) == wanted; }

const VectorKernels &vectorKernels() {
  if (has(dnnl_cpu_isa_avx512_core))
    return avx512::kernels;
  return has(dnnl_cpu_isa_avx2) ? avx2::kernels : sse2::kernels;
}

bool hasBf16Instructions() { return has(dnnl_cpu_isa_avx512_core_bf16); }

} // namespace allot::cpu
