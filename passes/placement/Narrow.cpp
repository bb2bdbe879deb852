#include "passes/placement/Narrow.h"

#include "ir/graph/Ops.h"
#include "ir/graph/Rewrite.h"

#include <llvm/ADT/DenseMap.h>

namespace allot {
namespace {

llvm::Error chainConcatenations(Graph &graph) {
  struct Earlier {
    Value original, rewritten;
  };
  llvm::DenseMap<Value, llvm::SmallVector<Earlier, 1>> byFirstOperand;
  return rewrite(graph, [&](Builder &b, const Node &node, llvm::ArrayRef<Value> inputs) -> Value {
    if (!node.is(ops::concat))
      return nullptr;
    llvm::SmallVector<Value, 4> operands;
    for (size_t position = 0; position < inputs.size();) {
      llvm::ArrayRef<Value> rest = llvm::ArrayRef(node.inputs).drop_front(position);
      size_t length = 1;
      operands.push_back(inputs[position]);
      for (auto [original, rewritten] : byFirstOperand[rest.front()])
        if (llvm::ArrayRef<Value> run = original->inputs; run.size() > length &&
                                                          original->attributes == node.attributes &&
                                                          rest.take_front(run.size()) == run) {
          length = run.size();
          operands.back() = rewritten;
        }
      position += length;
    }
    Value joined = b.concat(operands, node.attributes.integer("axis"));
    byFirstOperand[node.inputs.front()].push_back({&node, joined});
    return joined;
  });
}

/// For each node that is an elementwise function of sources alone, how many nodes a copy of it takes.
std::vector<std::optional<int>> findCopySizes(const Graph &graph) {
  constexpr int largestCopy = 24;
  std::vector<std::optional<int>> sizes;
  for (const auto &node : graph.nodes) {
    OpKind kind = node->op->kind;
    std::optional<int> size;
    if (kind == OpKind::Source || kind == OpKind::Map || kind == OpKind::View)
      size = kind != OpKind::Source;
    for (Value input : node->inputs)
      size = size && sizes[input->id] ? std::optional(*size + *sizes[input->id]) : std::nullopt;
    sizes.push_back(size <= largestCopy ? size : std::nullopt);
  }
  return sizes;
}

Value copyOf(Builder &b, Value value) {
  if (value->op->kind == OpKind::Source)
    return value;
  llvm::SmallVector<Value, 3> operands;
  for (Value input : value->inputs)
    operands.push_back(copyOf(b, input));
  return copyNode(b, *value, operands);
}

llvm::Error copyCheapValues(Graph &graph) {
  constexpr size_t manyUses = 4;
  std::vector<std::optional<int>> sizes = findCopySizes(graph);
  std::vector<llvm::SmallVector<Value, 2>> users = graph.users();
  // Layers may also share a value through views of their own, so a use counts for all that it is made from.
  std::vector<size_t> reach(graph.nodes.size());
  for (const auto &node : llvm::reverse(graph.nodes))
    for (Value user : users[node->id])
      reach[node->id] += sizes[user->id] ? reach[user->id] : 1;
  std::vector<bool> isCopied;
  for (const auto &node : graph.nodes)
    isCopied.push_back(sizes[node->id] > 0 &&
                       (reach[node->id] >= manyUses ||
                        llvm::any_of(node->inputs, [&](Value input) { return isCopied[input->id]; })));
  if (!llvm::is_contained(isCopied, true))
    return llvm::Error::success();
  ALLOT_TRY(rewrite(graph, [&](Builder &b, const Node &node, llvm::ArrayRef<Value> inputs) -> Value {
    if (sizes[node.id])
      return nullptr;
    llvm::SmallVector<Value, 4> operands(inputs);
    for (auto [operand, original] : llvm::zip(operands, node.inputs))
      if (isCopied[original->id])
        operand = copyOf(b, operand);
    return copyNode(b, node, operands);
  }));
  removeDeadNodes(graph);
  return llvm::Error::success();
}

} // namespace

llvm::Error narrowGraphs(Module &module) {
  for (Graph &graph : module.graphs) {
    if (llvm::any_of(graph.nodes, [](const auto &node) { return !node->group.empty(); }))
      continue;
    if (llvm::any_of(graph.nodes, [](const auto &node) { return node->is(ops::concat); }))
      ALLOT_TRY(chainConcatenations(graph));
    ALLOT_TRY(copyCheapValues(graph));
  }
  return llvm::Error::success();
}

} // namespace allot
