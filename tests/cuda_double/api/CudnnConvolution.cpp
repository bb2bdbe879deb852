#include "tests/cuda_double/api/CudnnConvolution.h"

#include <algorithm>
#include <bit>
#include <utility>

namespace allot::cuda_double {

#define CONVOLUTION(type, direction, prefix, x, w, y)                                                        \
  {CUDNN_BACKEND_OPERATION_CONVOLUTION_##type##_DESCRIPTOR,                                                  \
   Direction::direction,                                                                                     \
   {prefix##_##x, prefix##_##w, prefix##_##y},                                                               \
   prefix##_CONV_DESC,                                                                                       \
   prefix##_ALPHA,                                                                                           \
   prefix##_BETA}

const std::array<ConvolutionAttributes, 3> convolutionAttributes = {
    {CONVOLUTION(FORWARD, Forward, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD, X, W, Y),
     CONVOLUTION(BACKWARD_DATA, BackwardData, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA, DX, W, DY),
     CONVOLUTION(BACKWARD_FILTER, BackwardFilter, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER, X, DW, DY)}};

namespace {

using Tensor = ConvolutionGraph::Tensor;

bool areAtLeast(const Sizes &sizes, int64_t least) { return std::ranges::min(sizes) >= least; }

size_t resultIndex(Direction direction) {
  return direction == Direction::Forward ? 2 : direction == Direction::BackwardData ? 0 : 1;
}

Tensor readTensor(const Descriptor &tensor) {
  auto channelsLast = [&](Descriptor::Name name) {
    Sizes sizes = tensor.values<int64_t>(name);
    std::rotate(sizes.begin() + 1, sizes.begin() + 2, sizes.end());
    return sizes;
  };
  return {tensor.value<int64_t>(CUDNN_ATTR_TENSOR_UNIQUE_ID),
          tensor.value<int64_t>(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT),
          tensor.value<char>(CUDNN_ATTR_TENSOR_IS_VIRTUAL) != 0,
          {channelsLast(CUDNN_ATTR_TENSOR_DIMENSIONS), channelsLast(CUDNN_ATTR_TENSOR_STRIDES),
           tensor.value<cudnnDataType_t>(CUDNN_ATTR_TENSOR_DATA_TYPE) == CUDNN_DATA_BFLOAT16}};
}

const ConvolutionAttributes *findConvolution(const Descriptor &operation) {
  auto it = std::ranges::find(convolutionAttributes, operation.type, &ConvolutionAttributes::type);
  return it == convolutionAttributes.end() ? nullptr : &*it;
}

ConvolutionGraph readConvolution(const Descriptor &operation, const ConvolutionAttributes &names) {
  ConvolutionGraph graph;
  graph.alpha = operation.value<float>(names.alpha);
  graph.beta = operation.value<float>(names.beta);
  const Descriptor &geometry = operation.child(names.geometry);
  size_t axes = geometry.value<int64_t>(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS);
  for (size_t i = 0; i < 3; ++i) {
    graph.tensors[i] = readTensor(operation.child(names.tensors[i]));
    require(graph.tensors[i].view.dims.size() == axes + 2, "a tensor's rank does not suit the convolution");
  }
  const Sizes &x = graph.tensors[0].view.dims, &w = graph.tensors[1].view.dims,
              &y = graph.tensors[2].view.dims;
  auto spatial = [](const Sizes &dims) { return Sizes(dims.begin() + 1, dims.end() - 1); };
  Convolution &c = graph.convolution = {names.direction,
                                        x[0],
                                        x.back(),
                                        w[0],
                                        x.back() / w.back(),
                                        spatial(x),
                                        spatial(w),
                                        spatial(y),
                                        geometry.values<int64_t>(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES),
                                        geometry.values<int64_t>(CUDNN_ATTR_CONVOLUTION_DILATIONS),
                                        geometry.values<int64_t>(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS)};
  require(x.back() % w.back() == 0 && c.filters % c.groups == 0, "the channels do not divide into groups");
  require(y[0] == c.batch && y.back() == c.filters, "the output's batch or channels are wrong");
  Sizes postPadding = geometry.values<int64_t>(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS);
  for (size_t i = 0; i < axes; ++i) {
    int64_t slack = c.input[i] + c.prePadding[i] + postPadding[i] - (c.window[i] - 1) * c.dilations[i] - 1;
    require(slack >= 0, "the window is larger than the padded input on spatial axis ", i);
    require(c.output[i] == slack / c.strides[i] + 1, "the output has size ", c.output[i], " on spatial axis ",
            i, ", not ", slack / c.strides[i] + 1);
  }
  graph.result = graph.tensors[resultIndex(c.direction)];
  return graph;
}

ConvolutionGraph::Pointwise readPointwise(const Descriptor &operation) {
  const Descriptor &function = operation.child(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR);
  auto mode = function.value<cudnnPointwiseMode_t>(CUDNN_ATTR_POINTWISE_MODE);
  require((mode == CUDNN_POINTWISE_ADD || mode == CUDNN_POINTWISE_RELU_FWD) &&
              function.value<cudnnDataType_t>(CUDNN_ATTR_POINTWISE_MATH_PREC) == CUDNN_DATA_FLOAT,
          "the double models only addition and ReLU, in fp32");
  require(operation.has(CUDNN_ATTR_OPERATION_POINTWISE_BDESC) == (mode == CUDNN_POINTWISE_ADD),
          "the pointwise operation has the wrong number of operands");
  Sizes dims = readTensor(operation.child(CUDNN_ATTR_OPERATION_POINTWISE_YDESC)).view.dims;
  require(readTensor(operation.child(CUDNN_ATTR_OPERATION_POINTWISE_XDESC)).view.dims == dims,
          "a pointwise operation changes the shape");
  ConvolutionGraph::Pointwise step{std::nullopt,
                                   operation.value<float>(CUDNN_ATTR_OPERATION_POINTWISE_ALPHA1, 1),
                                   operation.value<float>(CUDNN_ATTR_OPERATION_POINTWISE_ALPHA2, 1)};
  step.keepsNan = function.value<cudnnNanPropagation_t>(CUDNN_ATTR_POINTWISE_NAN_PROPAGATION,
                                                        CUDNN_NOT_PROPAGATE_NAN) == CUDNN_PROPAGATE_NAN;
  if (mode == CUDNN_POINTWISE_RELU_FWD)
    return step;
  View &view = step.addend.emplace(readTensor(operation.child(CUDNN_ATTR_OPERATION_POINTWISE_BDESC))).view;
  require(
      std::ranges::equal(view.dims, dims, [](int64_t own, int64_t full) { return own == 1 || own == full; }),
      "the addend does not broadcast to the result");
  for (size_t axis = 0; axis < dims.size(); ++axis)
    if (std::exchange(view.dims[axis], dims[axis]) == 1)
      view.strides[axis] = 0;
  return step;
}

} // namespace

void checkTensor(const Descriptor &tensor) {
  Sizes dims = tensor.values<int64_t>(CUDNN_ATTR_TENSOR_DIMENSIONS);
  Sizes strides = tensor.values<int64_t>(CUDNN_ATTR_TENSOR_STRIDES);
  auto type = tensor.value<cudnnDataType_t>(CUDNN_ATTR_TENSOR_DATA_TYPE);
  bool isByValue = tensor.value<char>(CUDNN_ATTR_TENSOR_IS_BY_VALUE) != 0;
  bool isVirtual = tensor.value<char>(CUDNN_ATTR_TENSOR_IS_VIRTUAL) != 0;
  require(type == CUDNN_DATA_FLOAT || type == CUDNN_DATA_BFLOAT16 ||
              (type == CUDNN_DATA_INT32 && (isVirtual || isByValue)) ||
              (type == CUDNN_DATA_BOOLEAN && isVirtual),
          "the double models only fp32 and bf16 tensors in memory");
  require(!isByValue || (!isVirtual && View{dims}.count() == 1),
          "a tensor that is passed by value is one number");
  require((dims.size() == 4 || dims.size() == 5) && strides.size() == dims.size(),
          "a tensor needs 4 or 5 dimensions, and as many strides");
  require(areAtLeast(dims, 1) && areAtLeast(strides, 1), "a tensor has a dimension or stride below 1");
  auto alignment = tensor.value<uint64_t>(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT);
  require(std::has_single_bit(alignment) && alignment >= readTensor(tensor).view.elementBytes(),
          "a tensor's alignment is ", alignment);
}

void checkGeometry(const Descriptor &geometry) {
  require(geometry.value<cudnnDataType_t>(CUDNN_ATTR_CONVOLUTION_COMP_TYPE) == CUDNN_DATA_FLOAT,
          "the double models only fp32 convolutions");
  require(geometry.value<cudnnConvolutionMode_t>(CUDNN_ATTR_CONVOLUTION_CONV_MODE) == CUDNN_CROSS_CORRELATION,
          "a model's convolution is CUDNN_CROSS_CORRELATION");
  size_t axes = geometry.value<int64_t>(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS);
  require(axes == 2 || axes == 3, "a convolution needs 2 or 3 spatial dimensions");
  for (auto [name, least] :
       {std::pair(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, 1), std::pair(CUDNN_ATTR_CONVOLUTION_DILATIONS, 1),
        std::pair(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, 0),
        std::pair(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, 0)}) {
    Sizes sizes = geometry.values<int64_t>(name);
    require(sizes.size() == axes && areAtLeast(sizes, least), "attribute ", name, " needs ", axes,
            " values of at least ", least);
  }
}

void checkOperation(const Descriptor &operation) {
  if (const ConvolutionAttributes *names = findConvolution(operation))
    readConvolution(operation, *names);
}

std::shared_ptr<CudnnGraph> readConvolutionGraph(const std::vector<Descriptor> &operations) {
  auto first = std::ranges::find_if(operations, findConvolution);
  if (first == operations.end())
    return nullptr;
  ConvolutionGraph graph = readConvolution(*first, *findConvolution(*first));
  std::vector<int64_t> ids;
  while (graph.epilogue.size() + 1 < operations.size()) {
    auto next = std::ranges::find_if(operations, [&](const Descriptor &operation) {
      return operation.has(CUDNN_ATTR_OPERATION_POINTWISE_XDESC) &&
             readTensor(operation.child(CUDNN_ATTR_OPERATION_POINTWISE_XDESC)).id == graph.result.id;
    });
    require(next != operations.end() && graph.result.isVirtual,
            "the double models only a chain of pointwise operations, joined by virtual tensors");
    require(readTensor(next->child(CUDNN_ATTR_OPERATION_POINTWISE_XDESC)).view.dims == graph.result.view.dims,
            "tensor ", graph.result.id, " has two shapes");
    ids.push_back(graph.result.id);
    graph.epilogue.push_back(readPointwise(*next));
    graph.result = readTensor(next->child(CUDNN_ATTR_OPERATION_POINTWISE_YDESC));
  }
  require(graph.epilogue.empty() || graph.beta == 0, "a fused convolution needs a beta of 0");
  for (const Tensor &tensor : graph.realTensors()) {
    require(!tensor.isVirtual, "tensor ", tensor.id, " is an input or the output, but is virtual");
    require(tensor.view.isHalf == graph.result.view.isHalf,
            "the double models only real tensors of one type");
    ids.push_back(tensor.id);
  }
  require(std::set(ids.begin(), ids.end()).size() == ids.size(), "two tensors have one unique id");
  return std::make_shared<ConvolutionGraph>(graph);
}

std::vector<Tensor> ConvolutionGraph::realTensors() const {
  std::vector<Tensor> real = {result};
  for (size_t i = 0; i < 3; ++i)
    if (i != resultIndex(convolution.direction))
      real.push_back(tensors[i]);
  for (const Pointwise &step : epilogue)
    if (step.addend)
      real.push_back(*step.addend);
  return real;
}

std::vector<CudnnGraph::Operand> ConvolutionGraph::operands() const {
  std::vector<Operand> real;
  for (const Tensor &tensor : realTensors())
    real.push_back({tensor.id, tensor.alignmentBytes, tensor.view.spanBytes(), real.empty()});
  return real;
}

bool ConvolutionGraph::isSupported() const {
  const Convolution &c = convolution;
  return epilogue.empty() || (c.direction == Direction::Forward && c.groups == 1 && c.filters % 4 == 0);
}

std::vector<int64_t> ConvolutionGraph::rankEngines(cudnnBackendHeurMode_t mode) const {
  Faults &faults = machine().faults;
  if (!epilogue.empty() && faults.strikes("no-fused-engines"))
    return {};
  if (mode == CUDNN_HEUR_MODE_FALLBACK)
    return {Plain};
  if (std::ranges::max(convolution.dilations) > 1 || faults.strikes("no-mode-a-engines"))
    return {};
  return {TensorCores, MakesNoPlan, Nondeterministic, Fft, Tiled};
}

int64_t ConvolutionGraph::workspaceBytes(int64_t engine) const {
  switch (engine) {
  case TensorCores:
    return tensors[1].view.count() * sizeof(float);
  case Tiled:
    return result.view.count() * sizeof(float);
  case Fft:
    return int64_t{1} << 36;
  default:
    return 0;
  }
}

void ConvolutionGraph::run(const std::map<int64_t, void *> &memory, bool usesTf32, uint64_t firstTerm) const {
  auto read = [&](const Tensor &tensor) { return tensor.view.gather(memory.at(tensor.id)); };
  std::array<std::vector<float>, 3> dense;
  std::vector<float> &values = dense[resultIndex(convolution.direction)];
  for (size_t i = 0; i < 3; ++i) {
    dense[i] = &dense[i] == &values ? std::vector<float>(result.view.count()) : read(tensors[i]);
    if (usesTf32)
      roundToTf32(dense[i]);
  }
  accumulate(convolution, dense[0].data(), dense[1].data(), dense[2].data(), firstTerm);
  auto blend = [&](float ownScale, const Tensor &other, float otherScale) {
    std::ranges::transform(values, read(other), values.begin(),
                           [&](float own, float added) { return ownScale * own + otherScale * added; });
  };
  for (float &value : values)
    value *= alpha;
  if (beta != 0)
    blend(1, result, beta);
  bool dropsNan = machine().faults.strikes("relu-drops-nan");
  for (const Pointwise &step : epilogue)
    if (step.addend)
      blend(step.alpha1, *step.addend, step.alpha2);
    else
      for (float &value : values)
        value = relu(step.alpha1 * value, dropsNan || !step.keepsNan);
  result.view.scatter(values, memory.at(result.id));
}

} // namespace allot::cuda_double
