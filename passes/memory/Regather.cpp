// Under full sharding, gathers each weight for one block's forward pass and again for its backward pass, so
// that it is freed in between. Each gather starts a block ahead, and so overlaps that block's work.
#include "ir/graph/Ops.h"
#include "ir/graph/Rewrite.h"
#include "ir/support/ProgramName.h"
#include "passes/Passes.h"
#include "passes/memory/Blocks.h"
#include "passes/training/Analysis.h"

#include <llvm/ADT/DenseMap.h>
#include <llvm/ADT/SetVector.h>

#include <map>

namespace allot {
namespace {

/// A bit for each axis of its group along which a tensor is split.
unsigned splitAxesOf(const TensorType &type) {
  return (type.splitAxis(GridAxis::Across) >= 0 ? 1 : 0) | (type.splitAxis(GridAxis::Within) >= 0 ? 2 : 0);
}

bool isGather(const Node &node) {
  return node.is(ops::convert) && node.attributes.has("parameters") && node.group == node.inputs[0]->group &&
         (splitAxesOf(node.inputType(0)) & ~splitAxesOf(node.type)) != 0;
}

/// One pass through one block, or through the nodes between two.
struct Phase {
  /// The first node that uses a gathered weight.
  Value firstUser = nullptr;
  llvm::SetVector<Value> gathers;
  /// This phase's own copies of the gathers, and of what is computed from them alone.
  llvm::DenseMap<Value, Value> copies;
};

class Regatherer {
public:
  explicit Regatherer(const Graph &graph)
      : graph(graph), isWeight(findWeightNodes(graph)), isActivation(findActivations(graph)),
        isGathered(graph.nodes.size()), copies(graph.nodes.size()),
        result{.name = graph.name, .outputs = graph.outputs} {
    for (const auto &node : graph.nodes) {
      isGathered[node->id] =
          isWeight[node->id] && !node->op->hasEffect &&
          (isGather(*node) || llvm::any_of(node->inputs, [&](Value input) { return isGathered[input->id]; }));
      nextPack = std::max(nextPack, node->is(ops::convert) ? node->attributes.integer("pack") + 1 : 0);
    }
    findPhases();
  }

  llvm::Expected<Graph> run() {
    size_t started = 0, gathered = 0;
    for (const auto &node : graph.nodes) {
      if (started < phases.size() && phases[started].firstUser == node.get()) {
        ++started;
        // Other devices belong to another stage, whose weights must not wait there meanwhile.
        bool looksAhead = started < phases.size() && phases[started].firstUser->group == node->group;
        for (; gathered < started + looksAhead; ++gathered)
          gather(gathered);
      }
      if (isGathered[node->id])
        continue;
      Value copy = copyOf(node.get(), phases[std::max<size_t>(started, 1) - 1]);
      if (isActivation[node->id] && isStored(*node))
        anchors[node->group.str()] = copy;
    }
    for (GraphOutput &output : result.outputs)
      output.value = copyOf(output.value, phases.back());
    ALLOT_TRY(b.takeError());
    return std::move(result);
  }

  std::vector<Phase> phases;

private:
  /// Waiting for such a value makes nothing else take memory.
  static bool isStored(const Node &node) {
    return llvm::is_contained({OpKind::Call, OpKind::Conversion, OpKind::Reduction, OpKind::Library},
                              node.op->kind);
  }

  void findPhases() {
    int forwardCount =
        isDifferentiated(graph.name) ? countForwardNodes(graph) : static_cast<int>(graph.nodes.size());
    std::vector<int> edges;
    for (const Block &block : findBlocks(graph, forwardCount))
      edges.insert(edges.end(), {block.begin, block.end});
    llvm::DenseMap<const Origin *, ptrdiff_t> stretchOfOrigin;
    ptrdiff_t current = -1;
    for (const auto &node : graph.nodes) {
      if (isGathered[node->id])
        continue;
      ptrdiff_t stretch = node->id < forwardCount ? llvm::upper_bound(edges, node->id) - edges.begin()
                                                  : stretchOfOrigin.lookup_or(node->origin.get(), current);
      if (node->id < forwardCount)
        stretchOfOrigin[node->origin.get()] = stretch;
      for (Value input : node->inputs)
        if (isGathered[input->id]) {
          if (phases.empty() || stretch != current || node->group != phases.back().firstUser->group)
            phases.emplace_back().firstUser = node.get();
          current = stretch;
          addGathers(input, phases.back());
        }
    }
  }

  void addGathers(Value value, Phase &phase) {
    if (llvm::none_of(value->inputs, [&](Value input) { return isGathered[input->id]; }))
      phase.gathers.insert(value);
    for (Value input : value->inputs)
      if (isGathered[input->id])
        addGathers(input, phase);
  }

  void gather(size_t index) {
    // The conversions of a pack have one group and one type, and bf16 leaves vectors as they are.
    std::map<std::tuple<std::string, unsigned, bool>, int64_t> packs;
    for (Value node : phases[index].gathers) {
      Value shard = copyOf(node->inputs[0], phases[index]), anchor = anchors.lookup(node->group.str());
      Value &latest = copies[node->id];
      bool isStillThere = index > 0 && phases[index - 1].gathers.contains(node);
      if (!latest || (anchor && !isStillThere)) {
        b.deriveFrom(*node);
        unsigned axes = splitAxesOf(shard->type) ^ splitAxesOf(node->type);
        auto [pack, isNew] = packs.try_emplace({node->group.str(), axes, node->type.rank() > 1}, nextPack);
        nextPack += isNew;
        latest = b.create(ops::convert, latest ? b.barrier(shard, anchor) : shard,
                          Attributes(node->attributes).setInteger("pack", pack->second), node->type);
      }
      phases[index].copies[node] = latest;
    }
  }

  /// Only work on weights alone is copied ahead of its turn, so this recurses no deeper than that goes.
  Value copyOf(Value node, Phase &phase) {
    if (Value known = isGathered[node->id] ? phase.copies.lookup(node) : copies[node->id])
      return known;
    llvm::SmallVector<Value, 4> operands;
    for (Value input : node->inputs)
      operands.push_back(copyOf(input, phase));
    b.deriveFrom(*node);
    return (isGathered[node->id] ? phase.copies[node] : copies[node->id]) = copyNode(b, *node, operands);
  }

  const Graph &graph;
  std::vector<bool> isWeight, isActivation;
  /// A gather, or what is computed from gathers and other weights alone.
  std::vector<bool> isGathered;
  /// By node of the old graph, its place in the new one; for a gather, the latest.
  std::vector<Value> copies;
  /// By group, the latest value that a gather can wait for.
  llvm::StringMap<Value> anchors;
  int64_t nextPack = 0;
  Graph result;
  Builder b{result};
};

} // namespace

llvm::Error regather(Module &module, const CompileOptions &) {
  for (Graph &graph : module.graphs) {
    removeDeadNodes(graph);
    Regatherer regatherer(graph);
    if (regatherer.phases.empty())
      continue;
    ALLOT_ASSIGN(Graph rebuilt, regatherer.run());
    graph = std::move(rebuilt);
  }
  return llvm::Error::success();
}

} // namespace allot
