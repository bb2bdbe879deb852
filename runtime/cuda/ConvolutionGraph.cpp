#include "runtime/cuda/ConvolutionGraph.h"

#include "ir/plan/Views.h"

namespace allot::cuda {
namespace {

using Numbers = OperationGraph::Numbers;

/// cuDNN has no convolution in one dimension, so that gets another before it, with `neutral` as its value.
Numbers inTwoOrMore(llvm::ArrayRef<int64_t> values, size_t firstSpatial, int64_t neutral) {
  Numbers result(values);
  if (result.size() == firstSpatial + 1)
    result.insert(result.begin() + firstSpatial, neutral);
  return result;
}

Numbers extentsOf(const plan::View &view) { return inTwoOrMore(plan::valuesOf(view.extents), 2, 1); }

/// A view's own strides mean nothing on axes of extent 1, but cuDNN reads the layout from all of them.
Numbers channelsLastStrides(llvm::ArrayRef<int64_t> extents) {
  Numbers strides(extents.size(), 1);
  int64_t stride = extents[1];
  for (size_t axis = extents.size() - 1; axis >= 2; --axis)
    strides[axis] = std::exchange(stride, stride * extents[axis]);
  strides[0] = stride;
  return strides;
}

struct OperationNames {
  cudnnBackendDescriptorType_t type;
  cudnnBackendAttributeName_t geometry, input, filter, output, alpha, beta;
};

/// By `Convolution::Direction`.
constexpr OperationNames operationNames[] = {
    {CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR,
     CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X,
     CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y,
     CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA},
    {CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_CONV_DESC, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DX,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_W, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DY,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_ALPHA, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_BETA},
    {CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_CONV_DESC, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_X,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DW, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DY,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_ALPHA, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_BETA},
};

} // namespace

Status ConvolutionGraph::build(const plan::Convolution &call, bool fuseEpilogue) {
  fused = fuseEpilogue;
  auto inMemory = [&](int64_t id, const Numbers &extents, const plan::View &view) {
    return addTensor(id,
                     {extents, channelsLastStrides(extents),
                      type == ElementType::BF16 ? CUDNN_DATA_BFLOAT16 : CUDNN_DATA_FLOAT},
                     plan::alignmentOf(view, type));
  };
  Tensor input = inMemory(Input, extentsOf(call.input), call.input);
  Tensor filter = inMemory(Filter, extentsOf(call.filter), call.filter);
  Tensor output = inMemory(Output, extentsOf(call.output), call.output);
  auto unrounded = [&] { return addVirtual({output.extents, output.strides}); };
  Tensor sum = fused ? unrounded() : output;
  addConvolution(call, input, filter, sum);
  if (fused) {
    Numbers biasExtents(output.extents.size(), 1);
    biasExtents[1] = output.extents[1];
    Tensor biased =
        addPointwise({CUDNN_POINTWISE_ADD}, {sum, inMemory(Bias, biasExtents, *call.epilogue.bias)},
                     call.epilogue.relu ? unrounded() : output);
    if (call.epilogue.relu)
      addPointwise({CUDNN_POINTWISE_RELU_FWD}, {biased}, output);
  }
  return finalize();
}

void ConvolutionGraph::addConvolution(const plan::Convolution &call, const Tensor &input,
                                      const Tensor &filter, const Tensor &output) {
  Numbers strides = inTwoOrMore(call.strides, 0, 1);
  cudnnBackendDescriptor_t geometry =
      finish(addPart(CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR)
                 .set(CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT)
                 .set(CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE, CUDNN_CROSS_CORRELATION)
                 .set(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, static_cast<int64_t>(strides.size()))
                 .set(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, strides)
                 .set(CUDNN_ATTR_CONVOLUTION_DILATIONS, inTwoOrMore(call.dilations, 0, 1))
                 .set(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, inTwoOrMore(call.padBegin, 0, 0))
                 .set(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, inTwoOrMore(call.padEnd, 0, 0)));
  const OperationNames &names = operationNames[call.direction];
  finishOperation(addPart(names.type)
                      .set(names.geometry, geometry)
                      .set(names.input, input.descriptor)
                      .set(names.filter, filter.descriptor)
                      .set(names.output, output.descriptor)
                      .set(names.alpha, CUDNN_TYPE_FLOAT, 1.0F)
                      .set(names.beta, CUDNN_TYPE_FLOAT, 0.0F));
}

} // namespace allot::cuda
