#pragma once

#include "ir/graph/Graph.h"

namespace allot {

/// A stretch of a forward pass, such as a transformer's layer. It is the unit of recomputation, of gathering
/// sharded weights, and of pipeline stages.
struct Block {
  /// Its module, such as "model.layers.3". A module that runs twice is two blocks of one name.
  std::string name;
  /// Node ids, without `end`.
  int begin = 0, end = 0;
};

/// The blocks in order; they do not overlap, and may leave gaps. They are the outermost numbered modules that
/// repeat. A graph with no numbered modules is cut where little passes from one part to the next, and each
/// part is named after its first weight. Only the first `nodeCount` nodes are looked at, if that is given.
std::vector<Block> findBlocks(const Graph &graph, std::optional<int> nodeCount = std::nullopt);

/// The nodes that follow from the data's rows. That leaves out weights, masks made from positions, and
/// statistics of the whole batch.
std::vector<bool> findActivations(const Graph &graph);

/// How many nodes come before the backward pass that `differentiate` appended.
int countForwardNodes(const Graph &graph);

} // namespace allot
