#include "passes/memory/Blocks.h"

#include "ir/graph/Ops.h"
#include "ir/support/ProgramName.h"

#include <llvm/ADT/StringExtras.h>

#include <cmath>
#include <map>
#include <set>

namespace allot {
namespace {

using Nodes = llvm::ArrayRef<std::unique_ptr<Node>>;

/// The modules on `path` whose own name is a number, from the outermost.
llvm::SmallVector<llvm::StringRef, 2> numberedModules(llvm::StringRef path) {
  llvm::SmallVector<llvm::StringRef, 2> modules;
  for (llvm::StringRef part : llvm::split(path, '.'))
    if (!part.empty() && llvm::all_of(part, llvm::isDigit))
      modules.push_back(path.take_front(part.end() - path.begin()));
  return modules;
}

/// Placement adds conversions and views, and names them after either neighbour.
bool isWork(const Node &node, const std::vector<bool> &isActivation) {
  return isActivation[node.id] && !node.inputs.empty() && !node.is(ops::convert) &&
         node.op->kind != OpKind::View;
}

/// Says which numbered module is the block of a node.
class BlockModules {
public:
  BlockModules(Nodes nodes, const std::vector<bool> &isActivation) {
    std::map<llvm::StringRef, std::vector<const OpDef *>> products;
    for (const auto &node : nodes)
      if (isActivation[node->id] && (node->op->kind == OpKind::Library || node->op->kind == OpKind::Call))
        for (llvm::StringRef module : numberedModules(node->origin->module))
          products[module].push_back(node->op);
    // A module with one product is a layer and no block, however many of them there are.
    std::set<std::pair<llvm::StringRef, std::vector<const OpDef *>>> seen;
    for (const auto &[module, calls] : products)
      if (calls.size() > 1 && !seen.emplace(listOf(module), calls).second)
        repeatingLists.insert(listOf(module));
    for (llvm::StringRef list : repeatingLists)
      for (llvm::StringRef module : numberedModules(list))
        holdsRepeats.insert(module);
  }

  /// Empty for a node outside all blocks.
  llvm::StringRef of(const Node &node) const {
    for (llvm::StringRef module : numberedModules(node.origin->module))
      if (repeatingLists.contains(listOf(module)) || !holdsRepeats.contains(module))
        return module;
    return "";
  }

private:
  static llvm::StringRef listOf(llvm::StringRef module) { return module.rtrim("0123456789"); }

  std::set<llvm::StringRef> repeatingLists, holdsRepeats;
};

std::vector<Block> blocksByModule(Nodes nodes, const std::vector<bool> &isActivation) {
  BlockModules modules(nodes, isActivation);
  std::vector<Block> blocks;
  for (const auto &node : nodes) {
    llvm::StringRef name = isWork(*node, isActivation) ? modules.of(*node) : "";
    if (name.empty())
      continue;
    if (blocks.empty() || blocks.back().name != name) {
      // Its first weights and views come before its first work.
      int begin = node->id, limit = blocks.empty() ? 0 : blocks.back().end;
      while (begin > limit && modules.of(*nodes[begin - 1]) == name)
        --begin;
      blocks.push_back({name.str(), begin});
    }
    blocks.back().end = node->id + 1;
  }
  return blocks;
}

/// With n products, blocks of √n of them keep the least (Chen et al., arXiv 1604.06174). Each ends before a
/// product, at a place where at most one activation that is no input is alive.
std::vector<Block> blocksByNarrowPlaces(Nodes nodes, const std::vector<bool> &isActivation) {
  auto isProduct = [&](const auto &node) {
    return isActivation[node->id] && node->op->kind == OpKind::Library;
  };
  std::vector<int> lastUse(nodes.size(), -1);
  for (const auto &node : nodes)
    for (Value input : node->inputs)
      if (isActivation[input->id] && !input->inputs.empty())
        lastUse[input->id] = node->id;
  auto wanted = std::lround(std::sqrt(static_cast<double>(llvm::count_if(nodes, isProduct))));
  std::vector<Block> blocks;
  std::multiset<int> alive;
  int productCount = 0;
  for (const auto &node : nodes) {
    if (node->origin->module == lossModule && isWork(*node, isActivation))
      break;
    if (isProduct(node) && (blocks.empty() || (productCount >= wanted && alive.size() <= 1))) {
      Value weight = node->inputs[1];
      while (!weight->inputs.empty())
        weight = weight->inputs[0];
      blocks.push_back({weight->is(ops::read) ? weight->symbol().str() : node->origin->place, node->id});
      productCount = 0;
    }
    productCount += isProduct(node);
    alive.erase(node->id);
    if (lastUse[node->id] >= 0)
      alive.insert(lastUse[node->id]);
    if (!blocks.empty())
      blocks.back().end = node->id + 1;
  }
  return blocks;
}

} // namespace

std::vector<Block> findBlocks(const Graph &graph, std::optional<int> nodeCount) {
  Nodes nodes = llvm::ArrayRef(graph.nodes).take_front(nodeCount.value_or(graph.nodes.size()));
  std::vector<bool> isActivation = findActivations(graph);
  std::vector<Block> blocks = blocksByModule(nodes, isActivation);
  return blocks.size() > 1 ? blocks : blocksByNarrowPlaces(nodes, isActivation);
}

std::vector<bool> findActivations(const Graph &graph) {
  auto hasRows = [](const Node &node) { return node.type.elementCount().batchPower > 0; };
  std::vector<bool> isActivation(graph.nodes.size());
  for (const auto &node : graph.nodes) {
    if (node->is(ops::input))
      isActivation[node->id] = !isControlInput(node->symbol());
    else if (!node->is(ops::reduce) || hasRows(*node) || !hasRows(*node->inputs[0]))
      isActivation[node->id] =
          llvm::any_of(node->inputs, [&](Value input) { return isActivation[input->id]; });
  }
  return isActivation;
}

int countForwardNodes(const Graph &graph) {
  int last = -1;
  for (const GraphOutput &output : graph.outputs)
    if (!isGradientName(output.name))
      last = std::max(last, output.value->id);
  for (const auto &node : graph.nodes)
    if (node->op->hasEffect)
      last = std::max(last, node->id);
  return last + 1;
}

} // namespace allot
