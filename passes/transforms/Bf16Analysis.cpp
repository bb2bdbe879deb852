#include "passes/transforms/Bf16Analysis.h"

#include "ir/graph/Ops.h"
#include "passes/training/Analysis.h"

namespace allot {
namespace {

bool reducesGradient(const Node &node) {
  return node.is(ops::convert) && node.attributes.has("pack") && !node.attributes.has("parameters");
}

/// Whether it takes a micro-batch's activations, or their gradients, to another pipeline stage.
bool crossesStages(const Node &node, const CompileOptions &options) {
  return options.strategy.pipeline > 1 && node.is(ops::convert) && !node.attributes.has("from") &&
         node.type.rank() > 1 && node.type.elementCount().hasBatch() &&
         !node.group.contains(node.inputs[0]->group.devices.front());
}

/// Exports also multiply matrices to make tables, such as rotary angles from positions, where BF16 could not
/// even count past 256. Those see no parameter, or sum nothing.
bool isProductToRound(const Node &node, bool seesParameter) {
  return node.op->isLibraryCall() && seesParameter &&
         !(node.is(ops::matmul) && node.inputType(0).dim(-1).isOne());
}

/// Whether it spreads a scalar, a weight's vector, or a statistic of each channel over the batch. Autocast
/// keeps the type through BatchNorm, but gives F32 from a statistic of each row, as LayerNorm and softmax
/// have.
bool spreadsLittle(const Node &broadcast, const std::vector<bool> &isWeight) {
  llvm::ArrayRef<int64_t> axes = broadcast.attributes.ints("axes");
  return axes.empty() || (axes.size() == 1 && (isWeight[broadcast.inputs[0]->id] ||
                                               (axes[0] == 1 && !broadcast.type.dim(0).isOne())));
}

} // namespace

bool onlyMoves(const Node &node) {
  // Rounding under the padding of a computed value would store it twice.
  if (node.is(ops::pad))
    return llvm::is_contained({&ops::read, &ops::convert, &ops::barrier}, node.inputs[0]->op);
  return node.op->kind == OpKind::View || node.is(ops::barrier) || node.is(ops::copy) ||
         node.is(ops::concat) || (node.is(ops::convert) && !node.attributes.has("from"));
}

Bf16Analysis::Bf16Analysis(const Module &module, const Graph &graph, const CompileOptions &options)
    : keepsCopies(options.trains()), states(graph.nodes.size()) {
  if (options.precision != plan::Precision::Bf16)
    return;
  std::vector<bool> isWeight = findWeightNodes(graph);
  // A model whose embedding is BF16 has a residual stream of that type in PyTorch too.
  bool hasBf16Stream = false;
  for (const auto &node : graph.nodes) {
    NodeState &own = states[node->id];
    // Joined with a float32 table, a BF16 one is promoted.
    auto sources = llvm::ArrayRef(node->inputs).take_front(node->is(ops::concat) ? node->inputs.size() : 1);
    own.isBf16Weight =
        node->is(ops::read)
            ? module.findVariable(node->symbol())->isDeclaredBf16
            : (onlyMoves(*node) || isElementwise(node.get(), ScalarOp::Cast)) &&
                  llvm::all_of(sources, [&](Value input) { return states[input->id].isBf16Weight; });
    bool looksUpBf16 =
        node->is(ops::gather) && isFloat(node->type.element) && states[node->inputs[0]->id].isBf16Weight;
    hasBf16Stream |= looksUpBf16;
    own.seesParameter =
        node->is(ops::read)
            ? module.findVariable(node->symbol())->role == VariableRole::Parameter
            : llvm::any_of(node->inputs, [&](Value input) { return states[input->id].seesParameter; });
    own.isRounded =
        node->type.element == ElementType::F32 &&
        (isProductToRound(*node, own.seesParameter) || addsBias(*node) || reducesGradient(*node) ||
         (hasBf16Stream && own.seesParameter && crossesStages(*node, options)));
    own.source = looksUpBf16 ? Low : sourceOf(*node, isWeight);
  }
  for (const GraphOutput &output : graph.outputs)
    states[output.value->id].isNeededWide = true;
  for (const auto &node : llvm::reverse(graph.nodes))
    for (auto [position, input] : llvm::enumerate(node->inputs)) {
      bool rounds = roundsOperand(*node, position);
      states[input->id].isRoundedBySome |=
          rounds || (node->op->kind == OpKind::View && isRoundedBySome(node.get()));
      states[input->id].isNeededWide |= !rounds && !(node->is(ops::barrier) && position > 0);
    }
}

bool Bf16Analysis::addsBias(const Node &node) const {
  auto isVector = [](Value value) { return value->is(ops::broadcast) && value->inputType(0).rank() == 1; };
  auto takesBias = [&](Value value) {
    return isRounded(*value) && (value->is(ops::conv) || value->is(ops::matmul));
  };
  return node.is(ops::elementwise(ScalarOp::Add)) && llvm::any_of(node.inputs, takesBias) &&
         llvm::any_of(node.inputs, isVector);
}

Bf16Analysis::Source Bf16Analysis::sourceOf(const Node &node, const std::vector<bool> &isWeight) const {
  OpKind kind = node.op->kind;
  if (!isFloat(node.type.element) || (kind == OpKind::Source && !node.is(ops::input)))
    return Neutral;
  if (isRounded(node))
    return Low;
  if (node.is(ops::elementwise(ScalarOp::Cast)))
    return node.inputType(0).element == ElementType::Bool ? Neutral : High;
  if (node.is(ops::broadcast) && !isLow(node.inputs[0]) && spreadsLittle(node, isWeight))
    return Neutral;
  if (node.is(ops::result)) // The gradients of the keys and the values follow that of the queries.
    return node.inputs[0]->is(ops::attentionGradient) && node.attributes.integer("index") < 3
               ? states[node.inputs[0]->id].source
               : High;
  bool isBatchNorm = node.is(ops::normalize) && llvm::is_contained(node.attributes.ints("axes"), 0);
  if (isBatchNorm || node.is(ops::barrier))
    return states[node.inputs[0]->id].source;
  bool followsOperands =
      llvm::is_contained({OpKind::Map, OpKind::View, OpKind::Window, OpKind::Conversion}, kind) ||
      node.is(ops::concat) || node.is(ops::dropout);
  if (!followsOperands || node.is(ops::accumulate) || node.is(ops::pivot))
    return High;
  Source widest = Neutral;
  for (Value input : node.inputs)
    widest = std::max(widest, states[input->id].source);
  return widest;
}

bool Bf16Analysis::roundsOperand(const Node &node, size_t position) const {
  if (node.is(ops::barrier) && position > 0)
    return false;
  if (!isRounded(node))
    return onlyMoves(node) && isRoundedByAll(&node);
  if (!node.op->multiplies || position < 3)
    return true;
  // Attention's masks and statistics stay as they are. Its gradient ends with the result, the statistics and
  // the result's gradient.
  size_t fromEnd = node.inputs.size() - position;
  return node.is(ops::attentionGradient) && (fromEnd == 1 || fromEnd == 3);
}

int64_t Bf16Analysis::bytesPerElement(Value value) const {
  bool isBf16 = value->type.element == ElementType::F32 && (isLow(value) || isRoundedByAll(value));
  return sizeInBytes(isBf16 ? ElementType::BF16 : value->type.element);
}

int64_t Bf16Analysis::bytesPerElementAtHome(Value read) const {
  bool hasCopy = keepsCopies && read->type.element == ElementType::F32 && states[read->id].seesParameter &&
                 isRoundedBySome(read);
  return sizeInBytes(read->type.element) + (hasCopy ? sizeInBytes(ElementType::BF16) : 0);
}

} // namespace allot
