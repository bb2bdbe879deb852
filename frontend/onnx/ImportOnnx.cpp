#include "frontend/onnx/BatchSymbols.h"
#include "frontend/onnx/DeclaredInputs.h"
#include "frontend/onnx/Edits.h"
#include "frontend/onnx/ExportCheck.h"
#include "frontend/onnx/FixedBatch.h"
#include "frontend/onnx/GraphLowering.h"
#include "frontend/onnx/HalfWeights.h"
#include "frontend/onnx/SourceNames.h"
#include "ir/graph/Ops.h"
#include "ir/graph/RowInteraction.h"

namespace allot::frontend {
namespace {

llvm::Error addOutputs(const FileRequest &request, GraphLowering &lowering, Graph &graph) {
  Builder &b = lowering.builder();
  auto add = [&](const std::string &name) {
    b.setOrigin({request.path, "output '" + name + "'"});
    const Binding *binding = lowering.find(name);
    if (binding && binding->tensor)
      graph.outputs.push_back({name, binding->tensor});
    return binding && binding->tensor;
  };
  for (const onnx::ValueInfoProto &output : lowering.file().graph().output())
    if (!add(output.name()))
      b.fail("is not a tensor that the model computes", "export the model again, returning only tensors");
  llvm::for_each(request.wanted, add);
  return b.takeError();
}

/// Makes a model's two graphs, with a symbolic batch if it has one or needs one.
class ModelLowering {
public:
  ModelLowering(const FileRequest &request, const AnalyzedModel &model, std::vector<DeclaredInput> inputs)
      : request(request), model(model), inputs(std::move(inputs)) {}

  llvm::Expected<std::vector<Graph>> lower() {
    std::optional<FixedBatch> fixed = findFixedBatch(request, inputs);
    llvm::Expected<std::vector<Graph>> graphs = lowerAt(fixed);
    if (!graphs && fixed && !fixed->isNeeded && reachedPropagation) {
      llvm::consumeError(graphs.takeError());
      return lowerAt(std::nullopt);
    }
    std::optional<FixedBatch> baked =
        graphs || !bakedShape ? std::nullopt : findBakedBatch(*bakedShape, inputs);
    if (!baked)
      return graphs;

    std::string place = bakedShape->origin.str();
    llvm::Expected<std::vector<Graph>> rebatched = lowerAt(baked);
    if (!reachedPropagation) {
      llvm::consumeError(rebatched.takeError());
      return graphs;
    }
    llvm::consumeError(graphs.takeError());
    if (rebatched && request.options.warn)
      request.options.warn(place + ": has a batch of " + std::to_string(baked->request.rows) +
                           " baked in, unlike the inputs, so the batch was propagated from that size");
    return rebatched;
  }

  const ModelSummary &modes() const { return trainingModes; }

private:
  llvm::Expected<std::vector<Graph>> lowerAt(std::optional<FixedBatch> batch) {
    reachedPropagation = false;
    ALLOT_ASSIGN(std::vector<TensorType> types,
                 batch ? resolveAtFixedBatch(request, inputs, *batch) : resolveInputs(request, inputs));
    std::vector<Graph> graphs;
    for (llvm::StringRef program : {trainProgram, inferProgram}) {
      Graph graph{.name = program.str()};
      GraphLowering lowering(model, graph);
      for (auto [input, type] : llvm::zip(inputs, types))
        lowering.bind(input.name, {addInput(lowering.builder(), input, type)});
      if (llvm::Error failure = lowering.lowerAll()) {
        bakedShape = lowering.annotations().bakedShape;
        return failure;
      }
      ALLOT_TRY(addOutputs(request, lowering, graph));
      trainingModes = lowering.modes();
      if (batch) {
        reachedPropagation = true;
        batch->request.foldedValue = [this](llvm::StringRef name) {
          const Initializers &initializers = model.initializers;
          return initializers.isGenerated(name) ? &initializers.findVariable(name)->initial : nullptr;
        };
        ALLOT_ASSIGN(graph, rebatchWithSearch(graph, lowering.annotations(), *batch));
      }
      graphs.push_back(std::move(graph));
    }
    return graphs;
  }

  const FileRequest &request;
  const AnalyzedModel &model;
  std::vector<DeclaredInput> inputs;
  ModelSummary trainingModes;
  // Of the last attempt.
  bool reachedPropagation = false;
  std::optional<AxisAnnotations::BakedShape> bakedShape;
};

struct LoweredModel {
  /// For training, and then for inference.
  std::vector<Graph> graphs;
  ModelSummary modes;
};

llvm::Expected<LoweredModel> lowerModel(const FileRequest &request, const AnalyzedModel &model,
                                        std::vector<DeclaredInput> inputs) {
  ModelLowering lowering(request, model, std::move(inputs));
  ALLOT_ASSIGN(std::vector<Graph> graphs, lowering.lower());
  return LoweredModel{std::move(graphs), lowering.modes()};
}

/// A node that mixes positions of the batch, or null. An output of one element is taken for a loss, which
/// may.
Value findMixingNode(const Graph &inference) {
  std::vector<Value> results;
  for (const GraphOutput &output : inference.outputs)
    if (output.value->type.elementCount() != 1)
      results.push_back(output.value);
  return findRowInteraction(inference, results);
}

/// `inspect` is how users learn what a model needs, so it gets as a warning what others get as an error.
llvm::Error refuseUnlessInspecting(const ImportOptions &options, llvm::Error refusal) {
  if (!refusal || !options.summary || !options.warn)
    return refusal;
  options.warn(llvm::toString(std::move(refusal)));
  return llvm::Error::success();
}

/// Where nothing names the batch, it is the first candidate along which positions stay apart, as examples do.
/// If the model can take none of them as a batch, each is a dimension like any other.
llvm::Expected<LoweredModel> lowerFindingBatch(const FileRequest &request, const AnalyzedModel &model,
                                               const std::vector<DeclaredInput> &inputs) {
  BatchCandidates candidates = findBatchCandidates(request, inputs);
  if (candidates.choices.empty())
    return lowerModel(request, model, inputs);
  if (candidates.isCertain)
    return lowerModel(request, model, withBatch(inputs, candidates.choices.front()));

  std::optional<LoweredModel> mixing;
  std::string symbol, firstFailure;
  for (const std::vector<std::string> &choice : candidates.choices) {
    llvm::Expected<LoweredModel> lowered = lowerModel(request, model, withBatch(inputs, choice));
    if (!lowered) {
      std::string failure = llvm::toString(lowered.takeError());
      firstFailure = firstFailure.empty() ? failure : firstFailure;
    } else if (!findMixingNode(lowered->graphs.back())) {
      return lowered;
    } else if (!mixing) {
      mixing = std::move(*lowered);
      symbol = choice.front();
    }
  }
  if (!mixing) {
    std::optional<LoweredModel> unbatched = llvm::expectedToOptional(lowerModel(request, model, inputs));
    if (!unbatched)
      return userError("", firstFailure, "");
    return std::move(*unbatched);
  }
  // Inference never cuts such rows into pieces, so either reading gives the same outputs.
  if (request.options.forTraining)
    ALLOT_TRY(refuseUnlessInspecting(
        request.options,
        nodeError(*findMixingNode(mixing->graphs.back())->origin,
                  "mixes the positions along '" + symbol +
                      "', so that dimension may be the length of one example, and not the batch",
                  "if it is a length, give it as --dim " + symbol +
                      "=<size>; if training may cut it into batches, add --dim " + symbol + "=batch")));
  return std::move(*mixing);
}

/// TorchScript keeps one name of a tied weight. The others follow from the modules that use it.
void addNamesOfUses(Module &module) {
  llvm::StringMap<std::set<llvm::StringRef>> users;
  for (const auto &node : module.graphs.front().nodes)
    for (Value input : node->inputs)
      if (input->is(ops::read) && !node->origin->module.empty())
        users[input->symbol()].insert(node->origin->module);
  for (Variable &variable : module.variables()) {
    auto [owner, own] = llvm::StringRef(variable.name).rsplit('.');
    const std::set<llvm::StringRef> &modules = users[variable.name];
    if (!modules.contains(owner))
      continue;
    llvm::StringSet<> known(llvm::from_range, variable.aliases);
    for (llvm::StringRef user : modules)
      if (std::string name = joinPath(user, own); !module.findVariable(name) && !known.contains(name))
        variable.aliases.push_back(name);
  }
}

void addToSummary(ModelSummary &summary, const FileRequest &request, const Initializers &initializers,
                  const ModelSummary &modes) {
  for (auto counts : {&ModelSummary::dropouts, &ModelSummary::batchNorms}) {
    (summary.*counts).training += (modes.*counts).training;
    (summary.*counts).inference += (modes.*counts).inference;
  }
  for (const onnx::TensorProto &proto : request.parsed->graph().initializer())
    if (const StoredTensor *tensor = initializers.findConstant(proto.name());
        tensor && isFloat(tensor->type.element))
      summary.constants.push_back({joinPath(request.name, proto.name()), tensor->type.str()});
}

} // namespace

llvm::Expected<ImportedFile> importOnnx(const FileRequest &request) {
  const ImportOptions &options = request.options;
  if (!request.parsed) {
    ALLOT_ASSIGN(OnnxFile loaded, OnnxFile::load(request.path));
    if (loaded.graph().output().empty())
      return userError(request.path, "the model has no outputs", "export it again, returning a tensor");
    ALLOT_ASSIGN(std::vector<Duplicate> unsettled,
                 editModel(loaded, {options, request.name, request.isLast, request.matchedEdits}));
    ALLOT_TRY(refuseUnlessInspecting(options, checkFoldedBiases(loaded)));
    if (options.forTraining)
      ALLOT_TRY(refuseUnlessInspecting(options, checkSharingIsSettled(loaded, unsettled, request.name)));
    request.parsed = std::make_shared<OnnxFile>(std::move(loaded));
  }
  OnnxFile &file = *request.parsed;
  ImportedFile imported{.outputCount = static_cast<size_t>(file.graph().output_size())};
  ALLOT_ASSIGN(Initializers initializers, Initializers::read(file, imported.module));
  AnalyzedModel model{file, initializers, findModulePaths(file.graph(), initializers),
                      TrainingNoise::find(file)};
  if (options.forTraining && !options.summary)
    imported.canInfer = options.keepsNoise || !model.noise.doubtful;
  else if (!options.keepsNoise)
    ALLOT_TRY(refuseUnlessInspecting(options, model.noise.checkInference(file)));
  ALLOT_ASSIGN(std::vector<DeclaredInput> inputs, declareInputs(request, file, initializers));
  ALLOT_ASSIGN(LoweredModel lowered, lowerFindingBatch(request, model, inputs));
  imported.module.graphs = std::move(lowered.graphs);

  if (options.summary)
    addToSummary(*options.summary, request, initializers, lowered.modes);
  if (options.forTraining && options.warn)
    if (std::string warning = foldedExportWarning(file, initializers, lowered.modes, request.name);
        !warning.empty())
      options.warn(warning);
  addNamesOfUses(imported.module);
  for (auto &[name, sources] : findSourceNames(file.graph(), initializers, model.modules))
    llvm::append_range(imported.module.findVariable(initializers.resolve(name))->sourceNames, sources);
  for (Variable &variable : imported.module.variables())
    variable.hasUnknownModule = hasUnknownModule(variable, initializers.provenance());
  for (const std::string &name : findFoldedWeights(file, initializers))
    imported.module.findVariable(name)->isFolded = !options.trainsFolded;
  if (!options.forTraining && !options.summary) {
    std::optional<ElementType> otherType;
    if (!options.otherWeights.empty())
      otherType = options.typeOfWeights(options.otherWeights);
    ALLOT_TRY(keepHalfWeights(file, otherType, imported.module));
  }
  return imported;
}

} // namespace allot::frontend
