#include "frontend/lower/Activations.h"
#include "frontend/lower/Layers.h"
#include "frontend/lower/Resampling.h"
#include "frontend/lower/Tensors.h"
#include "frontend/onnx/OnnxNode.h"

namespace allot::frontend {
namespace {

double epsilonOf(const OnnxNode &node) { return node.real("epsilon", 1e-5); }

llvm::Expected<Value> lowerBatchNormalization(OnnxNode &node, Builder &b) {
  Value x = node.input(0);
  Statistics running{node.input(3), node.input(4)};
  // Before opset 14, a node is in training mode when it has the outputs of that mode.
  bool trains = node.opset() >= 14 ? node.flag("training_mode") : node.hasOutput(1);
  node.countMode(&ModelSummary::batchNorms, trains);
  if (trains && node.training()) {
    Value count = node.annotations().countAlong(b, x, axesOf(x->type.rank(), {1}));
    x = batchNormForTraining(b, x, running, 1 - node.real("momentum", 0.9), epsilonOf(node), count);
    node.updateStatistic(3, running.mean);
    node.updateStatistic(4, running.variance);
  } else {
    x = batchNormForInference(b, x, running, epsilonOf(node));
  }
  node.setOutput(1, {running.mean});
  node.setOutput(2, {running.variance});
  return channelAffine(b, x, node.input(1), node.input(2));
}

llvm::Expected<Value> lowerInstanceNormalization(OnnxNode &node, Builder &b) {
  Value x = node.input(0);
  requireChannels(b, x, 1);
  return channelAffine(b, standardize(b, x, axisRange(2, x->type.rank()), epsilonOf(node)).value,
                       node.input(1), node.input(2));
}

llvm::Expected<Value> lowerGroupNormalization(OnnxNode &node, Builder &b) {
  Value y = groupNormalize(b, node.input(0), node.integer("num_groups"), epsilonOf(node)).value;
  return channelAffine(b, y, node.input(1), node.input(2));
}

llvm::Expected<Value> lowerLayerNormalization(OnnxNode &node, Builder &b) {
  Value x = node.input(0);
  ALLOT_ASSIGN(int64_t first, node.axisAttribute(-1));
  Ints axes = axisRange(first, x->type.rank());
  auto [normalized, own] = standardize(b, x, axes, epsilonOf(node));
  if (node.hasOutput(1))
    node.setOutput(1, {unsqueeze(b, own.mean, axes)});
  if (node.hasOutput(2))
    node.setOutput(2, {unsqueeze(b, inverseDeviation(b, own.variance, epsilonOf(node)), axes)});
  Value y = b.mul(normalized, node.input(1));
  return node.input(2) ? b.add(y, node.input(2)) : y;
}

llvm::Expected<Value> lowerRmsNormalization(OnnxNode &node, Builder &b) {
  Value x = node.input(0);
  ALLOT_ASSIGN(int64_t first, node.axisAttribute(-1));
  return b.mul(rmsNormalize(b, x, axisRange(first, x->type.rank()), epsilonOf(node)), node.input(1));
}

llvm::Expected<Value> lowerMeanVarianceNormalization(OnnxNode &node, Builder &b) {
  Value x = node.input(0);
  ALLOT_ASSIGN(Ints axes, node.axes(node.ints("axes", {0, 2, 3}), x->type.rank()));
  llvm::sort(axes);
  // ONNX adds 1e-9 to the deviation.
  return standardize(b, x, axes, 1e-18).value;
}

llvm::Expected<Value> lowerLpNormalization(OnnxNode &node, Builder &b) {
  Value x = node.input(0);
  ALLOT_ASSIGN(int64_t axis, node.axisAttribute(-1));
  int64_t order = node.integer("p", 2);
  if (order != 1 && order != 2)
    return node.fail("p is " + llvm::Twine(order), "use 1 or 2");
  Value norm =
      order == 1 ? b.sum(b.apply(ScalarOp::Abs, {x}), {axis}) : rootOfSum(b, b.sum(b.mul(x, x), {axis}));
  Value isZero = b.apply(ScalarOp::Equal, norm, 0);
  return b.div(x, b.broadcastOver(b.select(isZero, b.splatLike(norm, 1), norm), x->type.shape, {axis}));
}

llvm::Expected<Value> lowerLocalResponse(OnnxNode &node, Builder &b) {
  Value x = node.input(0);
  int64_t size = node.integer("size");
  if (!requireChannels(b, x) || size < 1)
    return node.fail("its size is " + llvm::Twine(size), "make it at least 1");
  int64_t channels = x->type.dim(1).size.scale;
  double weight = node.real("alpha", 1e-4) / static_cast<double>(size);
  auto neighbours = [=](int64_t channel, TapList &taps) {
    for (int64_t other : axisRange(std::max<int64_t>(channel - (size - 1) / 2, 0),
                                   std::min(channel + size / 2 + 1, channels)))
      taps.push_back({other, weight});
  };
  Value energy = applyAxisMaps(b, b.mul(x, x), {{1, channels, size, neighbours}});
  return b.mul(x, b.apply(ScalarOp::Pow, b.apply(ScalarOp::Add, energy, node.real("bias", 1)),
                          -node.real("beta", 0.75)));
}

} // namespace

void addNormalizationOperators(OperatorTable &table) {
  table["BatchNormalization"] = {
      .lower = lowerBatchNormalization,
      .limits = "No `saved_mean` or `saved_var` outputs. The running variance is unbiased"};
  table["MeanVarianceNormalization"] = {lowerMeanVarianceNormalization};
  table["LpNormalization"] = {lowerLpNormalization};
  table["InstanceNormalization"] = {lowerInstanceNormalization};
  table["GroupNormalization"] = {lowerGroupNormalization};
  table["LayerNormalization"] = {lowerLayerNormalization};
  table["RMSNormalization"] = {lowerRmsNormalization};
  table["LRN"] = {lowerLocalResponse};
}

} // namespace allot::frontend
