#pragma once

#include "frontend/Summary.h"
#include "frontend/onnx/Initializers.h"

namespace allot::frontend {

/// The warning for a model that looks exported for inference, with the signs and the call to use instead; or
/// nothing. `prefix` goes before the names of its tensors, and `modes` counts its own nodes.
std::string foldedExportWarning(const OnnxFile &file, const Initializers &initializers,
                                const ModelSummary &modes, llvm::StringRef prefix);

/// The weights and biases of the layers that the exporter folded a BatchNorm or the like into.
std::vector<std::string> findFoldedWeights(const OnnxFile &file, const Initializers &initializers);

/// Fails for a model in which the exporter overwrote one folded bias with another.
llvm::Error checkFoldedBiases(const OnnxFile &file);

} // namespace allot::frontend
