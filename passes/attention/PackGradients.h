#pragma once

#include "ir/graph/Graph.h"

namespace allot {

/// Where the query, the key and the value are slices of one product, differentiation pads their gradients and
/// adds them up. This has `attention_gradient` write them side by side instead.
llvm::Error packAttentionGradients(Graph &graph);

} // namespace allot
