#include "ir/graph/Rewrite.h"

#include "ir/graph/Ops.h"

namespace allot {

Value copyNode(Builder &b, const Node &node, llvm::ArrayRef<Value> inputs) {
  return b.create(*node.op, inputs, node.attributes, node.type);
}

llvm::Error rewrite(Graph &graph, RewriteRule rule) {
  Graph result{.name = graph.name, .outputs = graph.outputs};
  Builder b(result);
  std::vector<Value> replacements;
  for (const auto &node : graph.nodes) {
    llvm::SmallVector<Value, 4> inputs;
    for (Value input : node->inputs)
      inputs.push_back(replacements[input->id]);
    b.deriveFrom(*node);
    Value replacement = rule(b, *node, inputs);
    replacements.push_back(replacement ? replacement : copyNode(b, *node, inputs));
    ALLOT_TRY(b.takeError());
  }
  for (GraphOutput &output : result.outputs)
    output.value = replacements[output.value->id];
  graph = std::move(result);
  return llvm::Error::success();
}

void removeDeadNodes(Graph &graph) {
  std::vector<bool> isLive(graph.nodes.size());
  for (const GraphOutput &output : graph.outputs)
    isLive[output.value->id] = true;
  for (const auto &node : llvm::reverse(graph.nodes)) {
    if (node->op->hasEffect || (node->is(ops::input) && !isControlInput(node->symbol())))
      isLive[node->id] = true;
    if (isLive[node->id])
      for (Value input : node->inputs)
        isLive[input->id] = true;
  }
  llvm::erase_if(graph.nodes, [&](const std::unique_ptr<Node> &node) { return !isLive[node->id]; });
  for (auto [position, node] : llvm::enumerate(graph.nodes))
    node->id = static_cast<int>(position);
}

} // namespace allot
