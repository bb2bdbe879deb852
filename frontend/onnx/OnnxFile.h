#pragma once

#include "ir/graph/Graph.h"

#include <onnx/onnx_pb.h>

namespace allot::frontend {

struct StoredTensor {
  TensorType type;
  Blob data;
};

/// Whether all its elements have the same bytes.
inline bool isUniform(const StoredTensor &tensor) {
  llvm::ArrayRef<uint8_t> bytes = tensor.data.bytes();
  size_t width = sizeInBytes(tensor.type.element);
  return bytes.size() <= width || bytes.drop_front(width) == bytes.drop_back(width);
}

/// A parsed ONNX model with its local functions inlined, whose operators are all supported and whose nodes
/// are in order and fit their schemas.
class OnnxFile {
public:
  /// A path that ends in ".onnxtxt" holds ONNX's text syntax.
  static llvm::Expected<OnnxFile> load(llvm::StringRef path);
  /// As `load`, but the functions stay and the nodes are unchecked.
  static llvm::Expected<OnnxFile> parse(llvm::StringRef path);

  const std::string &path() const { return filePath; }
  const onnx::ModelProto &model() const { return *parsed; }
  const onnx::GraphProto &graph() const { return parsed->graph(); }
  /// See Edits.h.
  onnx::GraphProto &mutableGraph() { return *parsed->mutable_graph(); }
  int opset() const { return opsetVersion; }

  /// Borrows from the parsed model or from the mapped external file wherever the type allows.
  llvm::Expected<StoredTensor> tensor(const onnx::TensorProto &proto, const Origin &origin);
  /// The same, but half precision stays as it is.
  llvm::Expected<StoredTensor> unwidenedTensor(const onnx::TensorProto &proto, const Origin &origin);
  /// The other files that its tensors name.
  std::vector<std::string> externalDataPaths();

private:
  llvm::Expected<Blob> externalBytes(const onnx::TensorProto &proto, const Origin &origin, size_t sizeBytes);
  llvm::Error checkOpset();
  llvm::Error checkOperators() const;
  llvm::Error checkNodes() const;
  std::string folder() const;

  std::string filePath;
  std::shared_ptr<onnx::ModelProto> parsed;
  int opsetVersion = 0;
  llvm::StringMap<Blob> externalFiles;
};

/// Half-precision types become F32.
llvm::Expected<ElementType> elementTypeOf(int64_t onnxType, const Origin &origin);

/// Such as "node '/fc/Gemm' (Gemm)". A node without a name goes by its first output.
std::string placeOf(const onnx::NodeProto &node);

/// Null if it has none of that name.
const onnx::AttributeProto *attributeOf(const onnx::NodeProto &node, llvm::StringRef name);

/// Visits the nodes in order, those of a subgraph before the node that holds it.
void forEachNode(const onnx::GraphProto &graph, llvm::function_ref<void(const onnx::NodeProto &)> visit);
/// Visits `graph`, and then its subgraphs at any depth.
void forEachGraph(onnx::GraphProto &graph, llvm::function_ref<void(onnx::GraphProto &)> visit);
/// The initializers and the tensor attributes, those of subgraphs included.
std::vector<onnx::TensorProto *> tensorsIn(onnx::GraphProto &top);

inline bool isHalfPrecision(int64_t onnxType) {
  return onnxType == onnx::TensorProto::FLOAT16 || onnxType == onnx::TensorProto::BFLOAT16;
}

/// Moves the nodes that were added after the first `formerCount` before those.
inline void moveNewNodesFirst(onnx::GraphProto &graph, int formerCount) {
  auto &nodes = *graph.mutable_node();
  std::rotate(nodes.pointer_begin(), nodes.pointer_begin() + formerCount, nodes.pointer_end());
}

template <class Field, class Predicate> void removeIf(Field *field, const Predicate &predicate) {
  field->erase(std::remove_if(field->begin(), field->end(), predicate), field->end());
}

} // namespace allot::frontend
