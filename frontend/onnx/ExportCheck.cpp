#include "frontend/onnx/ExportCheck.h"

#include "frontend/ModelFile.h"

#include <llvm/ADT/StringExtras.h>

namespace allot::frontend {
namespace {

constexpr size_t floatBytes = sizeof(float);

bool isFilledWithOneValue(const Variable &variable) {
  llvm::ArrayRef<uint8_t> bytes = variable.initial.bytes();
  size_t width = sizeInBytes(variable.type.element);
  return bytes.size() <= width || bytes.drop_front(width) == bytes.drop_back(width);
}

/// "'a'", or "'a' and 2 more".
std::string firstOf(llvm::ArrayRef<std::string> names) {
  return "'" + names.front() + "'" +
         (names.size() > 1 ? " and " + std::to_string(names.size() - 1) + " more" : "");
}

/// Each as COPY=ORIGINAL. Transposing keeps a matrix's corners, so only those that share them are compared.
std::vector<std::string> transposedCopies(const Initializers &initializers, llvm::StringRef prefix) {
  constexpr size_t mostCompared = 8;
  std::map<std::tuple<size_t, llvm::StringRef, llvm::StringRef>, std::vector<const Variable *>> byCorners;
  std::vector<std::string> ties;
  for (const Variable &variable : initializers.variables()) {
    if (!variable.isTrainable() || variable.type.rank() != 2 || isFilledWithOneValue(variable))
      continue;
    llvm::StringRef bytes = llvm::toStringRef(variable.initial.bytes());
    auto &alike = byCorners[{bytes.size(), bytes.take_front(floatBytes), bytes.take_back(floatBytes)}];
    for (const Variable *other : alike)
      if (isTransposeOf({variable.type, variable.initial}, {other->type, other->initial})) {
        auto [copy, original] =
            initializers.isGenerated(other->name) ? std::pair(other, &variable) : std::pair(&variable, other);
        ties.push_back(joinPath(prefix, copy->name) + "=" + joinPath(prefix, original->name));
      }
    if (alike.size() < mostCompared)
      alike.push_back(&variable);
  }
  return ties;
}

std::vector<std::string> signsInWeights(const Initializers &initializers, bool hasTrainingModes,
                                        llvm::StringRef prefix) {
  std::vector<std::string> signs, generated, merged;
  for (const Variable &variable : initializers.variables()) {
    if (variable.isTrainable() && initializers.isGenerated(variable.name))
      generated.push_back(joinPath(prefix, variable.name));
    if (variable.isTrainable() && !hasTrainingModes && !variable.aliases.empty() &&
        isFilledWithOneValue(variable))
      merged.push_back(joinPath(prefix, variable.aliases.front()));
  }
  if (!generated.empty())
    signs.push_back("weights were folded or transposed, and renamed (" + firstOf(generated) + ")");
  if (std::vector<std::string> lost = initializers.lostParameters(); !lost.empty())
    signs.push_back("parameters of the module are gone (" + firstOf(lost) + ")");
  if (!merged.empty())
    signs.push_back("weights that start equal were merged (" + firstOf(merged) +
                    "), which `allot inspect` lists and --untie may part");
  for (const std::string &tie : transposedCopies(initializers, prefix))
    signs.push_back("one weight is another's transpose, and the two train apart unless you give --tie '" +
                    tie + "'");
  return signs;
}

} // namespace

bool isTransposeOf(const StoredTensor &a, const StoredTensor &b) {
  if (a.type.element != ElementType::F32 || a.type.rank() != 2 ||
      b.type != TensorType{ElementType::F32, {a.type.dim(1), a.type.dim(0)}})
    return false;
  int64_t rows = a.type.dim(0).size.scale, columns = a.type.dim(1).size.scale;
  const uint8_t *first = a.data.bytes().data(), *second = b.data.bytes().data();
  for (int64_t at = 0; at < rows * columns; ++at)
    if (std::memcmp(first + at * floatBytes, second + (at % columns * rows + at / columns) * floatBytes,
                    floatBytes) != 0)
      return false;
  return true;
}

std::string foldedExportWarning(const OnnxFile &file, const Initializers &initializers,
                                const ModelSummary &modes, llvm::StringRef prefix) {
  bool hasTrainingModes = modes.dropouts.training + modes.batchNorms.training > 0;
  std::vector<std::string> signs = signsInWeights(initializers, hasTrainingModes, prefix);
  // Beside others in training mode, such a node was frozen on purpose.
  if (!hasTrainingModes && modes.batchNorms.inference > 0)
    signs.emplace_back("BatchNorm keeps to its running statistics");
  if (!hasTrainingModes && modes.dropouts.inference > 0)
    signs.emplace_back("Dropout is inert");
  if (file.model().producer_name() == "tf2onnx")
    signs.emplace_back("tf2onnx removes Dropout and folds BatchNorm");
  if (signs.empty())
    return "";
  return file.path() +
         ": this export looks folded for inference, so it trains as written and not as its source would: " +
         llvm::join(signs, "; ") +
         "\n  fix: export it with torch.onnx.export(model.train(), (example,), \"model.onnx\", "
         "input_names=[\"x\"], "
         "dynamic_axes={\"x\": {0: \"batch\"}}, dynamo=False, training=torch.onnx.TrainingMode.TRAINING, "
         "do_constant_folding=False)";
}

/// onnxscript 0.5 names a folded bias after the convolution's input, which a residual block gives to two.
std::string lostBiasWarning(const OnnxFile &file) {
  llvm::StringSet<> biases;
  for (const onnx::NodeProto &node : file.graph().node())
    if (node.op_type() == "Conv" && node.input_size() == 3 && node.input(2) == node.input(0) + "_bias" &&
        !biases.insert(node.input(2)).second)
      return file.path() + ": " + placeOf(node) + ": the exporter folded two BatchNorms into the one bias '" +
             node.input(2) +
             "', so this file does not compute what its source does\n  fix: upgrade onnxscript, or export "
             "with "
             "optimize=False or dynamo=False";
  return "";
}

} // namespace allot::frontend
