#pragma once

#include "frontend/onnx/FxNodes.h"
#include "frontend/onnx/OnnxFile.h"

#include <llvm/ADT/StringSet.h>

namespace allot::frontend {

/// What a model records of the program that it was exported from.
class Provenance {
public:
  Provenance() = default;
  explicit Provenance(const onnx::ModelProto &model);

  bool isFromPytorch() const { return fromPytorch; }
  bool isFromTensorflow() const { return fromTensorflow; }
  bool isFromDynamo() const { return !kinds.empty() || !parameterNames.empty(); }
  /// What dynamo says that a value is, such as "PARAMETER"; or nothing.
  llvm::StringRef kindOf(llvm::StringRef name) const;
  /// Whether the exporter made this initializer itself, by folding.
  bool isGenerated(llvm::StringRef name) const;
  /// Whether the name is one that TensorFlow gives to a constant, or to the statistics of a preprocessing
  /// layer.
  bool namesConstant(llvm::StringRef name) const;
  /// The module's parameters, as dynamo lists them.
  llvm::ArrayRef<std::string> parameters() const { return parameterNames; }
  /// How many layers with running statistics the module had, as dynamo lists its buffers.
  int64_t countBatchNorms() const;
  /// The parameter or buffer that dynamo's FX graph calls `value`, as it does "fc.weight" "p_fc_weight"; or
  /// nothing.
  llvm::StringRef targetOf(llvm::StringRef value) const;
  /// The parameter or buffer that the source had where the node has this operand, if dynamo's marks say. The
  /// operand may be a transposed or reshaped copy of it.
  std::optional<std::string> parameterAt(const onnx::NodeProto &node, int position) const;

private:
  bool fromPytorch = false, fromTensorflow = false;
  llvm::StringMap<std::string> kinds, targets;
  std::vector<std::string> parameterNames;
};

/// The path of the module that made a node, by dynamo's metadata.
std::optional<std::string> dynamoModuleOf(const onnx::NodeProto &node);

/// "a.b" for "a.b.c", and nothing for "a".
llvm::StringRef parentOf(llvm::StringRef path);

} // namespace allot::frontend
