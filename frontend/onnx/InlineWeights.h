#pragma once

#include <llvm/ADT/StringRef.h>
#include <onnx/onnx_pb.h>

namespace allot::frontend {

/// Parses a binary model without reading the bytes of its large initializers. They become external data that
/// lies in the model's own file, `fileName`, so that only those who need the weights pay for them. False if
/// the bytes are no message.
bool parseWithoutWeights(llvm::StringRef bytes, llvm::StringRef fileName, onnx::ModelProto &model);

} // namespace allot::frontend
