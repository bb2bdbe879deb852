#include "ir/graph/ops/Define.h"

namespace allot::ops {

llvm::Error typeError(const Node &node, const llvm::Twine &problem, const llvm::Twine &remedy) {
  std::string operands;
  for (Value input : node.inputs)
    operands += (operands.empty() ? " to " : " and ") + input->type.str();
  return nodeError(*node.origin, "cannot apply " + node.op->name + operands + ": " + problem, remedy);
}

llvm::Error checkAxes(const Node &node, llvm::ArrayRef<int64_t> axes, int rank) {
  int64_t previous = -1;
  for (int64_t axis : axes) {
    if (axis <= previous || axis >= rank)
      return typeError(node, "axis " + llvm::Twine(axis) + " is repeated, out of order or out of range",
                       "name each axis once, in order, below " + llvm::Twine(rank));
    previous = axis;
  }
  return llvm::Error::success();
}

llvm::Error checkWholeAxis(const Node &node) {
  int64_t axis = node.attributes.integer("axis");
  ALLOT_TRY(checkAxes(node, axis, node.inputType(0).rank()));
  if (node.inputType(0).dim(axis).cut)
    return typeError(node, "its axis is split", "convert the operand first");
  return llvm::Error::success();
}

llvm::Error checkF32(const Node &node) {
  for (Value input : node.inputs)
    if (input->type.element != ElementType::F32)
      return typeError(node, "it works on f32 only", "cast the operands to float32");
  return llvm::Error::success();
}

llvm::Error checkLibraryTypes(const Node &node) {
  auto isHalf = [](Value input) { return input->type.element == ElementType::BF16; };
  return llvm::all_of(node.inputs, isHalf) ? llvm::Error::success() : checkF32(node);
}

Shape dropAxes(llvm::ArrayRef<Dim> shape, llvm::ArrayRef<int64_t> axes) {
  Shape kept;
  for (int64_t axis : axesOf(static_cast<int>(shape.size()), axes))
    kept.push_back(shape[axis]);
  return kept;
}

KernelIndex splice(Index index, int64_t axis, int64_t count, Index middle) {
  KernelIndex result(index.take_front(axis));
  llvm::append_range(result, middle);
  llvm::append_range(result, index.drop_front(axis + count));
  return result;
}

FactorRule axisFactors(const Node &node, llvm::ArrayRef<int64_t> except) {
  FactorRule rule;
  for (int64_t axis : axesOf(node.type.rank(), except)) {
    FactorSite site{static_cast<int>(axis)};
    Factor &factor = rule.emplace_back(Factor{.size = node.type.dim(axis).size, .result = site});
    for (Value input : node.inputs)
      factor.operands.push_back(input->type.rank() == node.type.rank() ? std::optional(site) : std::nullopt);
  }
  return rule;
}

FactorRule reductionFactors(const Node &node, llvm::ArrayRef<int64_t> axes) {
  FactorRule rule;
  int kept = 0;
  for (int axis = 0; axis < node.inputType(0).rank(); ++axis) {
    Factor &factor =
        rule.emplace_back(Factor{.size = node.inputType(0).dim(axis).size, .operands = {FactorSite{axis}}});
    if (!llvm::is_contained(axes, axis))
      factor.result = FactorSite{kept++};
  }
  return rule;
}

Attributes windowAttributes(const Window &window) {
  Attributes attributes;
  attributes.setInts("strides", window.strides).setInts("dilations", window.dilations);
  attributes.setInts("pad_begin", window.padBegin).setInts("pad_end", window.padEnd);
  return attributes;
}

Window windowOf(const Node &node) {
  auto list = [&](llvm::StringRef name) { return Ints(node.attributes.ints(name)); };
  return {list("strides"), list("dilations"), list("pad_begin"), list("pad_end")};
}

llvm::Expected<Shape> slideWindow(const Node &node, const TensorType &input, llvm::ArrayRef<int64_t> size) {
  constexpr int64_t largestSetting = 1 << 24;
  Window window = windowOf(node);
  if (input.rank() < 3 || input.rank() > 5 || std::ssize(size) != input.rank() - 2)
    return typeError(
        node, "it needs a batch axis, a channel axis and 1 to 3 spatial axes, as many as its window has");
  auto isValid = [&](llvm::ArrayRef<int64_t> settings, int64_t least) {
    return settings.size() == size.size() &&
           llvm::all_of(settings, [&](int64_t value) { return value >= least && value <= largestSetting; });
  };
  if (!isValid(size, 1) || !isValid(window.strides, 1) || !isValid(window.dilations, 1) ||
      !isValid(window.padBegin, 0) || !isValid(window.padEnd, 0))
    return typeError(node, "its window is malformed",
                     "give each spatial axis a positive size, stride and dilation, and padding of 0 or more");
  Shape positions;
  for (size_t i = 0; i < size.size(); ++i) {
    const Dim &dim = input.shape[i + 2];
    if (dim.cut || dim.size.hasBatch())
      return typeError(node, "a spatial axis is split or depends on the batch");
    int64_t span = window.dilations[i] * (size[i] - 1) + 1;
    Extent padded = *addExtents(dim.size, window.padBegin[i] + window.padEnd[i]);
    if (!isAlwaysAtMost(span, padded) || !isAlwaysAtMost(1, dim.size))
      return typeError(
          node, "its window spans " + llvm::Twine(span) + ", but the padded input only " + padded.str(),
          padded.lengths ? "raise the least value of that length"
                         : "use a larger input, more padding or a smaller window");
    positions.emplace_back(*divideExtents(*addExtents(padded, window.strides[i] - span), window.strides[i]));
  }
  return positions;
}

} // namespace allot::ops
