#include "codegen/lower/MicroBatchLoops.h"

#include "ir/graph/Ops.h"
#include "ir/graph/Rewrite.h"
#include "ir/graph/RowInteraction.h"

#include <llvm/ADT/SmallBitVector.h>

namespace allot {
namespace {

bool mustRepeat(const Node &node) {
  return hasRows(node.type) || node.is(ops::accumulate) ||
         (node.is(ops::input) && node.symbol() == firstRowInput);
}

/// Each vector is indexed by `Node::id`.
struct LoopAnalysis {
  explicit LoopAnalysis(const Graph &graph)
      : level(graph.nodes.size()), repeats(graph.nodes.size()), feedsLoop(graph.nodes.size()) {
    std::vector<bool> followsRows(graph.nodes.size());
    for (const auto &node : graph.nodes) {
      followsRows[node->id] = mustRepeat(*node);
      for (Value input : node->inputs) {
        bool isTotal = input->is(ops::accumulate);
        level[node->id] = std::max(level[node->id], level[input->id] + (isTotal ? 1 : 0));
        followsRows[node->id] = followsRows[node->id] || (followsRows[input->id] && !isTotal);
      }
    }
    for (const auto &node : llvm::reverse(graph.nodes)) {
      repeats[node->id] = mustRepeat(*node) || (followsRows[node->id] && feedsLoop[node->id]);
      if (repeats[node->id])
        lastLoop = std::max(lastLoop, level[node->id]);
      if (repeats[node->id] || feedsLoop[node->id])
        for (Value input : node->inputs)
          feedsLoop[input->id] = true;
    }
  }

  bool isEarlyTotal(const Node &node) const { return node.is(ops::accumulate) && feedsLoop[node.id]; }
  /// Whether its users read one micro-batch's value of it.
  bool isPerMicroBatch(Value value) const { return repeats[value->id] && !value->is(ops::accumulate); }

  /// The most totals that must be finished, one after another, before the node can run.
  std::vector<int> level;
  std::vector<bool> repeats, feedsLoop;
  int lastLoop = 0;
};

/// For each node that repeats, the loops that need it.
std::vector<llvm::SmallBitVector> findDemands(const Graph &graph, const LoopAnalysis &analysis) {
  std::vector<bool> seesVariable(graph.nodes.size());
  for (const auto &node : graph.nodes)
    seesVariable[node->id] = node->is(ops::read) ||
                             llvm::any_of(node->inputs, [&](Value input) { return seesVariable[input->id]; });

  int last = analysis.lastLoop;
  std::vector<llvm::SmallBitVector> demands(graph.nodes.size(), llvm::SmallBitVector(last + 1));
  for (const GraphOutput &output : graph.outputs)
    if (analysis.isPerMicroBatch(output.value))
      demands[output.value->id].set(last);
  for (const auto &node : llvm::reverse(graph.nodes)) {
    llvm::SmallBitVector &loops = demands[node->id];
    if (analysis.isEarlyTotal(*node))
      loops.set(analysis.level[node->id]);
    // The last loop takes a total of the model's results again, to mark where its forward pass ends.
    if (loops.none() || (analysis.isEarlyTotal(*node) && seesVariable[node->id]))
      loops.set(last);
    for (Value input : node->inputs)
      if (analysis.isPerMicroBatch(input))
        demands[input->id] |= loops;
  }
  return demands;
}

/// An input's buffer goes to the next micro-batch when the steps are done with it, so an output cannot share
/// it.
Value apartFromInputs(Builder &b, Value output) {
  Value base = output;
  while (base->op->kind == OpKind::View || base->is(ops::barrier))
    base = base->inputs[0];
  if (!base->is(ops::input) || !hasRows(output->type))
    return output;
  b.deriveFrom(*output);
  return b.create(ops::copy, output, Attributes().setInts("order", axesOf(output->type.rank())));
}

} // namespace

llvm::Error separateLoops(Graph &graph) {
  LoopAnalysis analysis(graph);
  std::vector<llvm::SmallBitVector> demands = findDemands(graph, analysis);
  // By node, and then by loop.
  std::vector<llvm::SmallVector<Value, 2>> copies(graph.nodes.size());
  ALLOT_TRY(rewrite(graph, [&](Builder &b, const Node &node, llvm::ArrayRef<Value> inputs) -> Value {
    if (!analysis.repeats[node.id])
      return nullptr;
    llvm::SmallVector<Value, 2> &own = copies[node.id];
    own.resize(analysis.lastLoop + 1);
    for (unsigned loop : demands[node.id].set_bits()) {
      llvm::SmallVector<Value, 4> operands(inputs);
      for (auto [operand, input] : llvm::zip_equal(operands, node.inputs))
        if (analysis.isPerMicroBatch(input))
          operand = copies[input->id][loop];
      own[loop] = copyNode(b, node, operands);
    }
    const llvm::SmallBitVector &loops = demands[node.id];
    return own[node.is(ops::accumulate) ? loops.find_first() : loops.find_last()];
  }));
  Builder b(graph);
  for (GraphOutput &output : graph.outputs)
    output.value = apartFromInputs(b, output.value);
  return b.takeError();
}

Phases findPhases(const Graph &graph) {
  LoopAnalysis analysis(graph);
  int lastLoop = 2 * analysis.lastLoop + 1;
  // Each node runs in the latest phase that its users allow.
  Phases phases{lastLoop + 2, std::vector<int>(graph.nodes.size(), lastLoop + 1)};
  for (const auto &node : llvm::reverse(graph.nodes)) {
    int &phase = phases.ofNode[node->id];
    if (analysis.isEarlyTotal(*node))
      phase = 2 * analysis.level[node->id] + 1;
    else if (analysis.repeats[node->id] != Phases::isLoop(phase))
      --phase;
    for (Value input : node->inputs)
      phases.ofNode[input->id] = std::min(phases.ofNode[input->id], phase);
  }
  return phases;
}

} // namespace allot
