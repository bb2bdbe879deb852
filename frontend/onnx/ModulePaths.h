#pragma once

#include "frontend/onnx/Initializers.h"

#include <llvm/ADT/DenseMap.h>

namespace allot::frontend {

using ModulePaths = llvm::DenseMap<const onnx::NodeProto *, std::string>;

/// The path of the PyTorch module that made each node: from dynamo's metadata, from TorchScript's node names,
/// or else from the parameters that the node uses. A node with none of these joins the module of its input.
ModulePaths findModulePaths(const onnx::GraphProto &graph, const Initializers &initializers);

} // namespace allot::frontend
