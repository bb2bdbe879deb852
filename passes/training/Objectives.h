#pragma once

#include "ir/graph/Graph.h"
#include "passes/Options.h"

// What a recipe says, or the flags that stand for one.
namespace allot {

/// What trains `graph`, with the parameters of each group listed.
llvm::Expected<Objective> objectiveOf(const Module &module, const Graph &graph,
                                      const CompileOptions &options);

/// The result points into `objective`.
llvm::StringMap<const ParameterGroup *> groupsByParameter(const Objective &objective);

/// The first values of the controls that `add-optimizer` gives the module.
llvm::Expected<std::vector<plan::Control>> initialControls(const Module &module,
                                                           const CompileOptions &options);

} // namespace allot
