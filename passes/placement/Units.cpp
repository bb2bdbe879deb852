#include "passes/placement/Units.h"

#include "ir/graph/Ops.h"
#include "ir/graph/Rewrite.h"
#include "passes/memory/Blocks.h"

#include <llvm/ADT/DenseMap.h>
#include <llvm/ADT/StringSet.h>

#include <numeric>
#include <ranges>

namespace allot {
namespace {

class UnitFinder {
public:
  UnitFinder(const Graph &graph, const Module &module)
      : graph(graph), module(module), isWork(graph.nodes.size()), anchors(graph.nodes.size(), INT_MAX),
        blockAt(graph.nodes.size()) {
    findWork();
    findAnchors();
    for (const Block &block : findBlocks(graph))
      std::fill(blockAt.begin() + block.begin, blockAt.begin() + block.end, block.name);
  }

  UnitChain run(bool keepsBlocksWhole) const {
    std::vector<int> starts = findStarts(keepsBlocksWhole);
    UnitChain chain{std::vector<Unit>(starts.size())};
    llvm::StringSet<> seen;
    for (const auto &node : graph.nodes) {
      int index = static_cast<int>(llvm::upper_bound(starts, anchors[node->id]) - starts.begin()) - 1;
      chain.unitOfNode.push_back(index);
      Unit &unit = chain.units[index];
      if (isWork[node->id])
        unit.work.push_back(node.get());
      if (readsParameter(*node) && seen.insert(node->symbol()).second) {
        unit.parameters.push_back(node->symbol().str());
        unit.block = blockAt[anchors[node->id]];
      }
    }
    return chain;
  }

private:
  bool readsParameter(const Node &node) const {
    return node.is(ops::read) && module.findVariable(node.symbol())->role == VariableRole::Parameter;
  }

  void findWork() {
    std::vector<bool> seesData(graph.nodes.size()), seesParameters(graph.nodes.size());
    for (const auto &node : graph.nodes) {
      auto anyInput = [&](const std::vector<bool> &flags) {
        return llvm::any_of(node->inputs, [&](Value input) { return flags[input->id]; });
      };
      seesData[node->id] = (node->is(ops::input) && !isControlInput(node->symbol())) || anyInput(seesData);
      seesParameters[node->id] = readsParameter(*node) || anyInput(seesParameters);
      isWork[node->id] = seesData[node->id] && seesParameters[node->id];
    }
  }

  void findAnchors() {
    for (const auto &node : llvm::reverse(graph.nodes)) {
      if (isWork[node->id] || anchors[node->id] == INT_MAX)
        anchors[node->id] = node->id;
      for (Value input : node->inputs)
        anchors[input->id] = std::min(anchors[input->id], anchors[node->id]);
    }
    for (const auto &node : graph.nodes)
      if (node->op->kind == OpKind::Result)
        anchors[node->id] = anchors[node->inputs[0]->id];
  }

  /// For each position, the bytes for one row that earlier work hands to the work from there on.
  std::vector<int64_t> findBytesInFlight() const {
    std::vector<int> lastUse(graph.nodes.size());
    for (const auto &node : graph.nodes)
      for (Value input : node->inputs)
        lastUse[input->id] = node->id;
    std::vector<int64_t> bytes(graph.nodes.size() + 1);
    for (const auto &node : graph.nodes)
      if (isWork[node->id] && lastUse[node->id] > node->id) {
        bytes[node->id + 1] += node->type.sizeBytes(1);
        bytes[lastUse[node->id] + 1] -= node->type.sizeBytes(1);
      }
    std::partial_sum(bytes.begin(), bytes.end(), bytes.begin());
    return bytes;
  }

  std::vector<int> findStarts(bool keepsBlocksWhole) const {
    std::vector<int> uses, starts = {0};
    for (const auto &node : graph.nodes)
      if (readsParameter(*node) && isWork[anchors[node->id]])
        uses.push_back(anchors[node->id]);
    llvm::sort(uses);
    std::vector<int64_t> inFlight = findBytesInFlight();
    for (auto [before, use] : llvm::zip(uses, llvm::drop_begin(uses))) {
      const std::string &path = graph.nodes[use]->origin->module;
      bool isOneLayer = before == use || (!path.empty() && path == graph.nodes[before]->origin->module);
      if (isOneLayer || (keepsBlocksWhole && !blockAt[use].empty() && blockAt[use] == blockAt[before]))
        continue;
      auto rank = [&](int position) {
        bool isWithinBlock = !blockAt[position].empty() && blockAt[position] == blockAt[position - 1];
        return std::tuple(isWithinBlock, blockAt[position] == blockAt[position - 1], inFlight[position],
                          -position);
      };
      starts.push_back(std::ranges::min(std::views::iota(before + 1, use + 1), {}, rank));
    }
    return starts;
  }

  const Graph &graph;
  const Module &module;
  std::vector<bool> isWork;
  /// For each node, the position of the work that it goes with.
  std::vector<int> anchors;
  std::vector<std::string> blockAt;
};

bool doEqualWork(const Unit &a, const Unit &b) {
  auto haveEqualTypes = [](Value x, Value y) { return x->type == y->type; };
  return !a.work.empty() && a.parameters.size() == b.parameters.size() &&
         llvm::equal(a.work, b.work, [&](Value x, Value y) {
           return x->op == y->op && x->type == y->type && llvm::equal(x->inputs, y->inputs, haveEqualTypes);
         });
}

/// A frozen block has less backward work than its neighbours.
bool areTrainedAlike(const Unit &a, const Unit &b, const Module &module) {
  return llvm::equal(a.parameters, b.parameters, [&](const std::string &x, const std::string &y) {
    return module.findVariable(x)->frozen == module.findVariable(y)->frozen;
  });
}

} // namespace

UnitChain findUnits(const Graph &graph, const Module &module, size_t leastCount) {
  UnitFinder finder(graph, module);
  UnitChain chain = finder.run(/*keepsBlocksWhole=*/true);
  return chain.units.size() >= leastCount ? chain : finder.run(/*keepsBlocksWhole=*/false);
}

llvm::Expected<ShortenedModel> shorten(const Module &module, const Graph &graph, const UnitChain &chain) {
  llvm::ArrayRef<Unit> units = chain.units;
  auto repeats = [&](size_t index) {
    return index > 0 && index < units.size() && doEqualWork(units[index - 1], units[index]) &&
           areTrainedAlike(units[index - 1], units[index], module);
  };
  ShortenedModel shortened;
  for (const Variable &variable : module.variables())
    shortened.module.addVariable(variable);
  llvm::DenseMap<Value, Value> counterparts;
  std::vector<bool> isLeftOut(units.size());
  for (size_t index = 0, kept = 0; index < units.size(); ++index) {
    isLeftOut[index] = repeats(index) && repeats(index - 1) && repeats(index + 1);
    if (isLeftOut[index])
      for (auto [node, counterpart] : llvm::zip_equal(units[index].work, units[kept].work))
        counterparts[node] = counterpart;
    else
      kept = index;
    shortened.standIns.push_back(index == 0 ? 0 : shortened.standIns.back() + !isLeftOut[index]);
  }

  Graph result{.name = graph.name, .outputs = graph.outputs};
  Builder b(result);
  std::vector<Value> copies(graph.nodes.size());
  // A weight or a mask is copied when something needs it, so that those of the units left out are too.
  auto copyOf = [&](Value node, auto &self) -> Value {
    if (Value counterpart = counterparts.lookup(node))
      return copies[counterpart->id];
    if (copies[node->id])
      return copies[node->id];
    llvm::SmallVector<Value, 4> inputs;
    for (Value input : node->inputs)
      inputs.push_back(self(input, self));
    b.deriveFrom(*node);
    shortened.unitOfNode.push_back(shortened.standIns[chain.unitOfNode[node->id]]);
    return copies[node->id] = copyNode(b, *node, inputs);
  };
  for (const auto &node : graph.nodes)
    if (!isLeftOut[chain.unitOfNode[node->id]])
      copyOf(node.get(), copyOf);
  for (GraphOutput &output : result.outputs)
    output.value = copyOf(output.value, copyOf);
  ALLOT_TRY(b.takeError());
  shortened.module.graphs.push_back(std::move(result));
  return shortened;
}

} // namespace allot
