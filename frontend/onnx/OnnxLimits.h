#pragma once

#include "frontend/onnx/OnnxFile.h"

// Refuses a model that is past Limits.h, before libonnx spends memory or stack on it.
namespace allot::frontend {

/// These take the file's contents, unparsed. Damage that they meet is left for the parser to report.
llvm::Error checkBinaryLimits(llvm::StringRef bytes, llvm::StringRef path);
llvm::Error checkTextLimits(llvm::StringRef text, llvm::StringRef path);

/// Counts the nodes that there will be once the functions are inlined.
llvm::Error checkModelLimits(const onnx::ModelProto &model, llvm::StringRef path);

/// "place: the model has more than ... nodes".
llvm::Error tooManyNodes(const llvm::Twine &place);

} // namespace allot::frontend
