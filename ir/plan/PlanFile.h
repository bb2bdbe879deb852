#pragma once

#include "ir/plan/Plan.h"
#include "ir/support/Error.h"

namespace allot::plan {

/// Equal plans give equal bytes. On failure, whatever was at `path` is still there.
llvm::Error writePlan(const Plan &plan, llvm::StringRef path);

/// Checks the file's checksums and verifies the plan. Its weights stay mapped from the file.
llvm::Expected<Plan> readPlan(llvm::StringRef path);

/// Whether the file starts as a plan does. It may still be damaged, or of a newer version.
bool isPlanFile(llvm::StringRef path);

} // namespace allot::plan
