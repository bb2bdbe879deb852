#pragma once

#include "ir/graph/Graph.h"
#include "ir/plan/Plan.h"

namespace allot {

/// A graph, cut into parts that are each fused and scheduled by themselves, and then laid end to end.
struct Parts {
  int count = 1;
  /// By `Node::id`.
  std::vector<int> ofNode;
  /// Until the steps exist, a section's `begin` and `end` count parts.
  std::vector<plan::Loop> loops;
};

/// A `forward` graph has two parts, of which the second is its `backward` program. A graph of micro-batches
/// has a part for each section of its loops, and for what runs once around them. Any other is one part.
///
/// Pipelines need no annotation. The stages are the sets of devices that no node joins, in the order in which
/// the model reaches them. A model that goes through them several times is interleaved.
Parts findParts(const Graph &graph);

/// Starts each micro-batch a round earlier on the stage before, so that a stage has other work while its
/// sends are under way. Nearly twice as many are then in flight. False if the loop has no use for it.
bool sendAhead(plan::Loop &loop);

} // namespace allot
