// Products take and give BF16, gradients travel in it, and what is computed from BF16 tensors alone is stored
// in it. All other arithmetic stays in F32. The pass runs on the finished graph, so no gradient rule meets
// BF16.
#include "ir/graph/Ops.h"
#include "ir/graph/Rewrite.h"
#include "ir/support/ProgramName.h"
#include "passes/Passes.h"
#include "passes/transforms/Bf16Analysis.h"
#include "passes/transforms/Materialization.h"

namespace allot {
namespace {

using enum ElementType;

/// The BF16 value that `value` widens, or null.
Value beforeWidening(Value value) {
  bool widens = value->is(ops::elementwise(ScalarOp::Cast)) && value->inputType(0).element == BF16;
  return widens ? value->inputs[0] : nullptr;
}

Value beforeViews(Value value) {
  while (value->op->kind == OpKind::View)
    value = value->inputs[0];
  return value;
}

Value copyInBf16(Builder &b, const Node &node, llvm::ArrayRef<Value> inputs) {
  return b.create(*node.op, inputs, node.attributes, node.type.withElement(BF16));
}

/// Rounds what lies under any views, so that a tensor and its transpose share one copy.
Value narrow(Builder &b, Value value) {
  llvm::SmallVector<Value> views;
  for (; value->op->kind == OpKind::View; value = value->inputs[0])
    views.push_back(value);
  DeviceGroup group = b.group();
  b.setGroup(value->group);
  Value narrowed = beforeWidening(value);
  if (!narrowed)
    narrowed = b.cast(value, BF16);
  for (Value view : llvm::reverse(views))
    narrowed = copyInBf16(b, *view, narrowed);
  b.setGroup(std::move(group));
  return narrowed;
}

/// The values that lowering will keep in memory, as far as that is known before it.
std::vector<bool> findStored(const Graph &graph, const Bf16Analysis &analysis) {
  std::vector<bool> isStored(graph.nodes.size());
  for (const auto &node : graph.nodes) {
    isStored[node->id] = !canInline(*node);
    if (analysis.isRounded(*node) || node->is(ops::convert) || node->is(ops::barrier) || mergesAxes(*node))
      for (Value input : node->inputs)
        isStored[beforeViews(input)->id] = true;
  }
  addWorthStoring(graph, isStored);
  return isStored;
}

/// The gradients that a product rounds, which are also those that a bias's gradient is the sum of.
std::vector<bool> findRoundedGradients(const Graph &graph, const Bf16Analysis &analysis) {
  std::vector<bool> isForward(graph.nodes.size()), isRoundedGradient(graph.nodes.size());
  for (const GraphOutput &output : graph.outputs)
    if (!isGradientName(output.name) && output.name != gradientNormOutput)
      isForward[output.value->id] = true;
  for (const auto &node : llvm::reverse(graph.nodes))
    for (Value input : node->inputs)
      if (isForward[node->id])
        isForward[input->id] = true;
  for (const auto &node : graph.nodes)
    if (node->op->kind == OpKind::Library && analysis.isRounded(*node))
      for (Value input : node->inputs) {
        Value operand = input->is(ops::transpose) ? input->inputs[0] : input;
        isRoundedGradient[operand->id] = !isForward[operand->id];
      }
  return isRoundedGradient;
}

/// The conversions of a pack must have one type, and only some of a block's gathered weights are rounded.
void splitPacksByType(Graph &graph) {
  for (const auto &node : graph.nodes)
    if (node->is(ops::convert) && node->attributes.has("pack"))
      node->attributes.setInteger("pack", (2 * node->attributes.integer("pack")) +
                                              (node->type.element == BF16 ? 1 : 0));
}

class Mixer {
public:
  Mixer(const Module &module, const Graph &graph, const CompileOptions &options)
      : analysis(module, graph, options), isStored(findStored(graph, analysis)),
        isRoundedGradient(findRoundedGradients(graph, analysis)) {}

  /// Each F32 node gets an F32 replacement, which may widen a BF16 value. Its users look behind that.
  Value mix(Builder &b, const Node &node, llvm::ArrayRef<Value> inputs) const {
    llvm::SmallVector<Value, 4> operands(inputs);
    // Waiting for a value must not keep it in F32 as well.
    if (node.is(ops::barrier) && (beforeWidening(inputs[1]) || analysis.isRoundedBySome(node.inputs[1])))
      operands[1] = narrow(b, inputs[1]);
    if (node.type.element != F32)
      return copyNode(b, node, operands);
    if (node.is(ops::result) && beforeWidening(inputs[0]))
      return b.cast(b.create(ops::result, beforeWidening(inputs[0]), node.attributes), F32);
    if (sumsBiasGradient(node)) {
      Value sum = copyNode(b, node, b.cast(narrow(b, inputs[0]), F32));
      return b.cast(b.cast(sum, BF16), F32);
    }
    if (bool follows = followsBf16Operands(node, inputs); follows || takesRoundedOperands(node)) {
      for (auto [position, operand] : llvm::enumerate(operands))
        if (follows ? operand->type.element == F32 && !(node.is(ops::barrier) && position > 0)
                    : analysis.roundsOperand(node, position))
          operand = narrow(b, operand);
      return b.cast(copyInBf16(b, node, operands), F32);
    }
    Value wide = copyNode(b, node, operands);
    return analysis.isLow(&node) && isStored[node.id] ? b.cast(b.cast(wide, BF16), F32) : wide;
  }

private:
  bool sumsBiasGradient(const Node &node) const {
    return node.is(ops::reduce) && node.type.rank() == 1 && node.attributes.text("kind") == "sum" &&
           node.attributes.ints("axes").front() == 0 && isRoundedGradient[node.inputs[0]->id];
  }

  bool takesRoundedOperands(const Node &node) const {
    return analysis.isRounded(node) || (onlyMoves(node) && analysis.isRoundedByAll(&node));
  }

  /// Whether it moves BF16 values, or is an activation of them that a library call can compute.
  bool followsBf16Operands(const Node &node, llvm::ArrayRef<Value> inputs) const {
    if (node.is(ops::concat))
      return analysis.isLow(&node);
    if (node.is(ops::geluGradient))
      return llvm::all_of(inputs, beforeWidening);
    return (onlyMoves(node) || node.is(ops::convert) || node.is(ops::relu) || node.is(ops::gelu)) &&
           beforeWidening(inputs[0]);
  }

  Bf16Analysis analysis;
  std::vector<bool> isStored, isRoundedGradient;
};

} // namespace

llvm::Error mixPrecision(Module &module, const CompileOptions &options) {
  if (options.precision != plan::Precision::Bf16)
    return llvm::Error::success();
  for (Graph &graph : module.graphs) {
    Mixer mixer(module, graph, options);
    ALLOT_TRY(rewrite(graph, [&](Builder &b, const Node &node, llvm::ArrayRef<Value> inputs) {
      return mixer.mix(b, node, inputs);
    }));
    removeDeadNodes(graph);
    splitPacksByType(graph);
  }
  return llvm::Error::success();
}

} // namespace allot
