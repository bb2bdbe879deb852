#pragma once

#include "frontend/onnx/OnnxFile.h"

namespace allot::frontend {

/// Gives the matrices and tables that `file` has in half precision that type in `module`, whose graphs then
/// widen them as they read them. Filters and vectors stay F32: they are small, and BatchNorm is folded into
/// them. `otherType` is that of the weights that will replace the file's, if any will.
llvm::Error keepHalfWeights(OnnxFile &file, std::optional<ElementType> otherType, Module &module);

} // namespace allot::frontend
