#include "frontend/Summary.h"
#include "ir/graph/Ops.h"
#include "ir/support/ProgramName.h"
#include "ir/support/Text.h"
#include "ir/support/Units.h"
#include "tools/commandline/Source.h"

#include <llvm/ADT/MapVector.h>
#include <llvm/ADT/SetVector.h>
#include <llvm/ADT/StringSet.h>
#include <llvm/Support/FormatVariadic.h>

namespace allot {
namespace {

/// The first graph of that kind, or else the first of all: textual IR may lack one.
const Graph &graphOf(const Module &module, ProgramName::Kind kind) {
  auto found =
      llvm::find_if(module.graphs, [&](const Graph &graph) { return programKindOf(graph.name) == kind; });
  return found == module.graphs.end() ? module.graphs.front() : *found;
}

/// The variables that an output's gradient can reach.
llvm::StringSet<> variablesBehindOutputs(const Graph &graph) {
  std::vector<bool> reached(graph.nodes.size());
  for (const GraphOutput &output : graph.outputs)
    reached[output.value->id] = true;
  llvm::StringSet<> names;
  for (const auto &node : llvm::reverse(graph.nodes)) {
    if (!reached[node->id] || !isFloat(node->type.element) || node->is(ops::stopGradient))
      continue;
    if (node->is(ops::read))
      names.insert(node->symbol());
    for (Value input : node->inputs)
      reached[input->id] = true;
  }
  return names;
}

void printSignature(const Graph &graph, llvm::raw_ostream &out) {
  Table table({"", "name", "type"});
  for (Value input : graph.inputs())
    if (!isControlInput(input->symbol()))
      table.add({"input", input->symbol().str(), input->type.str()});
  for (const GraphOutput &output : graph.outputs)
    table.add({"output", output.name, output.value->type.str()});
  out << "\nInputs and outputs (B is the batch)\n";
  table.print(out);
}

void printModules(const Graph &graph, llvm::raw_ostream &out) {
  llvm::MapVector<llvm::StringRef, Value> lastNodes;
  for (const auto &node : graph.nodes)
    if (!node->origin->module.empty() && !node->inputs.empty() && !node->op->hasEffect)
      lastNodes[node->origin->module] = node.get();
  if (lastNodes.empty())
    return;
  Table table({"module", "result"});
  for (const auto &[name, node] : lastNodes)
    table.add({name.str(), node->type.str()});
  out << "\nModules\n";
  table.print(out);
}

/// Weights that have several names, or that several modules use.
void printShared(const Module &module, const Graph &graph, llvm::raw_ostream &out) {
  llvm::StringMap<llvm::SetVector<llvm::StringRef>> users;
  for (const auto &node : graph.nodes)
    for (Value input : node->inputs)
      if (input->is(ops::read) && !node->origin->module.empty())
        users[input->symbol()].insert(node->origin->module);
  Table table({"name", "also named", "used by"});
  bool isAnyShared = false;
  for (const Variable &variable : module.variables()) {
    llvm::ArrayRef<llvm::StringRef> modules = users[variable.name].getArrayRef();
    if (variable.aliases.empty() && modules.size() < 2)
      continue;
    table.add({variable.name, llvm::join(variable.aliases, ", "), llvm::join(modules, ", ")});
    isAnyShared = true;
  }
  if (!isAnyShared)
    return;
  out << "\nShared weights\n";
  table.print(out);
}

void printSummary(const ModelSummary &summary, llvm::raw_ostream &out) {
  if (!summary.constants.empty()) {
    Table table({"name", "type"});
    for (const ModelSummary::Constant &constant : summary.constants)
      table.add({constant.name, constant.type});
    out << "\nConstants\n";
    table.print(out);
  }
  const ModelSummary::Modes &dropouts = summary.dropouts, &norms = summary.batchNorms;
  bool hasDropout = dropouts.training + dropouts.inference > 0,
       hasNorm = norms.training + norms.inference > 0;
  if (hasDropout || hasNorm)
    out << "\nIn training\n";
  if (hasDropout)
    out << llvm::formatv("  Dropout: {0} active, {1} inert\n", dropouts.training, dropouts.inference);
  if (hasNorm)
    out << llvm::formatv("  BatchNorm: {0} on the batch's statistics, {1} on running statistics\n",
                         norms.training, norms.inference);
}

llvm::Error inspect(const Flags &flags) {
  ALLOT_TRY(refusePlan(flags, "inspect"));
  ModelSummary summary;
  ImportOptions options = flags.import;
  options.summary = &summary;
  options.forTraining = true;
  options.needsWeights = false;
  ALLOT_ASSIGN(Module module, importModels(options));
  const Graph &inference = graphOf(module, ProgramName::Infer);
  llvm::StringSet<> reached = variablesBehindOutputs(graphOf(module, ProgramName::Train));

  Table weights({"name", "type", "in training"});
  int64_t tensorCount = 0, elementCount = 0, sizeBytes = 0;
  for (const Variable &variable : module.variables()) {
    if (!isWeight(variable.role))
      continue;
    bool trains = variable.isTrainable() && reached.contains(variable.name);
    weights.add({variable.name, variable.type.str(),
                 trains                                     ? "trained"
                 : variable.role == VariableRole::Statistic ? "running statistic"
                 : variable.isTrainable()                   ? "fixed: no output depends on it"
                                                            : "fixed"});
    if (trains) {
      ++tensorCount;
      elementCount += variable.type.elementCount().at(1);
      sizeBytes += variable.type.sizeBytes(1);
    }
  }

  llvm::raw_ostream &out = llvm::outs();
  out << llvm::formatv("{0} will train, in {1} ({2}).\n", formatCount(elementCount, "parameter"),
                       formatCount(tensorCount, "tensor"), formatBytes(sizeBytes));
  printSignature(inference, out);
  printModules(inference, out);
  if (!module.variables().empty()) {
    out << "\nWeights\n";
    weights.print(out);
  }
  printShared(module, inference, out);
  printSummary(summary, out);
  return llvm::Error::success();
}

void declareInspectFlags(FlagList &list, Flags &flags) {
  declareModels(list, flags);
  declareImportFlags(list, flags);
}

} // namespace

Action inspectCommand(FlagList &list) { return makeAction(list, inspect, declareInspectFlags); }

} // namespace allot
