#pragma once

#include "codegen/lower/AssignStrides.h"
#include "codegen/lower/Store.h"

namespace allot {

/// Adds the graph's program, and after a `forward` one its `backward`. Their arena has no offsets yet.
void lowerGraph(const Graph &graph, GraphStrides strides, Store &store, bool overlaps,
                std::vector<plan::Program> &programs);

} // namespace allot
