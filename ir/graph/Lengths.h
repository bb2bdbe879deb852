#pragma once

#include "ir/graph/Graph.h"
#include "ir/plan/Length.h"

// The named lengths that a graph depends on.
namespace allot {

/// Whether the text form can use `name` for a length: an identifier that means nothing else in an extent or
/// an attribute, as `B`, `f32` and `inf` do.
bool isLengthName(llvm::StringRef name);

/// In the order of their first use.
std::vector<const plan::Length *> namedLengthsOf(const Graph &graph);

/// Checks that a run can tell each of the graph's lengths from the shapes of its inputs.
llvm::Error checkInputsGiveLengths(const Graph &graph);

/// The inputs of `whole` that `part`, which has only those that it reads, needs besides for a run to tell its
/// batch and its lengths.
std::vector<Value> inputsThatGiveSizes(const Graph &whole, const Graph &part);

} // namespace allot
