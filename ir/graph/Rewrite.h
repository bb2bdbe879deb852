#pragma once

#include "ir/graph/Builder.h"

namespace allot {

/// Gives the value that replaces `node`, or null to keep it. `inputs` are the replacements of its operands,
/// and the builder derives from `node`.
using RewriteRule = llvm::function_ref<Value(Builder &b, const Node &node, llvm::ArrayRef<Value> inputs)>;

/// Rebuilds `graph` node by node, in order. On failure the graph is as it was.
llvm::Error rewrite(Graph &graph, RewriteRule rule);

/// A copy of `node` on other operands, at the builder's origin and group.
Value copyNode(Builder &b, const Node &node, llvm::ArrayRef<Value> inputs);

/// Drops the nodes that no output or effect needs. Inputs stay, because they are the graph's signature.
void removeDeadNodes(Graph &graph);

} // namespace allot
