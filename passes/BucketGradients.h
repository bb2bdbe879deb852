#pragma once

#include "ir/graph/Graph.h"

namespace allot {

/// Gives a common `pack` to reductions of weight gradients that have the same layouts and finish at about the
/// same time, so that they pay a collective's latency once, and can still start while the backward pass goes
/// on. `conversions` holds the ids of the candidates.
void bucketGradients(Graph &graph, llvm::ArrayRef<int> conversions);

} // namespace allot
