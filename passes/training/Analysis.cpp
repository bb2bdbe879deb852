#include "passes/training/Analysis.h"

#include "ir/graph/Ops.h"
#include "ir/graph/Vjp.h"
#include "ir/support/ProgramName.h"

#include <llvm/ADT/SetVector.h>
#include <llvm/ADT/StringExtras.h>

namespace allot {

std::vector<bool> findActiveNodes(const Module &module, const Graph &graph) {
  std::vector<bool> varies(graph.nodes.size()), active(graph.nodes.size());
  bool isForward = programKindOf(graph.name) == ProgramName::Forward;
  for (const auto &node : graph.nodes) {
    if (node->is(ops::read))
      varies[node->id] = module.findVariable(node->symbol())->isTrainable();
    else if (node->is(ops::input))
      varies[node->id] = isForward && node->attributes.integer("requires_grad") != 0;
    else
      varies[node->id] =
          llvm::any_of(differentiableOperands(*node), [&](Value input) { return varies[input->id]; });
    varies[node->id] = varies[node->id] && isFloat(node->type.element);
  }
  for (const GraphOutput &output :
       llvm::ArrayRef(graph.outputs).take_front(isForward ? graph.outputs.size() : 1))
    active[output.value->id] = varies[output.value->id];
  for (const auto &node : llvm::reverse(graph.nodes))
    if (active[node->id])
      for (Value input : differentiableOperands(*node))
        active[input->id] = varies[input->id];
  return active;
}

std::vector<bool> findWeightNodes(const Graph &graph) {
  std::vector<bool> seesData(graph.nodes.size()), isWeight(graph.nodes.size());
  for (const auto &node : graph.nodes) {
    auto anyInput = [&](const std::vector<bool> &flags) {
      return llvm::any_of(node->inputs, [&](Value input) { return flags[input->id]; });
    };
    seesData[node->id] = node->is(ops::input) || !node->type.elementCount().isStatic() || anyInput(seesData);
    isWeight[node->id] = !seesData[node->id] && (node->is(ops::read) || anyInput(isWeight));
  }
  return isWeight;
}

bool onlyInfers(const Module &module) {
  return llvm::none_of(module.graphs, [](const Graph &graph) {
    return isDifferentiated(graph.name) ||
           llvm::any_of(graph.nodes, [](const std::unique_ptr<Node> &node) { return node->is(ops::assign); });
  });
}

Value beforeConversions(Value value) {
  while (value->is(ops::convert))
    value = value->inputs[0];
  return value;
}

std::string placeInModel(const Module &module, const llvm::Twine &place) {
  llvm::SetVector<llvm::StringRef> files;
  for (const Graph &graph : module.graphs)
    for (const auto &node : graph.nodes)
      if (!node->origin->file.empty())
        files.insert(node->origin->file);
  return Origin{.file = llvm::join(files, ", "), .place = place.str()}.str();
}

} // namespace allot
