#pragma once

#include "frontend/Import.h"
#include "ir/graph/Builder.h"

#include <set>

// What the importer asks of the reader of each format.
namespace allot {
struct ModelSource;
} // namespace allot

namespace allot::frontend {

class OnnxFile;

struct FileRequest {
  const ImportOptions &options;
  std::string path;
  /// The NAME of NAME=PATH. Readers do not apply it; linking does.
  std::string name;
  /// The type of the value that an earlier file feeds to an input, if one does.
  std::function<std::optional<TensorType>(size_t position, llvm::StringRef input)> fedType;
  /// Values to return as well, of those that this file has.
  std::vector<std::string> wanted;
  /// Collects the names of the symbolic dimensions that `ImportOptions::dims` may bind.
  std::set<std::string> &symbols;
  /// Collects the ties and unties that matched, and the inputs that were set.
  std::set<std::string> &matchedEdits;
  /// Keeps a parsed ONNX model from one variant to the next.
  std::shared_ptr<OnnxFile> &parsed;
  bool isLast = true;
};

struct ImportedFile {
  /// Its graphs are `trainProgram` and `inferProgram`, in that order, unless it stands alone.
  Module module;
  /// The graphs' outputs are this many of the model's own, then the wanted values that the file has.
  size_t outputCount = 0;
  /// False if the inference graph is good only for wiring, because it draws noise that may not belong there.
  bool canInfer = true;
};

llvm::Expected<ImportedFile> importOnnx(const FileRequest &request);
llvm::Expected<ImportedFile> importLayers(const FileRequest &request);
llvm::Expected<ImportedFile> importTextIr(const FileRequest &request, const std::string &path);
llvm::Expected<ImportedFile> importHuggingFace(const FileRequest &request, const ModelSource &source);

/// Gives the module's variables their values from safetensors.
llvm::Error loadOwnWeights(const ImportOptions &options, const std::string &path, Module &module);

/// A dimension of an input, as a file declares it.
struct DeclaredDim {
  enum Kind : uint8_t { Fixed, Symbol, Batch };
  Kind kind = Fixed;
  int64_t size = 0;
  std::string symbol;
};

struct DeclaredInput {
  std::string name;
  Origin origin;
  ElementType element = ElementType::F32;
  std::vector<DeclaredDim> shape;
  /// The elements that the model is specialised for, if it needs to know them at import.
  std::optional<Literal> value;
};

/// Such as "f32[B,seq,8]".
std::string declaredText(const DeclaredInput &input);

/// Binds symbols from the values fed by earlier files, then from `--dim`, then from the data's shapes.
llvm::Expected<std::vector<TensorType>> resolveInputs(const FileRequest &request,
                                                      llvm::ArrayRef<DeclaredInput> inputs);

/// The shape of an input in the data; null if that has none.
const std::vector<int64_t> *dataShapeOf(const ImportOptions &options, llvm::ArrayRef<DeclaredInput> inputs,
                                        size_t position);

/// Whether there is one file, whose graphs return their own outputs.
inline bool standsAlone(const ImportOptions &options) {
  return options.models.size() == 1 && options.outputs.empty();
}

/// Fails the builder once its graph has more nodes than a model file may give it.
void checkGraphSize(Builder &b, const Graph &graph);

/// The inputs other than the control scalars.
std::vector<Value> dataInputs(const Graph &graph);

/// "a.b", or whichever of the two is not empty.
std::string joinPath(llvm::StringRef a, llvm::StringRef b);

} // namespace allot::frontend
