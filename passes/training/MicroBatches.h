#pragma once

#include "ir/graph/Graph.h"
#include "passes/Options.h"

// Two passes turn a graph of the whole batch into one that takes a few rows at a time and gives the same
// result. In it, B is the rows of one micro-batch. Lowering finds the loops that this implies.
namespace allot {

/// Says where and why the rows of a graph with no backward pass interact, if that rules out micro-batches.
llvm::Error checkMicroBatches(const Module &module, const Graph &graph);

/// The rows of a micro-batch over all replicas, or 0 if the whole batch runs at once.
int64_t microBatchRows(const CompileOptions &options);
/// The same, for a graph that `split-batch` has seen.
int64_t microBatchRows(const Graph &graph);

} // namespace allot
