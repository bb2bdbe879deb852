#include "codegen/Layers.h"

#include "ir/graph/Layout.h"
#include "ir/graph/Ops.h"
#include "passes/Analysis.h"
#include "passes/Regions.h"

namespace allot {
namespace {

/// The last collective between `value` and the node that computed it.
std::string transferBefore(Value value) {
  for (; value->is(ops::convert); value = value->inputs[0])
    if (plan::CollectiveKind kind = collectiveFor(sourceLayout(*value), targetLayout(*value));
        kind != plan::CollectiveKind::Local)
      return nameOf(kind).str();
  return "";
}

class LayerFinder {
public:
  LayerFinder(const Graph &graph, const Segmentation &segmentation, int64_t batch)
      : graph(graph), segmentation(segmentation), batch(batch), layerOfNode(graph.nodes.size(), none) {}

  std::vector<Report::Layer> run() {
    std::vector<bool> isWeight = findWeightNodes(graph);
    for (const auto &node : graph.nodes) {
      if (!isLayerWork(*node, isWeight))
        continue;
      // Each input comes just before its first user, so that a label is drawn beside the loss.
      bool readsData = false;
      for (Value input : node->inputs) {
        Value source = beforeConversions(input);
        if (source->is(ops::input) && !isControlInput(source->symbol()))
          addInput(*source);
        readsData |= layerOfNode[source->id] != none;
      }
      if (readsData || segmentation.nodes[node->id].parameterBytes > 0)
        addWork(*node);
    }
    return std::move(layers);
  }

private:
  static constexpr int none = -1;

  void addInput(const Node &input) {
    auto [entry, isNew] = layerOfInput.try_emplace(input.symbol(), static_cast<int>(layers.size()));
    layerOfNode[input.id] = entry->second;
    if (isNew)
      layers.push_back({.name = input.symbol().str(),
                        .isModule = false,
                        .op = "input",
                        .result = input.type.whole().str()});
  }

  void addWork(const Node &node) {
    bool isModule = !node.origin->module.empty();
    const std::string &name = isModule ? node.origin->module : node.origin->place;
    if (layers.empty() || layers.back().placement.empty() || layers.back().name != name) {
      layers.push_back({.name = name, .isModule = isModule});
      mostWork = -1;
    }
    Report::Layer &layer = layers.back();
    int index = layerOfNode[node.id] = static_cast<int>(layers.size()) - 1;

    const Segmentation::PlacedNode &placed = segmentation.nodes[node.id];
    Cost cost = node.op->cost(node);
    if (double work = static_cast<double>(cost.points.at(batch)) * cost.flopsPerPoint; work > mostWork) {
      mostWork = work;
      layer.op = node.op->name;
      layer.placement = nameOf(placed.kind);
      layer.devices.assign(node.group.devices.begin(), node.group.devices.end());
    }
    layer.result = node.type.whole().str();
    layer.parameterBytes += placed.parameterBytes;
    for (Value input : node.inputs)
      if (int source = layerOfNode[beforeConversions(input)->id]; source != none && source != index)
        addOperand(layer, {source, transferBefore(input)});
  }

  static void addOperand(Report::Layer &layer, Report::Layer::Operand operand) {
    auto known = llvm::find_if(
        layer.operands, [&](const Report::Layer::Operand &other) { return other.layer == operand.layer; });
    if (known == layer.operands.end())
      layer.operands.push_back(std::move(operand));
    else if (known->transfer.empty())
      *known = std::move(operand);
  }

  const Graph &graph;
  const Segmentation &segmentation;
  int64_t batch;
  std::vector<Report::Layer> layers;
  std::vector<int> layerOfNode;
  llvm::StringMap<int> layerOfInput;
  /// Of any node of the last layer.
  double mostWork = -1;
};

} // namespace

std::vector<Report::Layer> findLayers(const Graph &graph, const Segmentation &segmentation, int64_t batch) {
  return LayerFinder(graph, segmentation, batch).run();
}

} // namespace allot
