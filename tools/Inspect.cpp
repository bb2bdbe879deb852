#include "ir/graph/Op.h"
#include "ir/support/Units.h"
#include "tools/Source.h"
#include "tools/Text.h"

#include <llvm/ADT/MapVector.h>
#include <llvm/ADT/StringSet.h>
#include <llvm/Support/FormatVariadic.h>

namespace allot {
namespace {

bool isRead(const Node &node) { return node.op->kind == OpKind::Access && node.inputs.empty(); }

/// The variables that an output's gradient can reach.
llvm::StringSet<> variablesBehindOutputs(const Graph &graph) {
  std::vector<bool> reached(graph.nodes.size());
  for (const GraphOutput &output : graph.outputs)
    reached[output.value->id] = true;
  llvm::StringSet<> names;
  for (const auto &node : llvm::reverse(graph.nodes)) {
    if (!reached[node->id] || !isFloat(node->type.element))
      continue;
    if (isRead(*node))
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

llvm::Error inspect(const Flags &flags) {
  ALLOT_TRY(refusePlan(flags, "inspect"));
  ALLOT_ASSIGN(Module module, importModels(flags.import));
  llvm::StringSet<> reached = variablesBehindOutputs(*module.findGraph(trainProgram));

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
  printSignature(*module.findGraph(inferProgram), out);
  printModules(*module.findGraph(inferProgram), out);
  if (!module.variables().empty()) {
    out << "\nWeights\n";
    weights.print(out);
  }
  return llvm::Error::success();
}

void declareFlags(FlagList &list, Flags &flags) {
  declareModels(list, flags);
  declareImportFlags(list, flags);
}

} // namespace

Action inspectCommand(FlagList &list) { return makeAction(list, inspect, declareFlags); }

} // namespace allot
