#pragma once

#include "ir/cluster/Cluster.h"
#include "ir/graph/Graph.h"
#include "ir/plan/Plan.h"
#include "passes/Options.h"

namespace allot {

/// Places and lowers an imported module. With a loss the plan has a training and an inference program, and is
/// placed for training; without, it has the inference program alone. `Plan::report` holds the JSON of
/// Report.h.
llvm::Expected<plan::Plan> compile(const Module &module, const CompileOptions &options);

} // namespace allot
