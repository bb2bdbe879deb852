#pragma once

#include "ir/graph/Graph.h"

// Which nodes of a graph of micro-batches repeat. Rows may need a total first, as the gradient of a mean loss
// needs the count of labels. Each such total is taken in an earlier loop over the batch.
namespace allot {

/// Gives each earlier loop its own copy of the nodes that it needs, since nothing with rows outlives its
/// micro-batch. No pass may share equal nodes afterwards.
llvm::Error separateLoops(Graph &graph);

/// By `Node::id`, in the order that they run: phase 2n + 1 is loop n, and the even ones run once, between the
/// loops. Weights are thus gathered or rounded only once, unless a barrier ties that to a micro-batch.
struct Phases {
  int count = 1;
  std::vector<int> ofNode;

  static bool isLoop(int phase) { return phase % 2 == 1; }
};
Phases findPhases(const Graph &graph);

} // namespace allot
