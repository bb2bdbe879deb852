#include "runtime/cuda/RepaddedConvolution.h"

#include "ir/plan/Views.h"
#include "runtime/cuda/ConvolutionGraph.h"

#include <llvm/Support/MathExtras.h>

namespace allot::cuda {
namespace {

using PerAxis = llvm::SmallVector<int64_t, 4>;

/// The extents of a channels-last tensor in the order of its memory.
PerAxis memoryOrderOf(const plan::View &view) {
  PerAxis extents(plan::valuesOf(view.extents));
  std::rotate(extents.begin() + 1, extents.begin() + 2, extents.end());
  return extents;
}

PerAxis denseStrides(const PerAxis &extents) {
  PerAxis strides(extents.size(), 1);
  for (size_t axis = extents.size() - 1; axis > 0; --axis)
    strides[axis - 1] = strides[axis] * extents[axis];
  return strides;
}

} // namespace

RepaddedConvolution::RepaddedConvolution(const plan::Convolution &original, ElementType type,
                                         plan::Precision precision)
    : repadded(original), input(original.input), type(type), margins(original.strides.size(), 0) {
  if (mayUseTensorCores(precision, type))
    return;
  for (size_t axis = 0; axis < margins.size(); ++axis) {
    int64_t &begin = repadded.padBegin[axis], &end = repadded.padEnd[axis];
    int64_t extent = input.extents[axis + 2].value(), stride = original.strides[axis];
    int64_t span = original.dilations[axis] * (original.filter.extents[axis + 2].value() - 1) + 1;
    // A stride can leave slack after the last window, so that the padding there does not matter.
    int64_t slack = extent + 2 * begin - span - (original.output.extents[axis + 2].value() - 1) * stride;
    if (slack >= 0 && slack < stride) {
      end = begin;
      continue;
    }
    margins[axis] = std::max<int64_t>(begin - end, 0);
    repadded.input.extents[axis + 2] = extent + std::abs(begin - end);
    repadded.input.offset = 0;
    begin = end = std::min(begin, end);
  }
}

int64_t RepaddedConvolution::copyBytes() const {
  if (repadded.input.extents == input.extents)
    return 0;
  return static_cast<int64_t>(
      llvm::alignTo(plan::elementCount(repadded.input.extents) * sizeInBytes(type), plan::bufferAlignment));
}

plan::LocalTransfer RepaddedConvolution::transfer() const {
  PerAxis extents = memoryOrderOf(input);
  plan::Location from{
      .buffer = input.buffer, .offset = input.offset.value(), .strides = denseStrides(extents)};
  plan::Location to{.strides = denseStrides(memoryOrderOf(repadded.input))};
  for (size_t axis = 0; axis < margins.size(); ++axis)
    to.offset += margins[axis] * to.strides[axis + 1];
  if (repadded.direction == plan::Convolution::BackwardData)
    std::swap(from, to);
  return {.type = type, .extents = extents, .sources = {from}, .destination = to};
}

} // namespace allot::cuda
