// Gives the graph that a user gets by wrapping each part in DataParallel: every region has its own parameter
// broadcast, and what it hands to another region is gathered on one device and scattered again.
#include "ir/graph/Layout.h"
#include "ir/graph/Ops.h"
#include "ir/graph/Rewrite.h"
#include "passes/Passes.h"
#include "passes/placement/Choices.h"
#include "passes/placement/Pins.h"
#include "passes/placement/Regions.h"
#include "passes/training/Analysis.h"

#include <map>

namespace allot {
namespace {

/// What the nodes of a region have in common, besides their group.
struct Membership {
  /// A pin's glob, or a top-level module, which is the file's prefix when files are chained.
  std::string scope;
  ParallelStyle style = ParallelStyle::None;

  /// Nodes between modules, such as a flatten, and nodes that split nothing go with a neighbour.
  void completeFrom(const Membership &neighbour) {
    if (scope.empty())
      scope = neighbour.scope;
    if (style == ParallelStyle::None)
      style = neighbour.style;
  }
};

std::vector<Membership> findMemberships(const Graph &graph, const PinTable &pins,
                                        const std::vector<bool> &isWeight) {
  std::vector<Membership> members(graph.nodes.size());
  std::vector<const Pin *> pinOfNode = pins.forNodes(graph);
  int64_t fixedRows = fixedRowsOf(graph);
  auto forEachProducer = [&](const Node &node, auto visit) {
    for (Value input : node.inputs)
      if (Value producer = beforeConversions(input);
          isLayerWork(*producer, isWeight) && producer->group == node.group)
        visit(members[producer->id]);
  };
  for (const auto &node : graph.nodes) {
    Membership &own = members[node->id];
    const Pin *pin = pinOfNode[node->id];
    own = {pin ? pin->glob : llvm::StringRef(node->origin->module).split('.').first.str(),
           styleOf(*node, fixedRows)};
    forEachProducer(*node, [&](const Membership &producer) { own.completeFrom(producer); });
  }
  for (const auto &node : llvm::reverse(graph.nodes))
    if (isLayerWork(*node, isWeight))
      forEachProducer(*node, [&](Membership &producer) { producer.completeFrom(members[node->id]); });
  return members;
}

void labelRegions(Graph &graph, const PinTable &pins) {
  std::vector<bool> isWeight = findWeightNodes(graph);
  std::vector<Membership> members = findMemberships(graph, pins, isWeight);
  std::vector<int> groups = numberGroups(graph);
  std::map<std::tuple<std::string, bool, int>, std::string> names;
  llvm::StringMap<int> regionsInScope;
  for (const auto &node : graph.nodes) {
    if (node->group.size() < 2 || !isLayerWork(*node, isWeight))
      continue;
    const Membership &member = members[node->id];
    // On a grid the two styles alternate within every layer, and are one region.
    bool splitsModel = member.style == ParallelStyle::Model && !node->group.isGrid();
    std::string &name = names[{member.scope, splitsModel, groups[node->id]}];
    if (name.empty()) {
      name = member.scope.empty() ? "(top)" : member.scope;
      if (int count = ++regionsInScope[name]; count > 1)
        name += "#" + std::to_string(count);
    }
    node->region = name;
  }
  std::vector<Value> firstWork = findFirstWork(graph);
  for (const auto &node : graph.nodes)
    if (isWeight[node->id] && node->group.size() > 1 && firstWork[node->id])
      node->region = firstWork[node->id]->region;
}

llvm::Error addBoundaries(Graph &graph) {
  std::vector<bool> isWeight = findWeightNodes(graph);
  std::map<int, Value> gathered;
  std::map<std::pair<int, std::string>, Value> scattered;
  Attributes marked = Attributes().setInteger("boundary", 1);
  return rewrite(graph, [&](Builder &b, const Node &node, llvm::ArrayRef<Value> inputs) -> Value {
    if (node.region.empty() || !isLayerWork(node, isWeight) || node.op->kind == OpKind::Result)
      return nullptr;
    llvm::SmallVector<Value, 4> operands(inputs);
    for (auto [operand, original] : llvm::zip(operands, node.inputs)) {
      Value producer = beforeConversions(original);
      if (!isLayerWork(*producer, isWeight) || producer->region.empty() || producer->region == node.region)
        continue;
      Layout layout = Layout::of(operand->type, operand->group);
      Layout first = Layout::replicated(DeviceGroup::single(operand->group.devices.front()));
      Value &whole = gathered[original->id], &shards = scattered[{original->id, node.region}];
      b.setRegion(producer->region);
      whole = whole ? whole : convert(b, operand, layout, first, marked);
      b.setRegion(node.region);
      shards = shards ? shards : convert(b, whole, first, layout, marked);
      operand = shards;
    }
    return copyNode(b, node, operands);
  });
}

} // namespace

llvm::Error formRegions(Module &module, const CompileOptions &options) {
  ALLOT_ASSIGN(PinTable pins, PinTable::create(options));
  for (Graph &graph : module.graphs) {
    labelRegions(graph, pins);
    ALLOT_TRY(addBoundaries(graph));
    packParameterBroadcasts(graph);
  }
  return llvm::Error::success();
}

} // namespace allot
