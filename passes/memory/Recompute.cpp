// Makes the backward pass compute a block's activations again, so that only the block's inputs wait for it.
// The copies read those inputs through barriers, which keep them from merging with the originals.
#include "ir/graph/Ops.h"
#include "ir/graph/Rewrite.h"
#include "ir/support/ProgramName.h"
#include "passes/Passes.h"
#include "passes/memory/Blocks.h"

#include <llvm/ADT/DenseMap.h>

namespace allot {
namespace {

constexpr int noRegion = -1;

/// PyTorch's `checkpoint` shows as a last part of the module path, such as "(checkpoint 3)".
llvm::StringRef checkpointOf(const Node &node) {
  llvm::StringRef path = node.origin->module;
  return path.substr(path.find("(checkpoint "));
}

/// Which forward nodes are computed again, each with the others of its region.
class Regions {
public:
  Regions(const Graph &graph, const CompileOptions &options)
      : forwardCount(countForwardNodes(graph)), isActivation(findActivations(graph)),
        regionOf(graph.nodes.size(), noRegion), isRepeated(graph.nodes.size()) {
    for (const Block &block : findBlocks(graph, forwardCount)) {
      auto own = options.blockRecomputation.find(block.name);
      Recomputation mode = own != options.blockRecomputation.end()
                               ? own->second
                               : options.recomputation.value_or(Recomputation::None);
      if (mode != Recomputation::None) {
        std::fill(regionOf.begin() + block.begin, regionOf.begin() + block.end, modes.size());
        modes.push_back(mode);
      }
    }
    llvm::StringMap<int> checkpoints;
    for (const auto &node : llvm::ArrayRef(graph.nodes).take_front(forwardCount)) {
      int &region = regionOf[node->id];
      if (llvm::StringRef name = checkpointOf(*node);
          !name.empty() && (region == noRegion || modes[region] != Recomputation::Full)) {
        auto [entry, isNew] = checkpoints.try_emplace(name, modes.size());
        if (isNew)
          modes.push_back(Recomputation::Full);
        region = entry->second;
      }
    }
    if (!modes.empty())
      chooseNodes(graph);
  }

  int forwardCount;
  std::vector<bool> isActivation;
  /// By node. A backward node has the region of the forward node that it differentiates.
  std::vector<int> regionOf;
  std::vector<bool> isRepeated;
  /// By region.
  std::vector<Recomputation> modes;

private:
  void chooseNodes(const Graph &graph) {
    llvm::DenseMap<const Origin *, int> regionOfOrigin;
    std::vector<bool> leavesRegion(forwardCount), isProduct(forwardCount);
    for (const auto &node : llvm::ArrayRef(graph.nodes).take_front(forwardCount))
      for (Value input : node->inputs)
        if (regionOf[input->id] != regionOf[node->id])
          leavesRegion[input->id] = true;
    for (const auto &node : graph.nodes) {
      int id = node->id;
      if (id >= forwardCount) {
        regionOf[id] = regionOfOrigin.lookup_or(node->origin.get(), noRegion);
      } else if (regionOf[id] != noRegion && isActivation[id] && !node->inputs.empty()) {
        if (!node->is(ops::convert))
          regionOfOrigin[node->origin.get()] = regionOf[id];
        isProduct[id] = endsProduct(*node, isProduct);
        bool isKept = leavesRegion[id] || node->op->hasEffect || node->group != node->inputs[0]->group ||
                      (isProduct[id] && modes[regionOf[id]] == Recomputation::Selective);
        isRepeated[id] = node->op->kind == OpKind::Result ? isRepeated[node->inputs[0]->id] : !isKept;
      }
    }
  }

  /// Whether it is a library call, or what is done to one's result before it is stored: the sum over devices
  /// that shared it, its bias and its ReLU.
  bool endsProduct(const Node &node, const std::vector<bool> &isProduct) const {
    if (node.op->kind == OpKind::Library || node.op->kind == OpKind::Call)
      return true;
    auto activations =
        llvm::make_filter_range(node.inputs, [&](Value input) { return isActivation[input->id]; });
    if (!llvm::hasSingleElement(activations) || !isProduct[(*activations.begin())->id])
      return false;
    return node.op->kind == OpKind::View || node.is(ops::relu) ||
           (node.is(ops::convert) && node.attributes.has("from")) ||
           (node.is(ops::elementwise(ScalarOp::Add)) && node.inputs[1]->is(ops::broadcast));
  }
};

class Recomputer {
public:
  Recomputer(const Graph &graph, const Regions &regions)
      : regions(regions), copies(graph.nodes.size()), incoming(regions.modes.size()),
        repeats(regions.modes.size()) {
    for (const auto &node : llvm::drop_begin(graph.nodes, regions.forwardCount))
      if (int region = regions.regionOf[node->id]; region != noRegion)
        for (Value input : node->inputs)
          if (input->id >= regions.forwardCount && regions.regionOf[input->id] != region &&
              regions.isActivation[input->id])
            incoming[region].push_back(input);
  }

  Value rewriteNode(Builder &b, const Node &node, llvm::ArrayRef<Value> inputs) {
    llvm::SmallVector<Value, 4> operands(inputs);
    if (node.id >= regions.forwardCount)
      for (auto [operand, old] : llvm::zip(operands, node.inputs))
        if (regions.isRepeated[old->id])
          operand = repeat(b, old);
    b.deriveFrom(node);
    return copies[node.id] = copyNode(b, node, operands);
  }

private:
  /// What the backward pass reads for `wanted`. The graph may be deep, so this keeps its own stack.
  Value repeat(Builder &b, Value wanted) {
    int region = regions.regionOf[wanted->id];
    llvm::DenseMap<Value, Value> &known = repeats[region];
    for (llvm::SmallVector<Value> stack = {wanted}; !stack.empty();) {
      Value node = stack.back();
      if (known.contains(node)) {
        stack.pop_back();
      } else if (!regions.isRepeated[node->id] || regions.regionOf[node->id] != region) {
        known[node] = regions.isActivation[node->id] ? afterGradient(b, node, region) : copies[node->id];
      } else if (const Value *missing =
                     llvm::find_if(node->inputs, [&](Value input) { return !known.contains(input); });
                 missing != node->inputs.end()) {
        stack.push_back(*missing);
      } else {
        llvm::SmallVector<Value, 4> operands;
        for (Value input : node->inputs)
          operands.push_back(known[input]);
        b.deriveFrom(*node);
        Value copy = copyNode(b, *node, operands);
        known[node] = copy;
      }
    }
    return known[wanted];
  }

  /// A kept value, as it may be read once the region's backward pass has begun. With no gradient to wait for
  /// on its devices, it is the value itself, and what follows from it merges with the forward pass again.
  Value afterGradient(Builder &b, Value kept, int region) {
    // A view is made again from the tensor that it shows, which need not then be stored twice.
    if (kept->op->kind == OpKind::View) {
      Value shown = afterGradient(b, kept->inputs[0], region);
      b.deriveFrom(*kept);
      return copyNode(b, *kept, shown);
    }
    Value anchor = nullptr;
    for (Value gradient : incoming[region])
      if (copies[gradient->id] && gradient->group == kept->group && (!anchor || gradient->id > anchor->id))
        anchor = gradient;
    b.deriveFrom(*kept);
    return anchor ? b.barrier(copies[kept->id], copies[anchor->id]) : copies[kept->id];
  }

  const Regions &regions;
  /// By node of the old graph, its place in the new one.
  std::vector<Value> copies;
  /// By region, the gradients that its backward pass takes from later work.
  std::vector<std::vector<Value>> incoming;
  std::vector<llvm::DenseMap<Value, Value>> repeats;
};

} // namespace

llvm::Error recompute(Module &module, const CompileOptions &options) {
  for (Graph &graph : module.graphs) {
    bool isAsked = options.recomputation.value_or(Recomputation::None) != Recomputation::None ||
                   !options.blockRecomputation.empty() ||
                   llvm::any_of(graph.nodes, [](const auto &node) { return !checkpointOf(*node).empty(); });
    if (!isAsked || !isDifferentiated(graph.name))
      continue;
    Regions regions(graph, options);
    Recomputer recomputer(graph, regions);
    ALLOT_TRY(rewrite(graph, [&](Builder &b, const Node &node, llvm::ArrayRef<Value> inputs) {
      return recomputer.rewriteNode(b, node, inputs);
    }));
  }
  return llvm::Error::success();
}

} // namespace allot
