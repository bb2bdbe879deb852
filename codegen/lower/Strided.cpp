#include "codegen/lower/Strided.h"

#include "ir/graph/Builder.h"
#include "ir/graph/Ops.h"
#include "ir/graph/ReshapeGroups.h"

namespace allot {
namespace {

/// The stride of `axes` taken as one; empty unless each steps over exactly the next.
std::optional<plan::Size> joinedStride(llvm::ArrayRef<int> axes, const plan::Sizes &strides,
                                       const plan::Sizes &extents) {
  for (size_t i = 0; i + 1 < axes.size(); ++i)
    if (strides[axes[i]] != strides[axes[i + 1]] * extents[axes[i + 1]])
      return std::nullopt;
  return axes.empty() ? plan::Size() : strides[axes.back()];
}

std::optional<plan::Sizes> reshapeStrides(const Node &view, const plan::Sizes &strides, SizeTable &sizes) {
  plan::Sizes from = sizes.localSizes(view.inputs[0]), to = sizes.localSizes(&view), result(to.size());
  for (const ReshapeGroup &group : reshapeGroups(view.inputType(0).shape, view.type.shape)) {
    std::optional<plan::Size> stride = joinedStride(group.from, strides, from);
    if (!stride)
      return std::nullopt;
    for (int axis : llvm::reverse(group.to)) {
      result[axis] = *stride;
      *stride *= to[axis];
    }
  }
  return result;
}

} // namespace

AxisOrder rowMajor(int rank) { return axesOf(rank); }

AxisOrder channelsLast(int rank) {
  AxisOrder order = axesOf(rank, 1);
  if (rank > 1)
    order.push_back(1);
  return order;
}

Strided denseStrides(Value value, const AxisOrder &order, SizeTable &sizes) {
  Strided strided{.base = value, .strides = plan::Sizes(order.size())};
  plan::Size stride = 1;
  for (int64_t axis : llvm::reverse(order)) {
    strided.strides[axis] = stride;
    stride *= sizes.localSize(value->type.dim(axis), value->group);
  }
  return strided;
}

std::optional<Strided> viewStrides(const Node &view, const Strided &operand, SizeTable &sizes) {
  Strided result = operand;
  if (view.is(ops::transpose)) {
    for (auto [stride, axis] : llvm::zip(result.strides, view.attributes.ints("perm")))
      stride = operand.strides[axis];
  } else if (view.is(ops::broadcast)) {
    result.strides.assign(view.type.rank(), 0);
    for (auto [stride, axis] : llvm::zip(operand.strides, view.attributes.ints("axes")))
      result.strides[axis] = stride;
  } else if (view.is(ops::slice) && view.attributes.integer("step") > 0) {
    plan::Size &stride = result.strides[view.attributes.integer("axis")];
    Dim before = view.type.dim(view.attributes.integer("axis"));
    before.size = view.attributes.extent("start");
    result.offset += stride * sizes.localSize(before, view.group);
    stride *= view.attributes.integer("step");
  } else if (view.is(ops::reshape)) {
    std::optional<plan::Sizes> strides = reshapeStrides(view, operand.strides, sizes);
    if (!strides)
      return std::nullopt;
    result.strides = std::move(*strides);
  } else if (!view.is(ops::stopGradient)) {
    return std::nullopt;
  }
  return result;
}

std::optional<AxisOrder> denseOrderOf(Value value, const Strided &strided, SizeTable &sizes) {
  if (strided.offset != 0 || value->type.elementCount() != strided.base->type.elementCount())
    return std::nullopt;
  AxisOrder order, left;
  for (int axis = 0; axis < value->type.rank(); ++axis)
    (value->type.dim(axis).isOne() || value->type.elementCount() == 0 ? order : left).push_back(axis);
  size_t outermost = order.size();
  for (plan::Size stride = 1; !left.empty();) {
    int64_t *next = llvm::find_if(left, [&](int64_t axis) { return strided.strides[axis] == stride; });
    if (next == left.end())
      return std::nullopt;
    stride *= sizes.localSize(value->type.dim(*next), value->group);
    order.insert(order.begin() + outermost, *next);
    left.erase(next);
  }
  return order;
}

bool isDenseIn(Value value, const Strided &strided, const AxisOrder &order, SizeTable &sizes) {
  plan::Sizes expected = denseStrides(value, order, sizes).strides;
  return llvm::all_of(order, [&](int64_t axis) {
    return value->type.dim(axis).isOne() || strided.strides[axis] == expected[axis];
  });
}

std::optional<plan::Size> batchStrideOf(Value value, const Strided &strided, SizeTable &sizes) {
  llvm::SmallVector<int, 4> axes;
  for (int axis = 0; axis < value->type.rank() - 2; ++axis)
    if (!value->type.dim(axis).isOne())
      axes.push_back(axis);
  return joinedStride(axes, strided.strides, sizes.localSizes(value));
}

} // namespace allot
