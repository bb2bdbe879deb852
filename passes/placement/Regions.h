#pragma once

#include "ir/graph/Graph.h"

// What `form-regions`, `merge-regions` and the report share.
namespace allot {

enum class ParallelStyle : uint8_t {
  /// On one device, or the same work on each.
  None,
  Batch,
  Model,
};

/// By what the node's result or operands are split along. Both kinds at once, on a grid, count as `Model`.
/// `fixedRows` is `fixedRowsOf` its graph.
ParallelStyle styleOf(const Node &node, int64_t fixedRows);

/// The style of each region's nodes, by its name. One that splits nothing counts as `Batch`.
llvm::StringMap<ParallelStyle> regionStyles(const Graph &graph);

/// Whether `node` belongs to the layers' own work, as opposed to being a source, a conversion or a weight.
bool isLayerWork(const Node &node, const std::vector<bool> &isWeight);

/// For each node, the first layer work that it leads to: the node itself if it is such work, and null if none
/// does.
std::vector<Value> findFirstWork(const Graph &graph);

/// Numbers the distinct groups of a graph's nodes, by `Node::id`.
std::vector<int> numberGroups(const Graph &graph);

/// Gives one `pack` to each region's parameter broadcasts from one home.
void packParameterBroadcasts(Graph &graph);

} // namespace allot
