#pragma once

#include "codegen/report/Report.h"
#include "ir/plan/Plan.h"

namespace allot {

/// Sets each device's peak, and divides it by what `main` holds when its arena is fullest. `standIns` are
/// those of its timeline.
void describeMemory(llvm::MutableArrayRef<Report::Device> devices, const plan::Plan &plan,
                    const plan::Program &main, llvm::ArrayRef<int> standIns);

} // namespace allot
