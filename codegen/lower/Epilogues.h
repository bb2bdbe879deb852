#pragma once

#include "codegen/lower/NodeRoles.h"

namespace allot {

/// Records the library call of `node` in `roles`, with the nodes after it that the library can compute too.
void addLibraryCall(const Node &node, llvm::ArrayRef<llvm::SmallVector<Value, 2>> users,
                    const EpilogueLimits &limits, GraphStrides &strides, NodeRoles &roles);

} // namespace allot
