#pragma once

#include "ir/cluster/Cluster.h"
#include "tools/selftest/Example.h"

// In bf16 a GPU takes other routes than in float32: cuDNN's attention engines, and cuBLASLt's epilogues.
namespace allot::selftest {

/// One model for each of those routes.
llvm::ArrayRef<OpCase> bf16Table();

/// Trains with one bf16 plan on `gpu` and on the CPU backend. Fails, naming the tensor, unless the two agree
/// within bf16's rounding.
llvm::Error checkInBf16(const Example &example, const Cluster &gpu);

} // namespace allot::selftest
