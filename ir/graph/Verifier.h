#pragma once

#include "ir/graph/Graph.h"
#include "ir/graph/Op.h"

namespace allot {

/// The most nodes that a model file may give one graph.
inline constexpr size_t maxGraphNodes = 500'000;

/// Checks a node's operand count, attributes, groups and types, and gives its result's type. `node.type` is
/// taken as given by ops that cannot infer it.
llvm::Expected<TensorType> checkNode(const Node &node);

/// `owner` names what takes them.
llvm::Error checkAttributes(const Origin &origin, llvm::StringRef owner, llvm::ArrayRef<AttributeSpec> specs,
                            const Attributes &attributes);

llvm::Error checkType(const Origin &origin, const TensorType &type);

/// Checks every node, and that variables, inputs and outputs are used consistently.
llvm::Error verify(const Module &module);

} // namespace allot
