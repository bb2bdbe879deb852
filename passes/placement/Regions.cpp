#include "passes/placement/Regions.h"

#include "ir/graph/Layout.h"
#include "ir/graph/Op.h"
#include "passes/placement/Choices.h"
#include "passes/training/Analysis.h"

#include <map>

namespace allot {

ParallelStyle styleOf(const Node &node, int64_t fixedRows) {
  llvm::SmallVector<Value, 4> tensors = {&node};
  llvm::append_range(tensors, node.inputs);
  ParallelStyle style = ParallelStyle::None;
  for (Value tensor : tensors)
    for (const Dim &dim : tensor->type.shape)
      if (dim.cut)
        style =
            std::max(style, dim.cut->parts.isStatic() && dim.cut->parts != fixedRows ? ParallelStyle::Model
                                                                                     : ParallelStyle::Batch);
  return style;
}

llvm::StringMap<ParallelStyle> regionStyles(const Graph &graph) {
  llvm::StringMap<ParallelStyle> styles;
  std::vector<bool> isWeight = findWeightNodes(graph);
  int64_t fixedRows = fixedRowsOf(graph);
  for (const auto &node : graph.nodes) {
    ParallelStyle &style = styles.try_emplace(node->region, ParallelStyle::Batch).first->second;
    if (isLayerWork(*node, isWeight) && styleOf(*node, fixedRows) == ParallelStyle::Model)
      style = ParallelStyle::Model;
  }
  return styles;
}

bool isLayerWork(const Node &node, const std::vector<bool> &isWeight) {
  return !isWeight[node.id] && node.op->kind != OpKind::Source && node.op->kind != OpKind::Conversion &&
         node.op->kind != OpKind::Access;
}

std::vector<Value> findFirstWork(const Graph &graph) {
  std::vector<bool> isWeight = findWeightNodes(graph);
  std::vector<Value> firstWork(graph.nodes.size());
  for (const auto &node : llvm::reverse(graph.nodes)) {
    if (isLayerWork(*node, isWeight))
      firstWork[node->id] = node.get();
    Value work = firstWork[node->id];
    for (Value input : node->inputs)
      if (work && (!firstWork[input->id] || work->id < firstWork[input->id]->id))
        firstWork[input->id] = work;
  }
  return firstWork;
}

std::vector<int> numberGroups(const Graph &graph) {
  LayoutTable table;
  std::vector<int> numbers;
  for (const auto &node : graph.nodes)
    numbers.push_back(table.idOf(node->group));
  return numbers;
}

void packParameterBroadcasts(Graph &graph) {
  std::map<std::tuple<std::string, std::string, std::string>, int64_t> packs;
  for (const auto &node : graph.nodes) {
    if (!node->attributes.has("parameters") ||
        collectiveFor(sourceLayout(*node), targetLayout(*node)) != plan::CollectiveKind::Broadcast)
      continue;
    auto key = std::tuple(node->region, node->inputs[0]->group.str(), node->group.str());
    node->attributes.setInteger("pack", packs.try_emplace(key, std::ssize(packs)).first->second);
  }
}

} // namespace allot
