#pragma once

#include "ir/plan/Plan.h"
#include "ir/support/Error.h"

namespace allot::plan {

/// Checks the structure of the whole plan, and its ranges at the largest batch. The error says where the
/// plan is wrong and how, and has no remedy: the caller knows whether a file or a compiler is at fault.
llvm::Error verify(const Plan &plan);

/// Checks that a program of a verified plan stays inside its buffers at `sizes`.
llvm::Error verifyAtBatch(const Plan &plan, const Program &program, const RunSizes &sizes);

} // namespace allot::plan
