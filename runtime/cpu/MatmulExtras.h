#pragma once

#include "runtime/cpu/CpuLaunch.h"

namespace allot::cpu {

/// Follows `product`, which ignores them, with the GELU or the sums that `call` asks for. Only a BF16 plan
/// for GPUs has those, and the CPU runs such a plan to check it, so this is plain and not fast.
std::unique_ptr<CpuLaunch> withMatmulExtras(std::unique_ptr<CpuLaunch> product, const plan::Matmul &call,
                                            const PrepareContext &context);

} // namespace allot::cpu
