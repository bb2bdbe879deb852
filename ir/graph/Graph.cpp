#include "ir/graph/Graph.h"

#include "ir/graph/Ops.h"

namespace allot {

std::string Origin::str() const { return file.empty() || place.empty() ? file + place : file + ": " + place; }

llvm::Error nodeError(const Origin &origin, const llvm::Twine &problem, const llvm::Twine &remedy) {
  return userError(origin.str(), problem, remedy);
}

std::vector<Value> Graph::inputs() const {
  std::vector<Value> found;
  for (const auto &node : nodes)
    if (node->is(ops::input))
      found.push_back(node.get());
  return found;
}

std::vector<llvm::SmallVector<Value, 2>> Graph::users() const {
  std::vector<llvm::SmallVector<Value, 2>> found(nodes.size());
  for (const auto &node : nodes)
    for (Value input : node->inputs)
      found[input->id].push_back(node.get());
  return found;
}

Graph *Module::findGraph(llvm::StringRef name) {
  auto found = llvm::find_if(graphs, [&](const Graph &graph) { return graph.name == name; });
  return found == graphs.end() ? nullptr : &*found;
}

const Graph *Module::findGraph(llvm::StringRef name) const {
  return const_cast<Module *>(this)->findGraph(name);
}

Variable &Module::addVariable(Variable variable) {
  [[maybe_unused]] bool isNew = variablePositions.try_emplace(variable.name, variableList.size()).second;
  assert(isNew && "variable names are unique");
  return variableList.emplace_back(std::move(variable));
}

Variable *Module::findVariable(llvm::StringRef name) {
  auto found = variablePositions.find(name);
  return found == variablePositions.end() ? nullptr : &variableList[found->second];
}

const Variable *Module::findVariable(llvm::StringRef name) const {
  return const_cast<Module *>(this)->findVariable(name);
}

Module Module::clone() const {
  Module copy;
  copy.variableList = variableList;
  copy.variablePositions = variablePositions;
  for (const Graph &graph : graphs) {
    Graph &target = copy.graphs.emplace_back(Graph{.name = graph.name, .outputs = graph.outputs});
    for (const auto &node : graph.nodes)
      for (Value &input : target.nodes.emplace_back(std::make_unique<Node>(*node))->inputs)
        input = target.nodes[input->id].get();
    for (GraphOutput &output : target.outputs)
      output.value = target.nodes[output.value->id].get();
  }
  return copy;
}

} // namespace allot
