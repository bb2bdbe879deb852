#pragma once

#include "codegen/report/Report.h"
#include "ir/graph/Graph.h"
#include "passes/Options.h"

// Questions about a compilation that need no plan. Each takes what `compile` takes, and may run on any
// thread.
namespace allot {

/// The report of the placement that `compile` would choose for the main program, without baselines or
/// variants. A plan that does not fit is no error: the report is then the smallest one's.
llvm::Expected<Report> predict(const Module &module, const CompileOptions &options);

/// The largest batch, to within 1%, that the plan that needs least memory takes at once; 0 if none does.
/// Where memory does not grow with the batch, it is that of the options.
llvm::Expected<int64_t> largestBatch(const Module &module, const CompileOptions &options);

} // namespace allot
