#pragma once

#include "frontend/ModelFile.h"
#include "frontend/onnx/Initializers.h"

namespace allot::frontend {

/// The graph's inputs other than initializers, with the symbol that is the batch marked as such.
llvm::Expected<std::vector<DeclaredInput>> declareInputs(const FileRequest &request, const OnnxFile &file,
                                                         const Initializers &initializers);

} // namespace allot::frontend
