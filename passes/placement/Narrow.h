#pragma once

#include "ir/graph/Graph.h"

namespace allot {

/// The search's work grows with a power of how many values are alive at once. This rewrites the graphs that
/// are not placed yet, so that they compute the same with fewer:
/// - A concatenation that repeats an earlier one and adds to it, as DenseNet's do, takes that one's result.
/// - A cheap function of inputs and constants that many layers use, such as an attention mask, is copied for
///   each. `simplify` joins the copies again wherever they get one layout.
llvm::Error narrowGraphs(Module &module);

} // namespace allot
