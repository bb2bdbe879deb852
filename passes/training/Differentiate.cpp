// Gives training and `forward` graphs their backward pass. Each gradient becomes an output, named by
// `gradientPrefix`, in the layout of its parameter's home or of its input.
#include "ir/graph/Layout.h"
#include "ir/graph/Ops.h"
#include "ir/graph/Rewrite.h"
#include "ir/graph/Vjp.h"
#include "ir/support/ProgramName.h"
#include "passes/Passes.h"
#include "passes/training/Analysis.h"
#include "passes/training/BucketGradients.h"

#include <llvm/ADT/StringSet.h>

namespace allot {
namespace {

Layout layoutOf(Value value) { return Layout::of(value->type, value->group); }

class Differentiator {
public:
  Differentiator(const Module &module, Graph &graph)
      : graph(graph), b(graph), isActive(findActiveNodes(module, graph)), isWeight(findWeightNodes(graph)) {}

  llvm::Error run(const CompileOptions &options) {
    ALLOT_ASSIGN(std::vector<Cotangent> seeds,
                 programKindOf(graph.name) == ProgramName::Train ? seedLoss() : seedOutputs());
    ALLOT_ASSIGN(std::vector<Value> forwardNodes,
                 vjp(graph, seeds, isActive, [&](const Cotangent &leaf) { addOutput(leaf); }));
    ALLOT_TRY(b.takeError());
    std::vector<int> weightConversions;
    for (auto [node, forward] : llvm::zip(graph.nodes, forwardNodes))
      if (forward && isWeight[forward->id] && node->is(ops::convert))
        weightConversions.push_back(node->id);
    bucketGradients(graph, weightConversions, options);
    return llvm::Error::success();
  }

private:
  Value convertIfPlaced(Value value, const Layout &from, const Layout &to) {
    return from.group.empty() ? value : convert(b, value, from, to);
  }

  /// `gradient` is in the layout of `value`.
  Cotangent seed(Value value, Value gradient) {
    return {value, convertIfPlaced(gradient, layoutOf(value), layoutOf(value).dual())};
  }

  llvm::Expected<std::vector<Cotangent>> seedLoss() {
    if (graph.outputs.empty())
      return userError("graph '" + graph.name + "'", "it has no output", "return its loss");
    Value loss = graph.outputs[0].value;
    if (loss->type.rank() != 0 || !isFloat(loss->type.element))
      return nodeError(*loss->origin,
                       "the first output is " + loss->type.str() + ", and a loss is a float scalar",
                       "run add-loss first");
    if (!isActive[loss->id])
      return nodeError(*loss->origin, "no trainable parameter affects the loss",
                       "freeze less, or export the model with its parameters");
    b.deriveFrom(*loss);
    return std::vector{seed(loss, b.splatLike(loss, 1))};
  }

  /// The caller gives the gradient of each output.
  llvm::Expected<std::vector<Cotangent>> seedOutputs() {
    auto reserved = [](Value value, llvm::StringRef name) {
      return nodeError(*value->origin, "the name '" + name + "' starts as those of gradients do",
                       "rename it");
    };
    for (Value input : graph.inputs())
      if (isGradientName(input->symbol()))
        return reserved(input, input->symbol());
    std::vector<Cotangent> seeds;
    for (const auto &[name, value] : graph.outputs) {
      if (isGradientName(name))
        return reserved(value, name);
      b.deriveFrom(*value);
      if (isActive[value->id])
        seeds.push_back(seed(value, b.input((gradientPrefix + name).str(), value->type)));
    }
    return seeds;
  }

  /// An input has a node for each layout that it is needed in, and their gradients add up.
  void addOutput(const Cotangent &leaf) {
    b.deriveFrom(*leaf.value);
    auto [entry, isNew] = outputPositions.try_emplace(leaf.value->symbol(), graph.outputs.size());
    Layout own = layoutOf(leaf.value);
    if (isNew) {
      graph.outputs.push_back(
          {(gradientPrefix + leaf.value->symbol()).str(), convertIfPlaced(leaf.gradient, own.dual(), own)});
      return;
    }
    Value &sum = graph.outputs[entry->second].value;
    Value term = convertIfPlaced(leaf.gradient, own.dual(), layoutOf(sum));
    b.setGroup(sum->group);
    sum = b.add(sum, term);
  }

  Graph &graph;
  Builder b;
  std::vector<bool> isActive, isWeight;
  llvm::StringMap<size_t> outputPositions;
};

/// A `backward` program needs the values that its `forward` run saw, whatever that run or a later one has
/// assigned since. Only parameters, which are large and change between steps alone, are read again.
llvm::Error copyChangingVariables(const Module &module, Graph &graph) {
  llvm::StringSet<> assigned;
  for (const auto &node : graph.nodes)
    if (node->is(ops::assign))
      assigned.insert(node->symbol());
  return rewrite(graph, [&](Builder &b, const Node &node, llvm::ArrayRef<Value>) -> Value {
    if (!node.is(ops::read) || (module.findVariable(node.symbol())->role == VariableRole::Parameter &&
                                !assigned.contains(node.symbol())))
      return nullptr;
    return b.create(ops::copy, copyNode(b, node, {}),
                    Attributes().setInts("order", axesOf(node.type.rank())));
  });
}

} // namespace

llvm::Error differentiate(Module &module, const CompileOptions &options) {
  // A variable read twice would get two gradients.
  ALLOT_TRY(simplify(module, options));
  auto isForward = [](const Graph &graph) { return programKindOf(graph.name) == ProgramName::Forward; };
  if (llvm::none_of(module.graphs, isForward))
    ALLOT_TRY(findTrainGraphs(module).takeError());
  for (Graph &graph : module.graphs) {
    if (isForward(graph))
      ALLOT_TRY(copyChangingVariables(module, graph));
    if (isDifferentiated(graph.name))
      ALLOT_TRY(Differentiator(module, graph).run(options));
  }
  return llvm::Error::success();
}

} // namespace allot
