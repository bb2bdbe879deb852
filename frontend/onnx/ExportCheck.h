#pragma once

#include "frontend/Summary.h"
#include "frontend/onnx/Initializers.h"

namespace allot::frontend {

/// Whether two float matrices hold the same values, transposed.
bool isTransposeOf(const StoredTensor &a, const StoredTensor &b);

/// The warning for a model that looks exported for inference, with the signs and the call to use instead; or
/// nothing. `prefix` goes before the names of its tensors, and `modes` counts its own nodes.
std::string foldedExportWarning(const OnnxFile &file, const Initializers &initializers,
                                const ModelSummary &modes, llvm::StringRef prefix);

/// The warning for a model in which the exporter overwrote one folded bias with another; or nothing.
std::string lostBiasWarning(const OnnxFile &file);

} // namespace allot::frontend
