#include "frontend/ModelFile.h"
#include "frontend/ModelSources.h"
#include "frontend/huggingface/Decoder.h"
#include "frontend/layers/Initializer.h"

#include <llvm/Support/FileSystem.h>

namespace allot::frontend {
namespace {

/// Whether to start from the folder's weights. It is an error to start from random ones by accident.
llvm::Expected<bool> loadsWeights(const ImportOptions &options, const ModelSource &source) {
  std::string folder = source.pretrainedFolder();
  bool isFolder = source.format == ModelSource::Pretrained;
  if (isFolder && llvm::sys::fs::exists(folder + "/adapter_config.json"))
    return userError(folder, "the folder holds an adapter, which changes the model",
                     "save the model again after merge_and_unload()");
  bool hasWeights = source.hasPretrainedWeights();
  if (options.needsOwnWeights() && isFolder && !hasWeights)
    return userError(folder, "the folder holds no model.safetensors",
                     "write it with save_pretrained; or, to start from random weights, name its config.json");
  if (options.needsOwnWeights() && !isFolder && hasWeights)
    return userError(source.path, "a config alone starts from random weights, but trained ones lie beside it",
                     "name the folder, " + folder + "; or, for random weights, copy the config elsewhere");
  return isFolder && hasWeights;
}

/// Weights stay at two bytes only if every value that they will be given has two.
ElementType weightTypeOf(const ImportOptions &options, const DecoderConfig &config,
                         const std::string &ownWeights) {
  std::set<ElementType> types;
  for (const std::string &path : {ownWeights, options.otherWeights})
    if (!path.empty())
      types.insert(options.typeOfWeights ? options.typeOfWeights(path) : ElementType::F32);
  if (types.empty() && config.isBf16)
    return ElementType::BF16;
  return types.size() == 1 && (!ownWeights.empty() || types.contains(ElementType::BF16)) ? *types.begin()
                                                                                         : ElementType::F32;
}

llvm::Expected<std::vector<DeclaredInput>> declareInputs(const ImportOptions &options,
                                                         const std::string &path) {
  for (const char *name : unimplementedDecoderInputs)
    if (options.dataShapes.contains(name))
      return userError(path, llvm::Twine("the input '") + name + "' is not implemented",
                       "leave it out if it changes nothing; or else train the model in PyTorch with Allot");
  std::vector<DeclaredInput> inputs;
  for (const std::string name : {"input_ids", attentionMaskInput})
    if (inputs.empty() || options.takesAttentionMask || options.dataShapes.contains(name))
      inputs.push_back({name,
                        {path, "input '" + name + "'"},
                        ElementType::I64,
                        {{DeclaredDim::Batch}, {DeclaredDim::Symbol, 0, "seq"}}});
  return inputs;
}

} // namespace

llvm::Expected<ImportedFile> importHuggingFace(const FileRequest &request, const ModelSource &source) {
  std::string path = source.configPath();
  ALLOT_ASSIGN(DecoderConfig config, readDecoderConfig(path));
  ALLOT_ASSIGN(bool isPretrained, loadsWeights(request.options, source));
  ALLOT_ASSIGN(std::vector<DeclaredInput> inputs, declareInputs(request.options, path));
  ALLOT_ASSIGN(std::vector<TensorType> types, resolveInputs(request, inputs));

  ElementType weightType = weightTypeOf(request.options, config, isPretrained ? source.path : "");
  ImportedFile imported{.outputCount = 1};
  for (llvm::StringRef program : {trainProgram, inferProgram}) {
    Graph graph{.name = program.str()};
    Builder b(graph);
    std::array<Value, 2> values{};
    for (auto [input, type, value] : llvm::zip(inputs, types, values)) {
      b.setOrigin(input.origin);
      value = b.input(input.name, type);
    }
    ALLOT_TRY(b.takeError());
    DecoderRequest decoder{config, path, program == trainProgram, seedFor(request.name, request.options.seed),
                           weightType};
    graph.outputs.push_back({"logits", buildDecoder(b, imported.module, decoder, values[0], values[1])});
    ALLOT_TRY(b.takeError());
    imported.module.graphs.push_back(std::move(graph));
  }
  if (isPretrained)
    ALLOT_TRY(loadOwnWeights(request.options, source.path, imported.module));
  return imported;
}

} // namespace allot::frontend
