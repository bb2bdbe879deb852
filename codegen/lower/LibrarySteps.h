#pragma once

#include "codegen/lower/NodeRoles.h"
#include "codegen/lower/ValueBuffers.h"

namespace allot {

struct LibraryStep {
  decltype(plan::Step::work) work;
  /// The values that it loads.
  llvm::SmallVector<Value, 3> read;
};

/// A matmul or a convolution with its epilogue, which ends at the node `last`.
LibraryStep lowerLibraryCall(const Node &last, const LibraryCall &library, ValueBuffers &buffers);

} // namespace allot
