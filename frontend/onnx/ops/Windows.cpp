#include "frontend/lower/Windows.h"

#include "frontend/lower/Layers.h"
#include "frontend/lower/Tensors.h"
#include "frontend/onnx/OnnxNode.h"

namespace allot::frontend {
namespace {

enum AutoPad : uint8_t { NotSet, Valid, SameUpper, SameLower };

struct NodeWindow : SlidingWindow {
  AutoPad autoPad = NotSet;

  bool keepsSize() const { return autoPad >= SameUpper; }
  /// An odd element goes at the end for SAME_UPPER, and otherwise at the start.
  void splitPadding(size_t axis, int64_t total) {
    window.padBegin[axis] = autoPad == SameUpper ? total / 2 : total - total / 2;
    window.padEnd[axis] = total - window.padBegin[axis];
  }
};

/// The window as its attributes state it, checked against the first input.
llvm::Expected<NodeWindow> statedWindow(OnnxNode &node, Builder &b, Value filter) {
  Value x = node.input(0);
  size_t rank = spatialSizes(b, x).size();
  ALLOT_ASSIGN(int autoPad, node.choice("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"}));
  Ints size = node.ints("kernel_shape");
  if (filter) {
    Ints own = filter->type.rank() == x->type.rank() ? fixedSpatialSizes(b, filter) : Ints();
    if (own.empty() || (!size.empty() && size != own))
      return node.fail("the filter " + filter->type.str() + " does not fit the input " + x->type.str() +
                           " and kernel_shape",
                       "give the filter the input's rank, and kernel_shape its last dimensions");
    size = own;
  }
  Ints ones(rank, 1), zeros(2 * rank, 0), pads = autoPad == NotSet ? node.ints("pads", zeros) : zeros;
  llvm::ArrayRef<int64_t> both = pads;
  NodeWindow stated{{size,
                     {node.ints("strides", ones), node.ints("dilations", ones),
                      Ints(both.take_front(both.size() / 2)), Ints(both.drop_front(both.size() / 2))}},
                    static_cast<AutoPad>(autoPad)};
  checkWindow(b, x, stated);
  ALLOT_TRY(b.takeError());
  return stated;
}

llvm::Expected<NodeWindow> windowOf(OnnxNode &node, Builder &b, Value filter = nullptr) {
  ALLOT_ASSIGN(NodeWindow sliding, statedWindow(node, b, filter));
  if (sliding.keepsSize())
    for (auto [axis, size] : llvm::enumerate(spatialSizes(b, node.input(0)))) {
      int64_t stride = sliding.window.strides[axis];
      Extent covered = *divideExtents(*addExtents(size, stride - 1), stride) * stride;
      Extent total = *subtractExtents(*addExtents(covered, sliding.span(axis) - stride), size);
      if (!total.isStatic() && !isAlwaysAtMost(total, 0))
        return node.fail(
            "its SAME padding changes with " + size.str(),
            "give that dimension a range in steps of all its strides, such as --dim NAME=64..512:32");
      sliding.splitPadding(axis, total.isStatic() ? std::max<int64_t>(total.scale, 0) : 0);
    }
  return sliding;
}

llvm::Expected<Value> lowerConv(OnnxNode &node, Builder &b) {
  ALLOT_ASSIGN(NodeWindow sliding, windowOf(node, b, node.input(1)));
  return convolution(b, node.input(0), node.input(1), node.input(2), sliding, node.integer("group", 1));
}

llvm::Expected<Value> lowerConvTranspose(OnnxNode &node, Builder &b) {
  ALLOT_ASSIGN(NodeWindow sliding, statedWindow(node, b, node.input(1)));
  // The padding depends on the sizes only where `output_shape` is stated.
  Ints sizes = node.has("output_shape") ? fixedSpatialSizes(b, node.input(0)) : Ints(sliding.size.size(), 1);
  Ints extra = node.ints("output_padding", Ints(sizes.size(), 0)), wanted = node.ints("output_shape");
  if (wanted.size() == sizes.size() + 2)
    wanted.erase(wanted.begin(), wanted.begin() + 2);
  auto isOutOfRange = [](int64_t value) { return value < 0 || value > maxElementScale; };
  if (extra.size() != sizes.size() || (!wanted.empty() && wanted.size() != sizes.size()) ||
      llvm::any_of(llvm::concat<int64_t>(extra, wanted), isOutOfRange))
    return node.fail("its output_padding or output_shape does not fit " + node.input(0)->type.str(),
                     "give one size for each spatial dimension");
  if (!wanted.empty() || sliding.keepsSize())
    for (auto [axis, size] : llvm::enumerate(sizes)) {
      int64_t stride = sliding.window.strides[axis];
      int64_t excess = (size - 1) * stride + sliding.span(axis) + extra[axis] -
                       (wanted.empty() ? size * stride : wanted[axis]);
      sliding.splitPadding(axis, std::max<int64_t>(excess, 0));
      extra[axis] += std::max<int64_t>(-excess, 0);
    }
  return transposedConvolution(b, node.input(0), node.input(1), node.input(2), sliding, extra,
                               node.integer("group", 1));
}

llvm::Expected<Value> lowerMaxPool(OnnxNode &node, Builder &b) {
  ALLOT_ASSIGN(NodeWindow sliding, windowOf(node, b));
  Value pooled = maxPool(b, node.input(0), sliding, node.flag("ceil_mode"));
  if (node.hasOutput(1)) {
    Ints order = axesOf(node.input(0)->type.rank());
    if (node.flag("storage_order"))
      std::reverse(order.begin() + 2, order.end());
    node.setOutput(1, {maxPoolIndices(b, pooled, order)});
  }
  return pooled;
}

llvm::Expected<Value> lowerAveragePool(OnnxNode &node, Builder &b) {
  ALLOT_ASSIGN(NodeWindow sliding, windowOf(node, b));
  return averagePool(b, node.input(0), sliding, node.flag("ceil_mode"), node.flag("count_include_pad"));
}

llvm::Expected<Value> lowerGlobalAveragePool(OnnxNode &node, Builder &b) {
  return adaptiveAveragePool(b, node.input(0), Ints(spatialSizes(b, node.input(0)).size(), 1));
}

llvm::Expected<Value> lowerGlobalMaxPool(OnnxNode &node, Builder &b) {
  requireChannels(b, node.input(0), 1);
  Ints axes = axisRange(2, node.input(0)->type.rank());
  return unsqueeze(b, b.reduce(ReduceKind::Max, node.input(0), axes), axes);
}

} // namespace

void addWindowOperators(OperatorTable &table) {
  table["Conv"] = {lowerConv};
  table["ConvTranspose"] = {lowerConvTranspose};
  table["MaxPool"] = {lowerMaxPool};
  table["AveragePool"] = {lowerAveragePool};
  table["GlobalAveragePool"] = {lowerGlobalAveragePool};
  table["GlobalMaxPool"] = {lowerGlobalMaxPool};
}

} // namespace allot::frontend
