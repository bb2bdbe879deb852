#include "frontend/onnx/ExportCheck.h"

#include "frontend/ModelFile.h"

#include <llvm/ADT/StringExtras.h>

namespace allot::frontend {
namespace {

/// "'a'", or "'a' and 2 more".
std::string firstOf(llvm::ArrayRef<std::string> names) {
  return "'" + names.front() + "'" +
         (names.size() > 1 ? " and " + std::to_string(names.size() - 1) + " more" : "");
}

std::vector<std::string> signsInWeights(const Initializers &initializers, llvm::StringRef prefix) {
  std::vector<std::string> signs, generated;
  for (const Variable &variable : initializers.variables())
    if (variable.isTrainable() && initializers.isGenerated(variable.name))
      generated.push_back(joinPath(prefix, variable.name));
  if (!generated.empty())
    signs.push_back("weights were folded or transposed, and renamed (" + firstOf(generated) + ")");
  if (std::vector<std::string> lost = initializers.lostParameters(); !lost.empty())
    signs.push_back("parameters of the module are gone (" + firstOf(lost) + ")");
  return signs;
}

bool isLayer(const onnx::NodeProto &node) {
  return llvm::is_contained({"Conv", "ConvTranspose", "Gemm"}, node.op_type());
}

/// TorchScript renames a filter only if it computed it. tf2onnx and ONNX Runtime name it for the fusion.
bool isNamedAsFolded(const onnx::NodeProto &layer, const Provenance &provenance) {
  llvm::StringRef weight = layer.input(1);
  return weight.contains("_fused_bn") || weight.starts_with("ConvBnFusion") ||
         (provenance.isFromPytorch() && !provenance.isFromDynamo() && layer.op_type() != "Gemm" &&
          provenance.isGenerated(weight));
}

/// Dynamo keeps the layer's names, but lists the module's BatchNorms. Folding one takes the layer's mark
/// away, and leaves it a bias.
std::vector<const onnx::NodeProto *> findLayersFoldedByDynamo(const onnx::GraphProto &graph,
                                                              const Provenance &provenance) {
  std::vector<const onnx::NodeProto *> biased, changed;
  int64_t keptCount = 0;
  forEachNode(graph, [&](const onnx::NodeProto &node) {
    keptCount += node.op_type() == "BatchNormalization";
    if (!isLayer(node) || node.input_size() < 3)
      return;
    biased.push_back(&node);
    std::optional<FxCall> call = fxCallOf(node);
    if (!call || call->function.contains("batch_norm") || provenance.isGenerated(node.input(2)))
      changed.push_back(&node);
  });
  if (keptCount >= provenance.countBatchNorms())
    return {};
  return changed.empty() && keptCount == 0 ? biased : changed;
}

} // namespace

std::vector<std::string> findFoldedWeights(const OnnxFile &file, const Initializers &initializers) {
  std::vector<const onnx::NodeProto *> layers =
      findLayersFoldedByDynamo(file.graph(), initializers.provenance());
  forEachNode(file.graph(), [&](const onnx::NodeProto &node) {
    if (isLayer(node) && isNamedAsFolded(node, initializers.provenance()))
      layers.push_back(&node);
  });
  std::vector<std::string> names;
  for (const onnx::NodeProto *layer : layers)
    for (const std::string &input : llvm::drop_begin(layer->input()))
      if (const Variable *variable = initializers.findVariable(initializers.resolve(input)))
        names.push_back(variable->name);
  return names;
}

std::string foldedExportWarning(const OnnxFile &file, const Initializers &initializers,
                                const ModelSummary &modes, llvm::StringRef prefix) {
  bool hasTrainingModes = modes.dropouts.training + modes.batchNorms.training > 0;
  std::vector<std::string> signs = signsInWeights(initializers, prefix);
  // Beside others in training mode, such a node was frozen on purpose.
  if (!hasTrainingModes && modes.batchNorms.inference > 0)
    signs.emplace_back("BatchNorm keeps to its running statistics");
  if (!hasTrainingModes && modes.dropouts.inference > 0)
    signs.emplace_back("Dropout is inert");
  if (initializers.provenance().isFromTensorflow())
    signs.emplace_back("tf2onnx removes Dropout and biases of zeros, and folds BatchNorm");
  if (signs.empty())
    return "";
  return file.path() +
         ": this export looks folded for inference, so it trains as written and not as its source would: " +
         llvm::join(signs, "; ") +
         "\n  fix: to train a PyTorch module as it was written, save it with allot.save_model; see "
         "docs/onnx.md";
}

/// onnxscript 0.5 names a folded bias after the layer's input, which a residual block gives to two layers.
llvm::Error checkFoldedBiases(const OnnxFile &file) {
  if (file.model().producer_name() != "pytorch")
    return llvm::Error::success();
  llvm::StringSet<> biases;
  for (const onnx::NodeProto &node : file.graph().node())
    if (llvm::is_contained({"Conv", "ConvTranspose", "Gemm"}, node.op_type()) && node.input_size() == 3 &&
        node.input(2) == node.input(0) + "_bias" && !biases.insert(node.input(2)).second)
      return nodeError({file.path(), placeOf(node)},
                       "the exporter folded two BatchNorms into the one bias '" + node.input(2) +
                           "', so this file does not compute what its source does",
                       "save the module with allot.save_model, upgrade onnxscript, or export with "
                       "optimize=False or dynamo=False");
  return llvm::Error::success();
}

} // namespace allot::frontend
