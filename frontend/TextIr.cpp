#include "frontend/ModelFile.h"
#include "frontend/lower/Functions.h"
#include "ir/support/Files.h"
#include "ir/support/ProgramName.h"

namespace allot::frontend {

static bool haveOneSignature(const Graph &a, const Graph &b) {
  auto sameOutput = [](const GraphOutput &x, const GraphOutput &y) {
    return x.name == y.name && x.value->type == y.value->type;
  };
  auto sameInput = [](Value x, Value y) { return x->symbol() == y->symbol() && x->type == y->type; };
  return llvm::equal(a.outputs, b.outputs, sameOutput) &&
         llvm::equal(dataInputs(a), dataInputs(b), sameInput);
}

static bool isProgram(const Graph &graph) { return ProgramName::parse(graph.name).has_value(); }

/// Leaves a training and an inference graph that can be wired as one model.
static llvm::Error keepPair(Module &module, const std::string &path) {
  Graph *train = module.findGraph(trainProgram), *infer = module.findGraph(inferProgram);
  if (!train || !infer)
    return userError(path, "the file has " + llvm::Twine(module.graphs.size()) + " graphs",
                     "keep exactly one graph, or name two of them @train and @infer");
  if (!haveOneSignature(*train, *infer))
    return userError(path, "@train and @infer differ in their inputs or outputs",
                     "give both the same inputs and outputs, in the same order");
  std::vector<Graph> graphs;
  graphs.push_back(std::move(*train));
  graphs.push_back(std::move(*infer));
  module.graphs = std::move(graphs);
  return llvm::Error::success();
}

static llvm::Error refuseBf16(const Module &module, const std::string &path) {
  constexpr const char *problem = "a model cannot hold bf16",
                       *remedy = "write f32, and pass --precision bf16";
  for (const Variable &variable : module.variables())
    if (variable.type.element == ElementType::BF16)
      return userError(path + ": variable '" + variable.name + "'", problem, remedy);
  for (const Graph &graph : module.graphs)
    for (const auto &node : graph.nodes)
      if (node->type.element == ElementType::BF16)
        return nodeError(*node->origin, problem, remedy);
  return llvm::Error::success();
}

llvm::Expected<ImportedFile> importTextIr(const FileRequest &request, const std::string &path) {
  ALLOT_ASSIGN(std::string text, readTextFile(path, "model"));
  ALLOT_ASSIGN(Module module, parseModule(text, path, textFunctions()));
  ALLOT_TRY(refuseBf16(module, path));
  bool keepsPrograms = standsAlone(request.options) && llvm::any_of(module.graphs, isProgram);
  if (module.graphs.size() == 1 &&
      (!keepsPrograms || llvm::is_contained({trainProgram, inferProgram}, module.graphs[0].name))) {
    module.graphs.push_back(std::move(module.clone().graphs[0]));
    module.graphs[0].name = trainProgram;
    module.graphs[1].name = inferProgram;
  }
  if (keepsPrograms)
    llvm::erase_if(module.graphs, std::not_fn(isProgram));
  else
    ALLOT_TRY(keepPair(module, path));

  for (auto [position, input] : llvm::enumerate(dataInputs(module.graphs[0])))
    if (std::optional<TensorType> fed = request.fedType(position, input->symbol());
        fed && *fed != input->type)
      return userError(
          path, "input '" + input->symbol() + "' takes " + input->type.str() + ", but is fed " + fed->str(),
          "change its type, or wire the models otherwise with --connect A.OUTPUT=B.INPUT");
  size_t outputCount = module.graphs[0].outputs.size();
  return ImportedFile{std::move(module), outputCount};
}

} // namespace allot::frontend
