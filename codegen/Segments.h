#pragma once

#include "codegen/Report.h"
#include "ir/graph/Graph.h"

namespace allot {

/// The segments of a placed graph that has its regions and is not yet partitioned, in the order that they
/// start. A region whose parameters have different kinds of home gives one for each kind.
std::vector<Report::Segment> findSegments(const Module &module, const Graph &graph, int64_t batch);

} // namespace allot
