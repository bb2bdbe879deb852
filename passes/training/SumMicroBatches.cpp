// Whatever a micro-batch reduces over its rows, be it the loss or a weight's gradient, is only one term of
// the whole batch's. This pass puts an `accumulate` after each such term. A gradient's reduction across
// replicas comes later in the graph, so it runs once for each update.
#include "ir/graph/Layout.h"
#include "ir/graph/Ops.h"
#include "ir/graph/Rewrite.h"
#include "ir/graph/RowInteraction.h"
#include "ir/support/ProgramName.h"
#include "passes/Passes.h"
#include "passes/training/MicroBatches.h"

namespace allot {
namespace {

/// The operands whose values it uses.
llvm::ArrayRef<Value> dataOperands(const Node &node) {
  return llvm::ArrayRef(node.inputs).drop_back(node.is(ops::barrier) ? 1 : 0);
}

bool reducesRows(const Node &node) {
  return !hasRows(node.type) &&
         llvm::any_of(dataOperands(node), [](Value input) { return hasRows(input->type); });
}

bool convertsWithinGroupBy(const Node &node, plan::CollectiveKind kind) {
  return node.is(ops::convert) && node.group == node.inputs[0]->group &&
         collectiveFor(sourceLayout(node), targetLayout(node)) == kind;
}

/// Whether it is linear, and no larger than its operand, so that its result is as good a term to accumulate.
/// A weight that is used many times then has one sum.
bool joinsTerms(const Node &node) {
  return node.is(ops::elementwise(ScalarOp::Add)) || node.is(ops::transpose) || node.is(ops::reshape);
}

/// The linear nodes on the way to a reduce-scatter, and that itself.
std::vector<bool> findScattered(const Graph &graph) {
  std::vector<bool> isScattered(graph.nodes.size());
  for (const auto &node : llvm::reverse(graph.nodes)) {
    bool isLinear = joinsTerms(*node) || node->is(ops::pad) || node->is(ops::slice) ||
                    node->is(ops::concat) ||
                    (node->is(ops::convert) && node->group == node->inputs[0]->group);
    isScattered[node->id] = (isScattered[node->id] && isLinear) ||
                            convertsWithinGroupBy(*node, plan::CollectiveKind::ReduceScatter);
    if (isScattered[node->id])
      for (Value input : node->inputs)
        isScattered[input->id] = true;
  }
  return isScattered;
}

std::vector<bool> findForwardNodes(const Graph &graph) {
  std::vector<bool> isForward(graph.nodes.size());
  for (const GraphOutput &output : graph.outputs)
    if (!isGradientName(output.name) || !hasBackwardPass(graph.name))
      isForward[output.value->id] = true;
  for (const auto &node : llvm::reverse(graph.nodes))
    if (isForward[node->id] || node->op->hasEffect)
      for (Value input : node->inputs)
        isForward[input->id] = true;
  return isForward;
}

/// By node, how its values in the micro-batches combine. Empty unless it is the last of a chain of terms.
std::vector<llvm::StringRef> findTerms(const Graph &graph, bool isFullySharded) {
  std::vector<int> uses(graph.nodes.size());
  for (const auto &node : graph.nodes)
    for (Value input : dataOperands(*node))
      ++uses[input->id];
  for (const GraphOutput &output : graph.outputs)
    ++uses[output.value->id];
  std::vector<bool> isScattered =
      isFullySharded ? findScattered(graph) : std::vector<bool>(graph.nodes.size());
  std::vector<llvm::StringRef> kinds(graph.nodes.size());
  auto isOwnTerm = [&](Value input) { return kinds[input->id] == "sum" && uses[input->id] == 1; };
  for (const auto &node : graph.nodes) {
    if (reducesRows(*node)) {
      kinds[node->id] = node->is(ops::reduce) ? node->attributes.text("kind") : "sum";
    } else if ((joinsTerms(*node) || isScattered[node->id]) && !node->inputs.empty() &&
               llvm::all_of(node->inputs, isOwnTerm)) {
      kinds[node->id] = "sum";
      for (Value input : node->inputs)
        kinds[input->id] = "";
    }
  }
  return kinds;
}

class TermSummer {
public:
  TermSummer(const Graph &graph, bool isFullySharded)
      : isFullySharded(isFullySharded), terms(findTerms(graph, isFullySharded)),
        isForward(findForwardNodes(graph)), latestRows(graph.nodes.size()) {}

  Value operator()(Builder &b, const Node &node, llvm::ArrayRef<Value> inputs) {
    llvm::SmallVector<Value, 4> operands(inputs);
    // Rows cannot wait for a total. They wait for this micro-batch's part of it.
    if (node.is(ops::barrier) && latestRows[node.inputs[1]->id]) {
      Value rows = latestRows[node.inputs[1]->id];
      operands[1] = rows->group == node.group ? rows : b.controlInput(firstRowInput);
    }
    // A gather that depends on the micro-batch is not hoisted out of the loop, and so is freed after use.
    if (isFullySharded && node.attributes.has("parameters") &&
        convertsWithinGroupBy(node, plan::CollectiveKind::AllGather) && !operands[0]->is(ops::barrier))
      operands[0] = b.barrier(operands[0], b.controlInput(firstRowInput));

    Value value = copyNode(b, node, operands);
    Value &rows = latestRows[node.id];
    for (Value input : dataOperands(node))
      if (Value other = latestRows[input->id]; other && (!rows || other->id > rows->id))
        rows = other;
    if (hasRows(node.type))
      rows = value;
    if (terms[node.id].empty())
      return value;
    Attributes attributes;
    attributes.setText("kind", terms[node.id]);
    if (!isForward[node.id])
      attributes.setInteger("gradient", 1);
    return b.create(ops::accumulate, value, std::move(attributes));
  }

private:
  bool isFullySharded;
  // By node of the old graph.
  std::vector<llvm::StringRef> terms;
  std::vector<bool> isForward;
  /// The last value with rows that it is computed from, in the new graph.
  std::vector<Value> latestRows;
};

} // namespace

llvm::Error sumMicroBatches(Module &module, const CompileOptions &options) {
  for (Graph &graph : module.graphs) {
    if (microBatchRows(graph) == 0)
      continue;
    TermSummer summer(graph, options.sharding == Sharding::Full);
    ALLOT_TRY(rewrite(graph, summer));
  }
  return llvm::Error::success();
}

} // namespace allot
