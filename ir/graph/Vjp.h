#pragma once

#include "ir/graph/Builder.h"

namespace allot {

/// The first operands of a node, which its gradient may reach.
llvm::ArrayRef<Value> differentiableOperands(const Node &node);

/// A value, and the gradient with respect to it. In a placed graph the gradient is in the dual of the value's
/// layout: that of a replicated value is partial, and each device holds its own term.
struct Cotangent {
  Value value, gradient;
};

/// Appends the vector-Jacobian product of a partitioned graph, by reverse mode. It starts from `seeds`,
/// follows the nodes that `isActive` marks, and hands the gradient of each one that has no operands to
/// `atLeaf`.
///
/// Backward nodes run where their forward nodes do, and only the gradient of a conversion communicates. They
/// are ordinary nodes, so the result can be differentiated again. `atLeaf` is called as soon as a gradient is
/// whole, and may append nodes. The result has, by `Node::id`, the forward node that each added one is work
/// for.
llvm::Expected<std::vector<Value>> vjp(Graph &graph, llvm::ArrayRef<Cotangent> seeds,
                                       const std::vector<bool> &isActive,
                                       llvm::function_ref<void(const Cotangent &)> atLeaf);

/// Where `result` is a linear function of the source node `argument`, in a graph that is not placed: that
/// function's transpose, applied to `cotangent`.
Value applyTranspose(Builder &b, Value result, Value argument, Value cotangent);

} // namespace allot
