#include "frontend/Import.h"

#include "frontend/Dimensions.h"
#include "frontend/Link.h"
#include "frontend/ModelSources.h"
#include "frontend/Variants.h"
#include "ir/graph/Verifier.h"
#include "ir/support/Names.h"

#include <llvm/Support/FileSystem.h>

namespace allot {
namespace frontend {
namespace {

struct Connection {
  std::string text;
  size_t source = 0, target = 0;
  std::string output, input;
};

llvm::Expected<ImportedFile> importSavedFolder(const FileRequest &request, const ModelSource &source) {
  bool hasWeights = llvm::sys::fs::exists(source.savedWeightsPath());
  if (!llvm::sys::fs::exists(source.savedGraphsPath()))
    return userError(source.path, "the folder holds no model.ir and no config.json",
                     "name a model file, or a whole folder that allot.save_model or save_pretrained wrote");
  if (!hasWeights && request.options.needsOwnWeights())
    return userError(source.path, "the folder holds no weights.safetensors, so the model can only be planned",
                     "give --weights FILE, or save a model that is not on the meta device");
  ALLOT_ASSIGN(ImportedFile imported, importTextIr(request, source.savedGraphsPath()));
  if (hasWeights)
    ALLOT_TRY(loadOwnWeights(request.options, source.savedWeightsPath(), imported.module));
  return imported;
}

llvm::Expected<ImportedFile> importFile(const FileRequest &request, const ModelSource &source) {
  switch (source.format) {
  case ModelSource::Onnx:
    return importOnnx(request);
  case ModelSource::Layers:
    return importLayers(request);
  case ModelSource::TextIr:
    return importTextIr(request, source.path);
  case ModelSource::SavedFolder:
    return importSavedFolder(request, source);
  case ModelSource::Pretrained:
  case ModelSource::Config:
    return importHuggingFace(request, source);
  }
  llvm_unreachable("unknown format");
}

/// Shared by the imports of all variants.
struct ChainCache {
  std::set<std::string> matchedEdits;
  /// By the file's position.
  std::map<size_t, std::shared_ptr<OnnxFile>> parsed;
};

/// Imports the files in order, and works out how they are wired and what the whole returns.
class Chain {
public:
  Chain(const ImportOptions &options, ChainCache &cache) : options(options), cache(cache) {
    for (const std::string &model : options.models)
      models.push_back(identifyModel(model));
  }

  llvm::Expected<Module> import() {
    if (models.empty())
      return userError("", "no model was given",
                       "name an ONNX file, a folder from allot.save_model or save_pretrained, a layer "
                       "description or textual IR");
    for (const std::string &text : options.connections)
      ALLOT_TRY(parseConnection(text));
    while (files.size() < models.size())
      ALLOT_TRY(importNext());
    ALLOT_TRY(checkDimsAreUsed());
    ALLOT_TRY(checkEditsAreUsed());
    std::vector<ChainOutput> outputs;
    if (!standsAlone(options)) {
      separateEqualNames();
      ALLOT_ASSIGN(outputs, options.outputs.empty() ? ownOutputs() : wantedOutputs());
    }
    ALLOT_ASSIGN(Module module, link(files, outputs));
    if (llvm::any_of(files, [](const ChainedFile &file) { return !file.imported.canInfer; }))
      llvm::erase_if(module.graphs, [](const Graph &graph) { return graph.name == inferProgram; });
    return module;
  }

private:
  llvm::ArrayRef<GraphOutput> outputsOf(size_t file) const {
    return files[file].imported.module.graphs[0].outputs;
  }

  std::optional<Port> findOutput(size_t file, llvm::StringRef name) const {
    for (auto [position, output] : llvm::enumerate(outputsOf(file)))
      if (output.name == name)
        return Port{file, position};
    return std::nullopt;
  }

  std::string listOutputs(size_t file) const {
    std::vector<std::string> names;
    for (const GraphOutput &output : outputsOf(file).take_front(files[file].imported.outputCount))
      names.push_back(output.name);
    return quotedList(names);
  }

  /// Reads MODEL.VALUE. Of several models that fit, the last with the longest label is meant.
  std::optional<std::pair<size_t, std::string>> splitQualified(llvm::StringRef text) const {
    std::optional<std::pair<size_t, std::string>> best;
    for (auto [position, model] : llvm::enumerate(models))
      if (llvm::StringRef rest = text; rest.consume_front(model.label() + ".") && !rest.empty())
        if (!best || rest.size() <= best->second.size())
          best = {position, rest.str()};
    return best;
  }

  llvm::Error parseConnection(const std::string &text) {
    auto [from, to] = llvm::StringRef(text).split('=');
    auto source = splitQualified(from), target = splitQualified(to);
    if (!source || !target) {
      std::vector<std::string> labels;
      for (const ModelSource &model : models)
        labels.push_back(model.label());
      return userError("--connect " + text, "this does not name two of the models",
                       "write A.OUTPUT=B.INPUT, where A and B are among " + quotedList(labels));
    }
    if (source->first >= target->first)
      return userError("--connect " + text, "a model can feed only those that come after it",
                       "list the models in the order they run");
    for (const Connection &other : connections)
      if (other.target == target->first && other.input == target->second)
        return userError("--connect " + text, "'" + other.text + "' already feeds this input",
                         "connect each input once");
    connections.push_back({text, source->first, target->first, source->second, target->second});
    return llvm::Error::success();
  }

  std::vector<std::string> wantedFrom(size_t file) const {
    std::vector<std::string> wanted = options.outputs;
    for (const std::string &name : options.outputs)
      if (auto qualified = splitQualified(name); qualified && qualified->first == file)
        wanted.push_back(qualified->second);
    for (const Connection &connection : connections)
      if (connection.source == file)
        wanted.push_back(connection.output);
    llvm::sort(wanted);
    wanted.erase(llvm::unique(wanted), wanted.end());
    return wanted;
  }

  llvm::Error importNext() {
    size_t index = files.size();
    ChainedFile file{.path = models[index].path, .prefix = models[index].name};
    for (const Connection &connection : connections) {
      if (connection.target != index)
        continue;
      std::optional<Port> port = findOutput(connection.source, connection.output);
      if (!port)
        return userError("--connect " + connection.text,
                         models[connection.source].path + " has no value '" + connection.output + "'",
                         "its outputs are " + listOutputs(connection.source));
      file.feeds[connection.input] = *port;
    }

    bool inOrder = index > 0 && file.feeds.empty();
    auto fedType = [&](size_t position, llvm::StringRef input) -> std::optional<TensorType> {
      if (inOrder && position < files.back().imported.outputCount)
        file.feeds[input.str()] = {index - 1, position};
      auto feed = file.feeds.find(input);
      if (feed == file.feeds.end())
        return std::nullopt;
      return outputsOf(feed->second.file)[feed->second.output].value->type;
    };
    FileRequest request{.options = options,
                        .path = models[index].path,
                        .name = models[index].name,
                        .fedType = fedType,
                        .wanted = wantedFrom(index),
                        .symbols = symbols,
                        .matchedEdits = cache.matchedEdits,
                        .parsed = cache.parsed[index],
                        .isLast = index + 1 == models.size()};
    ALLOT_ASSIGN(file.imported, importFile(request, models[index]));

    std::vector<std::string> inputs;
    for (Value input : dataInputs(file.imported.module.graphs[0]))
      inputs.push_back(input->symbol().str());
    for (const Connection &connection : connections)
      if (connection.target == index && !llvm::is_contained(inputs, connection.input))
        return userError("--connect " + connection.text,
                         request.path + " has no input '" + connection.input + "'",
                         "its inputs are " + quotedList(inputs));
    files.push_back(std::move(file));
    return llvm::Error::success();
  }

  llvm::Error checkDimsAreUsed() const {
    std::vector<std::string> names = options.batchDims;
    llvm::append_range(names, statedDimensions(options));
    for (const std::string &name : names)
      if (!symbols.contains(name))
        return userError("--dim " + name, "no input has such a dimension",
                         "set the batch with --batch; the other symbolic dimensions are: " +
                             quotedList(std::vector(symbols.begin(), symbols.end())));
    return llvm::Error::success();
  }

  llvm::Error checkEditsAreUsed() {
    for (const std::string &text : options.ties)
      if (!cache.matchedEdits.contains(text))
        return userError(
            "--tie " + text,
            "this does not name two initializers of one ONNX model, nor match a duplicate of one",
            "write COPY=ORIGINAL, or a glob over copies, with names that `allot inspect` shows");
    for (const std::string &pattern : options.unties)
      if (!cache.matchedEdits.contains(pattern))
        return userError(
            "--untie " + pattern, "no Identity or copy of an ONNX initializer has such a name",
            "match a name that `allot inspect` shows as shared, or export the model for training");
    for (const std::string &name : llvm::make_first_range(options.setValues))
      if (!cache.matchedEdits.contains(name))
        return userError("--set " + name, "no ONNX model has such an input",
                         "use a name that `allot inspect` shows");
    if (options.newHead && !cache.parsed[models.size() - 1])
      return userError("--new-head", models.back().path + " is not an ONNX model",
                       "change its last layer in the file");
    return llvm::Error::success();
  }

  /// Files without a name keep their variables' names, unless two of them share one.
  void separateEqualNames() {
    llvm::StringMap<int> owners;
    for (const ChainedFile &file : files)
      for (const Variable &variable : file.imported.module.variables())
        ++owners[joinPath(file.prefix, variable.name)];
    for (auto [file, model] : llvm::zip(files, models)) {
      auto isShared = [&](const Variable &variable) { return owners[variable.name] > 1; };
      if (!file.prefix.empty() || llvm::none_of(file.imported.module.variables(), isShared))
        continue;
      file.prefix = model.label();
      if (options.warn)
        options.warn(model.path +
                     ": another model has variables of the same names, so these get the prefix '" +
                     file.prefix + ".'; choose one with NAME=" + model.path);
    }
  }

  bool isConsumed(Port port) const {
    return llvm::any_of(files, [&](const ChainedFile &file) {
      return llvm::is_contained(llvm::make_second_range(file.feeds), port);
    });
  }

  /// The last file's outputs, then those of earlier files that feed nothing.
  llvm::Expected<std::vector<ChainOutput>> ownOutputs() const {
    std::vector<ChainOutput> outputs;
    std::set<std::string> taken;
    for (size_t file = files.size(); file-- > 0;)
      for (size_t position = 0; position < files[file].imported.outputCount; ++position) {
        if (isConsumed({file, position}))
          continue;
        std::string name = outputsOf(file)[position].name;
        while (!taken.insert(name).second)
          name = joinPath(models[file].label(), name);
        outputs.push_back({name, {file, position}});
      }
    return outputs;
  }

  llvm::Expected<std::vector<ChainOutput>> wantedOutputs() const {
    std::vector<ChainOutput> outputs;
    for (const std::string &name : options.outputs) {
      std::optional<Port> port;
      if (auto qualified = splitQualified(name))
        port = findOutput(qualified->first, qualified->second);
      for (size_t file = files.size(); !port && file-- > 0;)
        port = findOutput(file, name);
      if (!port)
        return userError("--output " + name, "no model has a value of this name",
                         "name an output (" + listOutputs(files.size() - 1) +
                             "), the result of an ONNX node, or a layer");
      if (llvm::none_of(outputs, [&](const ChainOutput &other) { return other.name == name; }))
        outputs.push_back({name, *port});
    }
    return outputs;
  }

  const ImportOptions &options;
  ChainCache &cache;
  std::vector<ModelSource> models;
  std::vector<Connection> connections;
  llvm::SmallVector<ChainedFile, 0> files;
  std::set<std::string> symbols;
};

/// A chain may be asked for the very batch that it is fixed at. It then keeps that, if one of its later
/// models cannot take the symbolic batch that an earlier one got.
llvm::Expected<Module> importChain(const ImportOptions &options, ChainCache &cache) {
  llvm::Expected<Module> module = Chain(options, cache).import();
  if (module || !options.batch || options.models.size() < 2)
    return module;
  ImportOptions asExported = options;
  asExported.batch.reset();
  std::optional<Module> fixed = llvm::expectedToOptional(Chain(asExported, cache).import());
  std::vector<Value> inputs = fixed ? dataInputs(fixed->graphs[0]) : std::vector<Value>();
  if (inputs.empty() || inputs[0]->type.rank() == 0 || inputs[0]->type.dim(0).size != *options.batch)
    return module;
  llvm::consumeError(module.takeError());
  return std::move(*fixed);
}

} // namespace
} // namespace frontend

llvm::Expected<Module> importModels(const ImportOptions &options) {
  frontend::ChainCache cache;
  auto importOne = [&](const ImportOptions &variant) { return frontend::importChain(variant, cache); };
  ALLOT_ASSIGN(Module module, frontend::importVariants(options, importOne));
  ALLOT_TRY(verify(module));
  return module;
}

} // namespace allot
