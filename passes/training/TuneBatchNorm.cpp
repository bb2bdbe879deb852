// Differentiating BatchNorm op by op gives a backward pass that loads and sums more than it needs to.
#include "ir/graph/Ops.h"
#include "ir/graph/Rewrite.h"
#include "passes/Passes.h"
#include "passes/training/Analysis.h"

namespace allot {
namespace {

/// Whether `value` spreads one number for each channel.
bool isPerChannel(Value value) {
  return value->is(ops::broadcast) && value->attributes.ints("axes") == llvm::ArrayRef<int64_t>(1);
}

/// Whether `value` is one tensor less each channel's mean over the data.
bool isCentred(Value value, const std::vector<bool> &isWeight) {
  return isElementwise(value, ScalarOp::Sub) && isPerChannel(value->inputs[1]) &&
         !isWeight[value->inputs[1]->inputs[0]->id];
}

/// A ReLU's gradient is masked by its result. BatchNorm's backward kernels read its input anyway, so after it
/// the mask is cheaper to compute than to load.
void recomputeMask(Node &node, const std::vector<bool> &isWeight) {
  if (!isElementwise(&node, ScalarOp::Less) || !node.inputs[1]->is(ops::relu))
    return;
  Value before = node.inputs[1]->inputs[0], source = before;
  while ((isElementwise(source, ScalarOp::Add) || isElementwise(source, ScalarOp::Mul)) &&
         isPerChannel(source->inputs[1]))
    source = source->inputs[0];
  if (std::optional<Scalar> bound = ops::splatValue(node.inputs[0]);
      bound && bound->toReal() == 0 && isCentred(source, isWeight))
    node.inputs[1] = before;
}

/// A product, without its sign and the factors that are the same throughout a channel.
struct Product {
  llvm::SmallVector<Value, 2> tensors, channelFactors;
  bool isNegative = false;

  /// `depth` bounds how far the product is taken apart.
  void multiplyBy(Value value, int depth) {
    if (depth > 0 && isElementwise(value, ScalarOp::Neg)) {
      isNegative = !isNegative;
      multiplyBy(value->inputs[0], depth - 1);
    } else if (depth > 0 && isElementwise(value, ScalarOp::Mul) && isPerChannel(value->inputs[1])) {
      channelFactors.push_back(value->inputs[1]->inputs[0]);
      multiplyBy(value->inputs[0], depth - 1);
    } else {
      tensors.push_back(value);
    }
  }
};

/// The gradients of the scale, the shift, the mean and the variance are four sums for each channel. With the
/// channel's own factors outside them, they are two: of the result's gradient, and of that times the centred
/// input. Null for any other node.
Value factorSum(Builder &b, const Node &node, Value terms) {
  constexpr int depth = 3;
  if (node.attributes.text("kind") != "sum" ||
      node.attributes.ints("axes") != llvm::ArrayRef(axesOf(terms->type.rank(), 1)))
    return nullptr;
  Product product;
  bool isOfTwo = isElementwise(terms, ScalarOp::Mul) && !isPerChannel(terms->inputs[1]);
  for (Value factor : isOfTwo ? llvm::ArrayRef(terms->inputs) : llvm::ArrayRef(terms))
    product.multiplyBy(factor, depth);
  if (product.channelFactors.empty())
    return nullptr;
  Value sum = copyNode(b, node, isOfTwo ? b.mul(product.tensors[0], product.tensors[1]) : product.tensors[0]);
  for (Value factor : product.channelFactors)
    sum = b.mul(sum, factor);
  return product.isNegative ? b.apply(ScalarOp::Neg, sum) : sum;
}

} // namespace

llvm::Error tuneBatchNorm(Module &module, const CompileOptions &options) {
  bool hasAny = false;
  for (Graph &graph : module.graphs) {
    if (llvm::none_of(graph.nodes, [](const auto &node) { return node->is(ops::pivot); }))
      continue;
    hasAny = true;
    std::vector<bool> isWeight = findWeightNodes(graph);
    for (const auto &node : graph.nodes)
      recomputeMask(*node, isWeight);
    ALLOT_TRY(rewrite(graph, [](Builder &b, const Node &node, llvm::ArrayRef<Value> inputs) {
      return node.is(ops::reduce) ? factorSum(b, node, inputs[0]) : nullptr;
    }));
  }
  // This merges the sums that have become equal.
  return hasAny ? simplify(module, options) : llvm::Error::success();
}

} // namespace allot
