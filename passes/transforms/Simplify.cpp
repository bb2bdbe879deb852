// Every rule holds for one device's piece as it does for the whole tensor, so the pass runs before and after
// placement.
#include "ir/graph/Ops.h"
#include "ir/graph/Rewrite.h"
#include "passes/Passes.h"
#include "passes/attention/PackGradients.h"

#include <llvm/ADT/SmallVectorExtras.h>

#include <unordered_map>

namespace allot {
namespace {

bool isSplatOf(Value value, double expected) {
  std::optional<Scalar> splat = ops::splatValue(value);
  return splat && splat->toReal() == expected;
}

Value foldToSplat(Builder &b, const Node &node, llvm::ArrayRef<Value> inputs) {
  if (inputs.empty() || node.op->hasEffect || node.op->laterTypes)
    return nullptr;
  if (node.type.elementCount() == 0)
    return b.splatLike(&node, 0);
  std::optional<Scalar> splat = ops::splatValue(inputs[0]);
  return splat && node.op->kind == OpKind::View ? b.splat(*splat, node.type.shape) : nullptr;
}

Value foldArithmetic(Builder &b, const Node &node, llvm::ArrayRef<Value> inputs) {
  auto is = [&](ScalarOp op) { return node.is(ops::elementwise(op)); };
  using enum ScalarOp;
  if (((is(Add) || is(Sub)) && isSplatOf(inputs[1], 0)) ||
      ((is(Mul) || is(Div) || is(Pow)) && isSplatOf(inputs[1], 1)))
    return inputs[0];
  if ((is(Add) && isSplatOf(inputs[0], 0)) || (is(Mul) && isSplatOf(inputs[0], 1)))
    return inputs[1];
  if (is(Neg) && inputs[0]->op == node.op)
    return inputs[0]->inputs[0];
  if (is(Pow) && isSplatOf(inputs[1], 2))
    return b.mul(inputs[0], inputs[0]);
  if (is(Pow) && isSplatOf(inputs[1], 3))
    return b.mul(b.mul(inputs[0], inputs[0]), inputs[0]);
  if (is(Pow) && isSplatOf(inputs[1], 0.5))
    return b.apply(Sqrt, inputs[0]);
  return nullptr;
}

Ints compose(llvm::ArrayRef<int64_t> table, llvm::ArrayRef<int64_t> positions) {
  return llvm::map_to_vector<4>(positions, [&](int64_t position) { return table[position]; });
}

Value joinViews(Builder &b, const Node &node, llvm::ArrayRef<Value> inputs) {
  if (inputs.empty() || inputs[0]->op != node.op)
    return nullptr;
  const Node &inner = *inputs[0];
  if (node.is(ops::reshape))
    return b.reshape(inner.inputs[0], node.type.shape);
  if (node.is(ops::transpose))
    return b.transpose(inner.inputs[0], compose(inner.attributes.ints("perm"), node.attributes.ints("perm")));
  if (node.is(ops::broadcast))
    return b.broadcast(inner.inputs[0], node.type.shape,
                       compose(node.attributes.ints("axes"), inner.attributes.ints("axes")));
  return nullptr;
}

bool swapsLastTwo(const Node &node) {
  if (!node.is(ops::transpose) || node.type.rank() < 2)
    return false;
  Ints perm(node.attributes.ints("perm"));
  std::swap(perm.end()[-1], perm.end()[-2]);
  return llvm::is_sorted(perm);
}

/// (AB)ᵀ = BᵀAᵀ. Libraries read transposed operands for free, and a linear layer's gradient then lies as its
/// weight does.
Value transposeOperands(Builder &b, const Node &node, llvm::ArrayRef<Value> inputs) {
  if (!swapsLastTwo(node) || !inputs[0]->is(ops::matmul))
    return nullptr;
  auto swapped = [&](Value x) { return swapsLastTwo(*x) ? x->inputs[0] : b.swapLastTwo(x); };
  Value lhs = swapped(inputs[0]->inputs[1]);
  return b.matmul(lhs, swapped(inputs[0]->inputs[0]));
}

llvm::Error applyRules(Graph &graph) {
  std::vector<llvm::SmallVector<Value, 2>> users = graph.users();
  for (const GraphOutput &output : graph.outputs)
    users[output.value->id].push_back(nullptr);
  return rewrite(graph, [&](Builder &b, const Node &node, llvm::ArrayRef<Value> inputs) -> Value {
    for (auto *rule : {foldToSplat, foldArithmetic, joinViews})
      if (Value simpler = rule(b, node, inputs))
        return simpler;
    bool isOnlyUse =
        !inputs.empty() && node.inputs[0]->is(ops::matmul) && users[node.inputs[0]->id].size() == 1;
    return isOnlyUse ? transposeOperands(b, node, inputs) : nullptr;
  });
}

/// Points each use of a repeated node at its first occurrence.
void shareEqualNodes(Graph &graph) {
  std::unordered_multimap<size_t, Value> seen;
  std::vector<Value> first(graph.nodes.size());
  for (const auto &node : graph.nodes) {
    for (Value &input : node->inputs)
      input = first[input->id];
    size_t hash = llvm::hash_combine(node->op, llvm::ArrayRef<Value>(node->inputs), node->attributes.hash(),
                                     node->type);
    auto [begin, end] = seen.equal_range(hash);
    auto twin = std::find_if(begin, end, [&](const auto &entry) {
      const Node &other = *entry.second;
      return other.op == node->op && other.inputs == node->inputs && other.type == node->type &&
             other.group == node->group && other.attributes == node->attributes;
    });
    first[node->id] = (twin != end ? twin : seen.emplace(hash, node.get()))->second;
  }
  for (GraphOutput &output : graph.outputs)
    output.value = first[output.value->id];
}

} // namespace

llvm::Error simplify(Module &module, const CompileOptions &) {
  for (Graph &graph : module.graphs) {
    // Dead nodes would count as uses.
    removeDeadNodes(graph);
    ALLOT_TRY(packAttentionGradients(graph));
    ALLOT_TRY(applyRules(graph));
    shareEqualNodes(graph);
    removeDeadNodes(graph);
  }
  return llvm::Error::success();
}

} // namespace allot
