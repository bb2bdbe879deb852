#include "passes/placement/Apply.h"

#include "ir/graph/Builder.h"
#include "ir/graph/Lengths.h"
#include "ir/graph/Ops.h"
#include "passes/training/Analysis.h"

namespace allot {
namespace {

class Applier {
public:
  Applier(Module &module, const Graph &graph, const Placement &placement)
      : module(module), graph(graph), placement(placement), layouts(*placement.layouts),
        isWeight(findWeightNodes(graph)), stages(placement.mesh ? placement.mesh->stagesOfNodes(graph, module)
                                                                : std::vector<int>(graph.nodes.size())),
        versions(graph.nodes.size()) {}

  llvm::Expected<Graph> run() {
    for (const auto &node : graph.nodes)
      if (const Choice *choice = placement.choices[node->id])
        placeNode(*node, *choice);
    for (const GraphOutput &output : graph.outputs) {
      const Choice *choice = placement.choices[output.value->id];
      b.deriveFrom(*output.value);
      Layout layout = choice ? placement.outputs.layoutFor(layouts[choice->layoutOf(*output.value)])
                             : placement.outputs.defaultLayout();
      result.outputs.push_back({output.name, inLayout(output.value, layout, stages[output.value->id])});
    }
    keepSizesKnown();
    ALLOT_TRY(b.takeError());
    return std::move(result);
  }

private:
  struct Version {
    /// Without its devices, which the value has.
    Sharing across, within;
    Value value;
  };

  void placeNode(const Node &node, const Choice &choice) {
    int stage = stages[node.id];
    b.deriveFrom(node);
    if (node.op->kind == OpKind::Result) {
      copyInLayout(node, inLayout(node.inputs[0], layouts[choice.result], stage),
                   onStage(layouts[choice.layoutOf(node)], stage));
      return;
    }
    llvm::SmallVector<Value, 4> operands;
    for (auto [position, input] : llvm::enumerate(node.inputs))
      operands.push_back(
          inLayout(input, layouts[node.is(ops::assign) ? choice.result : choice.operands[position]], stage));
    Value placed = copyInLayout(node, operands, onStage(layouts[choice.result], stage));
    if (node.op->kind == OpKind::Access) {
      Variable &variable = *module.findVariable(node.symbol());
      variable.type = placed->type;
      variable.group = placed->group;
    }
  }

  Layout onStage(Layout layout, int stage) const {
    if (stage > 0)
      for (int &device : layout.group.devices)
        device = placement.mesh->stages[stage].devices[placement.mesh->stages[0].rankOf(device)];
    return layout;
  }

  Value remember(const Node &node, const Layout &layout, Value version) {
    return versions[node.id].emplace_back(Version{layout.across, layout.within, version}).value;
  }

  Value copyInLayout(const Node &node, llvm::ArrayRef<Value> operands, const Layout &layout) {
    b.setGroup(layout.group);
    return remember(node, layout, b.create(*node.op, operands, node.attributes, layout.localize(node.type)));
  }

  /// The layout and the stage from which a value comes into `layout` on `stage`. It passes between stages
  /// with its sharing unchanged, and a weight passes before it is gathered.
  std::pair<const Layout *, int> sourceOf(Value value, const Layout &layout, int stage) const {
    const Layout *shared = placement.shared[value->id];
    const Layout *own = &layouts[placement.choices[value->id]->layoutOf(*value)];
    int ownStage = stages[value->id];
    if (stage == ownStage)
      return {shared && *shared != layout ? shared : own, stage};
    const Layout *sent = shared && !isWeight[value->id] ? shared : own;
    if (sent->isPartial() || *sent == layout)
      return {&layout, ownStage};
    return {sent, stage};
  }

  Value inLayout(Value value, const Layout &layout, int stage = 0) {
    Layout wanted = onStage(layout, stage);
    for (const Version &version : versions[value->id])
      if (version.across == wanted.across && version.within == wanted.within &&
          version.value->group == wanted.group)
        return version.value;
    if (value->op->kind == OpKind::Source)
      return copyInLayout(*value, {}, wanted);
    if (b.failed())
      return value;
    auto [from, fromStage] = sourceOf(value, layout, stage);
    Attributes marks;
    if (isWeight[value->id])
      marks.setInteger("parameters", 1);
    return remember(*value, wanted,
                    convert(b, inLayout(value, *from, fromStage), onStage(*from, fromStage), wanted, marks));
  }

  /// Unused inputs are dropped, so callers need not supply them; but the runtime learns its sizes from some.
  void keepSizesKnown() {
    for (Value input : inputsThatGiveSizes(graph, result))
      inLayout(input, placement.outputs.defaultLayout());
  }

  Module &module;
  const Graph &graph;
  const Placement &placement;
  const LayoutTable &layouts;
  std::vector<bool> isWeight;
  std::vector<int> stages;
  /// Each layout that a value of `graph` has in `result`.
  std::vector<llvm::SmallVector<Version, 1>> versions;
  Graph result{.name = graph.name};
  Builder b{result};
};

} // namespace

Layout OutputRule::layoutFor(const Layout &layout) const {
  if (gathers)
    return defaultLayout();
  if (!layout.isPartial())
    return layout;
  if (!layout.isSplit())
    return Layout::replicated(DeviceGroup::single(layout.group.devices.front()));
  return layout.with(layout.across.isPartial() ? GridAxis::Across : GridAxis::Within, {});
}

llvm::Error applyPlacement(Module &module, Graph &graph, const Placement &placement) {
  ALLOT_ASSIGN(Graph placed, Applier(module, graph, placement).run());
  graph = std::move(placed);
  return llvm::Error::success();
}

} // namespace allot
