#pragma once

#include "ir/graph/Graph.h"

// Facts about a graph that several passes need. Each vector is indexed by `Node::id`.
namespace allot {

/// The nodes that a gradient flows through. It starts at the first output, or in a `forward` graph at all of
/// them, and ends at the trainable parameters and at the inputs marked `requires_grad`.
std::vector<bool> findActiveNodes(const Module &module, const Graph &graph);

/// The nodes that are computed from variables, and from no data: a weight, its transpose, its broadcast.
std::vector<bool> findWeightNodes(const Graph &graph);

/// Whether none of its graphs changes a variable or has a backward pass.
bool onlyInfers(const Module &module);

/// The node that computed `value`, before any conversions.
Value beforeConversions(Value value);

/// "FILE: `place`", with the files that the module came from, for an error that is about no one node.
std::string placeInModel(const Module &module, const llvm::Twine &place);

} // namespace allot
