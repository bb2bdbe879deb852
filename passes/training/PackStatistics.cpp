// BatchNorm on a split batch all-reduces a few numbers for each channel, so its time is all latency. Layers
// on parallel branches do not depend on each other, and can share a launch in each direction.
#include "ir/graph/Layout.h"
#include "ir/graph/Ops.h"
#include "passes/Passes.h"

#include <map>

namespace allot {

/// Only the sums of `moment`, and their gradients, are F64.
static bool reducesStatistics(const Node &node) {
  return node.is(ops::convert) && node.type.element == ElementType::F64 &&
         collectiveFor(sourceLayout(node), targetLayout(node)) == plan::CollectiveKind::AllReduce;
}

llvm::Error packStatistics(Module &module, const CompileOptions &) {
  for (Graph &graph : module.graphs) {
    int64_t nextPack = 0;
    for (const auto &node : graph.nodes)
      nextPack = std::max(nextPack, node->attributes.integer("pack") + 1);
    // The most such all-reduces on any path to a node. Two at one depth are independent.
    std::vector<int> depths(graph.nodes.size());
    std::map<std::tuple<int, std::string, std::string>, int64_t> packs;
    for (const auto &node : graph.nodes) {
      for (Value input : node->inputs)
        depths[node->id] = std::max(depths[node->id], depths[input->id]);
      if (!reducesStatistics(*node))
        continue;
      auto [entry, isNew] = packs.try_emplace(
          {++depths[node->id], node->group.str(), node->attributes.text("from").str()}, nextPack);
      nextPack += isNew ? 1 : 0;
      node->attributes.setInteger("pack", entry->second);
    }
  }
  return llvm::Error::success();
}

} // namespace allot
