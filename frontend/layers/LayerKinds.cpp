#include "frontend/layers/LayerKinds.h"

#include "frontend/ModelFile.h"
#include "frontend/layers/Initializer.h"
#include "frontend/lower/Activations.h"
#include "frontend/lower/Layers.h"
#include "frontend/lower/Resampling.h"
#include "frontend/lower/Tensors.h"
#include "frontend/lower/Windows.h"
#include "ir/graph/Verifier.h"

#include <cmath>

namespace allot::frontend {
namespace {

using Field = google::protobuf::RepeatedField<int64_t>;
using layers::Layer;

/// Lowers one layer, whose first input is `x`.
class LayerLowering {
public:
  LayerLowering(LayerContext &context, llvm::ArrayRef<Value> inputs)
      : context(context), b(context.b), inputs(inputs), x(inputs[0]) {}

  Value lower(const Layer &layer);

private:
  std::string nameOf(llvm::StringRef variable) const { return joinPath(b.origin().module, variable); }

  /// Adds the variable if the other graph has not. `initial` takes the number of elements and a seed.
  Value variable(llvm::StringRef name, const TensorType &type, VariableRole role,
                 llvm::function_ref<Blob(int64_t, uint64_t)> initial) {
    if (llvm::errorToBool(checkType(b.origin(), type)) || !type.elementCount().isStatic())
      b.fail("its " + name + " would be " + type.str(), "give it a fixed size of at most 2^40 elements");
    if (b.failed())
      return x;
    std::string path = nameOf(name);
    if (!context.module.findVariable(path))
      context.module.addVariable(
          {path, type, role, initial(type.elementCount().scale, seedFor(path, context.seed))});
    return b.read(*context.module.findVariable(path));
  }

  Value filled(llvm::StringRef name, const TensorType &type, float value,
               VariableRole role = VariableRole::Parameter) {
    return variable(name, type, role, [&](int64_t count, uint64_t) {
      return value == 0 ? Blob() : filledWeights(count, value);
    });
  }

  /// PyTorch's default for linear and convolutional layers. The bias, if there is one, has `biasSize`
  /// elements.
  std::pair<Value, Value> weightAndBias(const Shape &shape, bool hasBias, int64_t biasSize) {
    double bound = 1 / std::sqrt(elementCount(llvm::ArrayRef(shape).drop_front()).scale);
    auto uniform = [&](int64_t count, uint64_t seed) { return uniformWeights(count, bound, seed); };
    Value weight = variable("weight", {ElementType::F32, shape}, VariableRole::Parameter, uniform);
    return {weight, hasBias
                        ? variable("bias", {ElementType::F32, {biasSize}}, VariableRole::Parameter, uniform)
                        : nullptr};
  }

  std::pair<Value, Value> scaleAndShift(bool affine, const Shape &shape) {
    if (!affine)
      return {};
    return {filled("weight", {ElementType::F32, shape}, 1), filled("bias", {ElementType::F32, shape}, 0)};
  }

  bool requirePositive(llvm::StringRef field, int64_t value) {
    if (value < 1)
      b.fail("'" + field + "' is missing or below 1", "set it, as in " + field + ": 8");
    return !b.failed();
  }

  /// One entry for each spatial dimension, where a single one stands for all.
  Ints perAxis(const Field &field, llvm::ArrayRef<int64_t> otherwise) {
    Ints values = field.empty() ? Ints(otherwise) : Ints(field.begin(), field.end());
    return values.size() == 1 ? Ints(spatialSizes(b, x).size(), values[0]) : values;
  }

  int64_t axisOf(const layers::Axis &options) {
    int64_t axis = options.axis(), rank = x->type.rank();
    if (axis < -rank || axis >= rank)
      b.fail(x->type.str() + " has no axis " + llvm::Twine(axis), "count axes from 0, which is the batch");
    return axis < 0 ? axis + rank : axis;
  }

  Value linear(const layers::Linear &options) {
    if (x->type.rank() == 0 || !x->type.dim(-1).size.isStatic())
      return b.fail(x->type.str() + " has no features", "give it [batch, ..., features]");
    requirePositive("out", options.out());
    auto [weight, bias] = weightAndBias({options.out(), x->type.dim(-1)}, options.bias(), options.out());
    Value product = matmul(b, x, b.swapLastTwo(weight));
    return bias ? addBias(b, product, bias) : product;
  }

  Value conv(const layers::Conv &options, bool transposed) {
    Ints padding = perAxis(options.padding(), {0});
    SlidingWindow sliding{
        perAxis(options.kernel(), {}),
        {perAxis(options.stride(), {1}), perAxis(options.dilation(), {1}), padding, padding}};
    int64_t out = options.out(), groups = options.groups();
    if (!requirePositive("out", out) || !requirePositive("groups", groups) || !checkWindow(b, x, sliding))
      return x;
    int64_t in = x->type.dim(1).size.scale;
    if (in % groups != 0 || out % groups != 0)
      return b.fail("cannot divide " + llvm::Twine(in) + " input and " + llvm::Twine(out) +
                        " output channels into " + llvm::Twine(groups) + " groups",
                    "choose a number of groups that divides both");
    if (!transposed && !options.output_padding().empty())
      return b.fail("only conv_transpose has output_padding", "remove it");
    Shape shape = transposed ? Shape{in, out / groups} : Shape{out, in / groups};
    shape.append(sliding.size.begin(), sliding.size.end());
    auto [weight, bias] = weightAndBias(shape, options.bias(), out);
    return transposed ? transposedConvolution(b, x, weight, bias, sliding,
                                              perAxis(options.output_padding(), {0}), groups)
                      : convolution(b, x, weight, bias, sliding, groups);
  }

  Value embedding(const layers::Embedding &options) {
    if (x->type.element != ElementType::I64 && x->type.element != ElementType::I32)
      return b.fail("takes integers, not " + x->type.str(), "give its input type: \"i64\"");
    if (!requirePositive("count", options.count()) || !requirePositive("out", options.out()))
      return x;
    Value table = variable("weight", {ElementType::F32, {options.count(), options.out()}},
                           VariableRole::Parameter, normalWeights);
    Value indices = b.cast(x, ElementType::I64);
    b.checkRange(indices, {.max = options.count() - 1,
                           .subject = "index",
                           .remedy = "correct the data, or raise the layer's count"});
    return take(b, table, indices, 0);
  }

  Value batchNorm(const layers::BatchNorm &options) {
    if (!requireChannels(b, x))
      return x;
    TensorType type{ElementType::F32, {x->type.dim(1)}};
    auto [scale, shift] = scaleAndShift(options.affine(), type.shape);
    Statistics running{filled("running_mean", type, 0, VariableRole::Statistic),
                       filled("running_var", type, 1, VariableRole::Statistic)};
    Value batches = filled("num_batches_tracked", {ElementType::I64}, 0, VariableRole::Statistic);
    if (!context.training)
      return channelAffine(b, batchNormForInference(b, x, running, options.eps()), scale, shift);
    Statistics before = running;
    Value y = batchNormForTraining(b, x, running, options.momentum(), options.eps());
    assign(before.mean, running.mean);
    assign(before.variance, running.variance);
    assign(batches, b.apply(ScalarOp::Add, batches, 1));
    return channelAffine(b, y, scale, shift);
  }

  void assign(Value read, Value value) {
    if (!b.failed())
      b.assign(*context.module.findVariable(read->symbol()), value);
  }

  Value withChannelAffine(Value normalized, bool affine) {
    if (b.failed())
      return x;
    auto [scale, shift] = scaleAndShift(affine, {x->type.dim(1)});
    return channelAffine(b, normalized, scale, shift);
  }

  Value instanceNorm(const layers::InstanceNorm &options) {
    requireChannels(b, x, 1);
    return withChannelAffine(standardize(b, x, axisRange(2, x->type.rank()), options.eps()).value,
                             options.affine());
  }

  Value groupNorm(const layers::GroupNorm &options) {
    requirePositive("groups", options.groups());
    return withChannelAffine(groupNormalize(b, x, options.groups(), options.eps()).value, options.affine());
  }

  Value layerNorm(const layers::LayerNorm &options) {
    if (options.rank() < 1 || options.rank() >= x->type.rank())
      return b.fail("cannot normalise the last " + llvm::Twine(options.rank()) + " dimensions of " +
                        x->type.str(),
                    "make 'rank' at least 1, and leave the batch out");
    auto [scale, shift] =
        scaleAndShift(options.affine(), Shape(llvm::ArrayRef(x->type.shape).take_back(options.rank())));
    Value y =
        standardize(b, x, axisRange(x->type.rank() - options.rank(), x->type.rank()), options.eps()).value;
    return scale ? b.add(b.mul(y, scale), shift) : y;
  }

  SlidingWindow poolWindow(const layers::Pool &options) {
    Ints size = perAxis(options.kernel(), {}), padding = perAxis(options.padding(), {0});
    return {size, {perAxis(options.stride(), size), Ints(size.size(), 1), padding, padding}};
  }

  Value upsample(const layers::Upsample &options) {
    llvm::SmallVector<Extent, 3> from = spatialSizes(b, x);
    bool scales = !options.scale().empty();
    Ints given = perAxis(scales ? options.scale() : options.size(), {});
    if (given.size() != from.size() || scales == !options.size().empty())
      return b.fail("needs either 'scale' or 'size'", "give one value, or one for each spatial dimension");
    ResizeMode mode{.filter = static_cast<ResizeMode::Filter>(options.mode())};
    if (mode.filter != ResizeMode::Nearest)
      mode.coordinates = options.align_corners() ? ResizeMode::AlignCorners : ResizeMode::HalfPixel;
    std::vector<AxisResize> axes;
    for (auto [axis, size] : llvm::enumerate(from))
      axes.push_back({static_cast<int64_t>(axis) + 2, (scales ? size : 1) * given[axis]});
    return resize(b, x, axes, mode);
  }

  Value dropout(double ratio) {
    if (!(ratio >= 0 && ratio < 1))
      return b.fail("'p' is not a probability below 1", "set it from 0 up to, but not including, 1");
    return context.training ? b.dropout(x, ratio, context.nextStream++) : x;
  }

  /// Keeps the first dimension.
  Value reshape(llvm::ArrayRef<int64_t> sizes) {
    if (x->type.rank() == 0)
      return b.fail("cannot reshape a scalar", "give it [batch, ...]");
    Shape shape(sizes.begin(), sizes.end());
    shape.insert(shape.begin(), x->type.dim(0));
    return reshapeInferring(b, x, shape);
  }

  Value combine(ScalarOp op) {
    Value result = x;
    for (Value input : inputs.drop_front())
      result = b.apply(op, {result, input});
    return result;
  }

  LayerContext &context;
  Builder &b;
  llvm::ArrayRef<Value> inputs;
  Value x;
};

Value LayerLowering::lower(const Layer &layer) {
  bool joins = layer.has_add() || layer.has_multiply() || layer.has_concat();
  if (joins != (inputs.size() > 1))
    return b.fail(joins ? "takes two inputs or more" : "takes one input",
                  joins ? R"(list them, as in from: ["a", "b"])"
                        : "join them first with add, multiply or concat");
  auto ints = [](const Field &field) { return Ints(field.begin(), field.end()); };
  switch (layer.kind_case()) {
  case Layer::kLinear:
    return linear(layer.linear());
  case Layer::kConv:
    return conv(layer.conv(), /*transposed=*/false);
  case Layer::kConvTranspose:
    return conv(layer.conv_transpose(), /*transposed=*/true);
  case Layer::kEmbedding:
    return embedding(layer.embedding());
  case Layer::kBatchNorm:
    return batchNorm(layer.batch_norm());
  case Layer::kInstanceNorm:
    return instanceNorm(layer.instance_norm());
  case Layer::kGroupNorm:
    return groupNorm(layer.group_norm());
  case Layer::kLayerNorm:
    return layerNorm(layer.layer_norm());
  case Layer::kMaxPool:
    return maxPool(b, x, poolWindow(layer.max_pool()), layer.max_pool().ceil_mode());
  case Layer::kAvgPool:
    return averagePool(b, x, poolWindow(layer.avg_pool()), layer.avg_pool().ceil_mode(),
                       /*countPadding=*/true);
  case Layer::kAdaptiveAvgPool:
    return adaptiveAveragePool(b, x, perAxis(layer.adaptive_avg_pool().size(), {1}));
  case Layer::kUpsample:
    return upsample(layer.upsample());
  case Layer::kDropout:
    return dropout(layer.dropout().p());
  case Layer::kRelu:
    return b.relu(x);
  case Layer::kRelu6:
    return hardTanh(b, x, 0, 6);
  case Layer::kLeakyRelu:
    return leakyRelu(b, x, b.splatLike(x, layer.leaky_relu().slope()));
  case Layer::kGelu:
    return gelu(b, x, /*tanhApproximation=*/false);
  case Layer::kSilu:
    return b.mul(x, b.apply(ScalarOp::Sigmoid, {x}));
  case Layer::kSigmoid:
    return b.apply(ScalarOp::Sigmoid, {x});
  case Layer::kTanh:
    return b.apply(ScalarOp::Tanh, {x});
  case Layer::kSoftmax:
    return b.softmax(x, axisOf(layer.softmax()));
  case Layer::kLogSoftmax:
    return b.softmax(x, axisOf(layer.log_softmax()), /*logarithm=*/true);
  case Layer::kFlatten:
    return reshape({-1});
  case Layer::kReshape:
    return reshape(ints(layer.reshape().shape()));
  case Layer::kPermute:
    return b.transpose(x, ints(layer.permute().order()));
  case Layer::kMean:
    return b.mean(x, {axisOf(layer.mean())});
  case Layer::kAdd:
    return combine(ScalarOp::Add);
  case Layer::kMultiply:
    return combine(ScalarOp::Mul);
  case Layer::kConcat:
    return b.concat(inputs, axisOf(layer.concat()));
  case Layer::kIdentity:
    return x;
  case Layer::kDetach:
    return b.stopGradient(x);
  case Layer::kUse:
  case Layer::KIND_NOT_SET:
    break;
  }
  return b.fail("does nothing", "give it a kind, as in relu {}, or layers of its own");
}

} // namespace

Value lowerLayer(LayerContext &context, const Layer &layer, llvm::ArrayRef<Value> inputs) {
  return LayerLowering(context, inputs).lower(layer);
}

const google::protobuf::FieldDescriptor *kindOf(const Layer &layer) {
  return Layer::descriptor()->FindFieldByNumber(layer.kind_case());
}

} // namespace allot::frontend
