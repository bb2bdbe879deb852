#include "codegen/lower/NodeRoles.h"

#include "codegen/lower/Epilogues.h"
#include "ir/graph/Ops.h"
#include "passes/transforms/Materialization.h"

namespace allot {

static NodeRole roleByKind(const Node &node) {
  if (node.is(ops::input) || node.is(ops::read) ||
      llvm::is_contained({OpKind::Conversion, OpKind::Call, OpKind::Result}, node.op->kind))
    return NodeRole::External;
  if (node.op->kind == OpKind::Sink)
    return NodeRole::Absorbed;
  if (mergesAxes(node) || node.is(ops::barrier))
    return NodeRole::Alias;
  return canInline(node) ? NodeRole::Inline : NodeRole::Root;
}

llvm::SmallVector<Value, 3> LibraryCall::operands() const {
  llvm::SmallVector<Value, 3> read(call->inputs.begin(), call->inputs.end());
  if (bias)
    read.push_back(bias);
  if (gelu == plan::Matmul::Gradient)
    read.push_back(preActivation);
  return read;
}

Value scatterAssignedBy(const Node &node) {
  if (!node.is(ops::assign) || !node.inputs[0]->is(ops::elementwise(ScalarOp::Add)))
    return nullptr;
  Value table = node.inputs[0]->inputs[0], term = node.inputs[0]->inputs[1];
  return table->is(ops::read) && table->symbol() == node.symbol() && term->is(ops::scatterAdd) ? term
                                                                                               : nullptr;
}

NodeRoles assignRoles(const Graph &graph, GraphStrides &strides, const EpilogueLimits &limits) {
  NodeRoles result{.calls = std::vector<LibraryCall>(graph.nodes.size()),
                   .writers = std::vector<Value>(graph.nodes.size())};
  for (const auto &node : graph.nodes)
    result.roles.push_back(roleByKind(*node));
  std::vector<llvm::SmallVector<Value, 2>> users = graph.users();
  auto hasOneUse = [&](Value value) { return users[value->id].size() == 1 && !strides.mustStore[value->id]; };
  for (const auto &node : graph.nodes) {
    if (node->op->kind == OpKind::Library)
      addLibraryCall(*node, users, limits, strides, result);
    else if (Value scatter = scatterAssignedBy(*node);
             scatter && hasOneUse(scatter) && hasOneUse(node->inputs[0]))
      result.roles[scatter->id] = result.roles[node->inputs[0]->id] = NodeRole::Absorbed;
  }

  std::vector<bool> isStored = strides.mustStore;
  for (auto [id, role] : llvm::enumerate(result.roles))
    if (role != NodeRole::Inline)
      isStored[id] = true;
  addWorthStoring(graph, isStored);
  for (auto [id, role] : llvm::enumerate(result.roles))
    if (role == NodeRole::Inline && isStored[id])
      role = NodeRole::Root;
  return result;
}

} // namespace allot
