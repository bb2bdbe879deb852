#include "ir/graph/Vjp.h"

#include "ir/graph/Ops.h"

namespace allot {
namespace {

class ReverseSweep {
public:
  ReverseSweep(Graph &graph, const std::vector<bool> &isActive)
      : b(graph), isActive(isActive), gradients(graph.nodes.size()) {}

  /// A later result's gradient is kept with the node that computes it.
  void accumulate(Value value, Value term) {
    bool isLater = value->op->kind == OpKind::Result;
    size_t index = isLater ? value->attributes.integer("index") : 0;
    const Node &owner = isLater ? *value->inputs[0] : *value;
    Gradients &results = gradients[owner.id];
    results.resize(owner.op->laterTypes ? 1 + owner.op->laterTypes(owner).size() : 1);
    b.setGroup(value->group);
    results[index] = results[index] ? b.add(results[index], term) : term;
  }

  llvm::Error propagate(const Node &node) {
    if (!node.op->gradients)
      return nodeError(*node.origin, node.op->name + " is a composite, and has no gradient of its own",
                       "run partition first");
    llvm::SmallVector<bool, 3> isWanted(node.inputs.size());
    for (auto [wanted, input] : llvm::zip(isWanted, differentiableOperands(node)))
      wanted = isActive[input->id];
    b.deriveFrom(node);
    Gradients terms = node.op->gradients(b, node, gradients[node.id], isWanted);
    for (auto [wanted, input, term] : llvm::reverse(llvm::zip_equal(isWanted, node.inputs, terms))) {
      if (!wanted)
        continue;
      if (!term)
        return nodeError(*node.origin, node.op->name + " has no gradient", "stop the gradient before it");
      accumulate(input, term);
    }
    return b.takeError();
  }

  Builder b;
  const std::vector<bool> &isActive;
  /// By node, and then by result. Empty for a node that no gradient has reached.
  std::vector<Gradients> gradients;
};

} // namespace

llvm::ArrayRef<Value> differentiableOperands(const Node &node) {
  if (node.is(ops::stopGradient))
    return {};
  return llvm::ArrayRef(node.inputs).drop_back(node.is(ops::barrier) ? 1 : 0);
}

llvm::Expected<std::vector<Value>> vjp(Graph &graph, llvm::ArrayRef<Cotangent> seeds,
                                       const std::vector<bool> &isActive,
                                       llvm::function_ref<void(const Cotangent &)> atLeaf) {
  ReverseSweep sweep(graph, isActive);
  for (const Cotangent &seed : seeds) {
    sweep.b.deriveFrom(*seed.value);
    sweep.accumulate(seed.value, seed.gradient);
  }
  std::vector<Value> forwardNodes(graph.nodes.size());
  for (size_t id = sweep.gradients.size(); id-- > 0;) {
    if (sweep.gradients[id].empty())
      continue;
    const Node &node = *graph.nodes[id];
    if (node.inputs.empty())
      atLeaf({&node, sweep.gradients[id].front()});
    else
      ALLOT_TRY(sweep.propagate(node));
    forwardNodes.resize(graph.nodes.size(), &node);
  }
  ALLOT_TRY(sweep.b.takeError());
  return forwardNodes;
}

Value applyTranspose(Builder &b, Value result, Value argument, Value cotangent) {
  if (b.failed())
    return result;
  if (!argument->inputs.empty() || !isFloat(argument->type.element) || cotangent->type != result->type)
    return b.fail(
        "cannot transpose a map from " + argument->type.str() + " to " + result->type.str() + " at " +
            cotangent->type.str(),
        "give the map's result, the constant that it starts from, and a value of the result's type");
  Graph &graph = b.target();
  std::vector<bool> varies(graph.nodes.size());
  for (const auto &node : llvm::drop_begin(graph.nodes, argument->id))
    varies[node->id] =
        node.get() == argument ||
        (isFloat(node->type.element) &&
         llvm::any_of(differentiableOperands(*node), [&](Value input) { return varies[input->id]; }));
  Value transposed = nullptr;
  if (varies[result->id])
    if (llvm::Error failure = vjp(graph, Cotangent{result, cotangent}, varies, [&](const Cotangent &leaf) {
                                transposed = leaf.gradient;
                              }).takeError())
      return b.fail("cannot transpose this map, since " + llvm::toString(std::move(failure)),
                    "keep to linear ops");
  return transposed ? transposed : b.splatLike(argument, 0);
}

} // namespace allot
