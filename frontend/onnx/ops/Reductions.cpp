#include "frontend/lower/Reductions.h"

#include "frontend/lower/Activations.h"
#include "frontend/lower/Tensors.h"
#include "frontend/onnx/OnnxNode.h"
#include "ir/graph/Losses.h"

namespace allot::frontend {
namespace {

using Axes = llvm::ArrayRef<int64_t>;
using Reduction = Value (*)(Builder &, Value, Axes);

OnnxOperator reduction(Reduction reduce, bool isMean = false) {
  auto lower = [=](OnnxNode &node, Builder &b) -> llvm::Expected<Value> {
    Value x = node.input(0);
    ALLOT_ASSIGN(Ints listed, node.integers(1, "axes"));
    ALLOT_ASSIGN(Ints axes, node.axes(listed, x->type.rank()));
    if (axes.empty() && !node.flag("noop_with_empty_axes"))
      axes = axesOf(x->type.rank());
    llvm::sort(axes);
    Value result = reduce(b, x, axes);
    if (isMean)
      result = b.div(result, node.annotations().countAlong(b, x, axes));
    return node.flag("keepdims", true) ? node.annotations().unsqueeze(b, result, axes) : result;
  };
  return {lower, {1}};
}

template <ReduceKind Kind> Value plain(Builder &b, Value x, Axes axes) {
  if (x->type.element != ElementType::Bool)
    return b.reduce(Kind, x, axes);
  return b.cast(b.reduce(Kind, b.cast(x, ElementType::U8), axes), ElementType::Bool);
}

Value sumOfSquares(Builder &b, Value x, Axes axes) { return b.sum(b.mul(x, x), axes); }

/// `size` has no batch.
Value reversed(Builder &b, Value x, int64_t axis, Extent size) {
  return isAlwaysAtMost(size, 1) ? x : b.slice(x, axis, *subtractExtents(size, 1), size, -1);
}

llvm::Expected<Value> lowerArgReduction(OnnxNode &node, Builder &b, ReduceKind kind) {
  Value x = node.input(0);
  ALLOT_ASSIGN(int64_t axis, node.axisAttribute(0));
  Extent size = x->type.dim(axis).size;
  bool last = node.flag("select_last_index");
  if (last && size.hasBatch())
    return node.fail("select_last_index is not supported along the batch", "take the first index");
  Value index = b.cast(b.reduce(kind, last ? reversed(b, x, axis, size) : x, {axis}), ElementType::I64);
  if (last)
    index = b.sub(b.size(*subtractExtents(size, 1), ElementType::I64), index);
  return node.flag("keepdims", true) ? unsqueeze(b, index, {axis}) : index;
}

llvm::Expected<Value> lowerCumSum(OnnxNode &node, Builder &b) {
  Value x = node.input(0);
  ALLOT_ASSIGN(Scalar given, node.scalar(1));
  ALLOT_ASSIGN(int64_t axis, node.axis(given.integer, x->type.rank()));
  Extent size = x->type.dim(axis).size;
  if (size.hasBatch())
    return node.fail("a running sum along the batch is not supported", "sum along another axis");
  node.annotations().notePositionDependence(b, x, axis);
  bool isReverse = node.flag("reverse");
  if (node.flag("exclusive") && size != 0)
    x = shiftAlong(b, x, axis, isReverse ? -1 : 1);
  return cumulative(b, ReduceKind::Sum, x, axis, isReverse);
}

llvm::Expected<Value> lowerSoftmax(OnnxNode &node, Builder &b, bool logarithm) {
  Value x = node.input(0);
  ALLOT_ASSIGN(int64_t axis, node.axisAttribute(node.opset() < 13 ? 1 : -1));
  if (node.opset() >= 13)
    return b.softmax(x, axis, logarithm);
  // Before opset 13 it spans every dimension from the axis on.
  llvm::ArrayRef<Dim> shape = x->type.shape;
  Shape merged(shape.take_front(axis));
  merged.emplace_back(elementCount(shape.drop_front(axis)));
  return b.reshape(b.softmax(b.reshape(x, merged), axis, logarithm), shape);
}

llvm::Expected<Value> lowerHardmax(OnnxNode &node, Builder &b) {
  Value x = node.input(0);
  ALLOT_ASSIGN(int64_t axis, node.axisAttribute(node.opset() < 13 ? 1 : -1));
  Shape shape = x->type.shape;
  if (node.opset() < 13) {
    shape[axis] = elementCount(llvm::ArrayRef(shape).drop_front(axis));
    shape.truncate(axis + 1);
  }
  Value first = b.cast(b.reduce(ReduceKind::ArgMax, b.reshape(x, shape), {axis}), ElementType::I64);
  Value spread = b.broadcastOver(first, shape, {axis});
  return b.reshape(b.cast(b.equal(spread, b.iota(shape, axis)), x->type.element), x->type.shape);
}

llvm::Expected<Value> lowerClassLoss(OnnxNode &node, Builder &b, Value logProbabilities) {
  constexpr std::array reductions = {LossReduction::Mean, LossReduction::Sum, LossReduction::None};
  ALLOT_ASSIGN(int chosen, node.choice("reduction", {"mean", "sum", "none"}));
  ClassLossOptions options{.classWeights = node.input(2), .reduction = reductions[chosen]};
  // Class weights are often initializers, but PyTorch never trains them.
  if (options.classWeights)
    options.classWeights = b.stopGradient(options.classWeights);
  if (node.has("ignore_index"))
    options.ignoredLabel = node.integer("ignore_index");
  return negativeLogLikelihood(b, logProbabilities, node.input(1), options);
}

llvm::Expected<Value> lowerCrossEntropy(OnnxNode &node, Builder &b) {
  ALLOT_ASSIGN(int64_t axis, node.axisAttribute(1));
  Value logProbabilities = b.softmax(node.input(0), axis, /*logarithm=*/true);
  node.setOutput(1, {logProbabilities});
  return lowerClassLoss(node, b, logProbabilities);
}

} // namespace

void addReductionOperators(OperatorTable &table) {
  table["ReduceSum"] = reduction(plain<ReduceKind::Sum>);
  table["ReduceProd"] = reduction(plain<ReduceKind::Product>);
  table["ReduceMax"] = reduction(plain<ReduceKind::Max>);
  table["ReduceMin"] = reduction(plain<ReduceKind::Min>);
  table["ReduceMean"] =
      reduction([](Builder &b, Value x, Axes axes) { return b.sum(x, axes); }, /*isMean=*/true);
  table["ReduceSumSquare"] = reduction(sumOfSquares);
  table["ReduceL1"] =
      reduction([](Builder &b, Value x, Axes axes) { return b.sum(b.apply(ScalarOp::Abs, {x}), axes); });
  table["ReduceL2"] =
      reduction([](Builder &b, Value x, Axes axes) { return rootOfSum(b, sumOfSquares(b, x, axes)); });
  table["ReduceLogSum"] =
      reduction([](Builder &b, Value x, Axes axes) { return b.apply(ScalarOp::Log, {b.sum(x, axes)}); });
  table["ReduceLogSumExp"] = reduction(logSumExp);
  table["ArgMax"] = {
      [](OnnxNode &node, Builder &b) { return lowerArgReduction(node, b, ReduceKind::ArgMax); }};
  table["ArgMin"] = {
      [](OnnxNode &node, Builder &b) { return lowerArgReduction(node, b, ReduceKind::ArgMin); }};
  table["CumSum"] = {.lower = lowerCumSum, .constantInputs = {1}, .limits = "Not along the batch"};
  table["Hardmax"] = {lowerHardmax};
  table["Softmax"] = {[](OnnxNode &node, Builder &b) { return lowerSoftmax(node, b, /*logarithm=*/false); }};
  table["LogSoftmax"] = {
      [](OnnxNode &node, Builder &b) { return lowerSoftmax(node, b, /*logarithm=*/true); }};
  table["NegativeLogLikelihoodLoss"] = {
      [](OnnxNode &node, Builder &b) { return lowerClassLoss(node, b, node.input(0)); }};
  table["SoftmaxCrossEntropyLoss"] = {lowerCrossEntropy};
}

} // namespace allot::frontend
