#pragma once

#include "ir/graph/Graph.h"
#include "passes/Options.h"

namespace allot {

/// Refuses to train what an exporter has made uncertain: weights that a normalisation was folded into, and
/// those that a glob over modules may or may not mean. Freezing must have been done.
llvm::Error checkExportedWeights(const Module &module, const CompileOptions &options);

} // namespace allot
