#include "frontend/lower/Tensors.h"
#include "frontend/onnx/OnnxNode.h"

namespace allot::frontend {
namespace {

/// Notes the first sign that the shape was made for another batch than the inputs declare.
void noteBakedShape(OnnxNode &node, const Builder &b, const TensorType &type, llvm::ArrayRef<Dim> shape) {
  std::optional<AxisAnnotations::BakedShape> &baked = node.annotations().bakedShape;
  Extent count = elementCount(shape);
  if (count.isStatic() && count.scale > 0 && count != type.elementCount())
    baked = {type.elementCount(), count, b.origin()};
  else if (!baked && count.isStatic() && count.scale < 0 && type.rank() > 0 && shape[0].size.scale > 0 &&
           shape[0] != type.dim(0))
    baked = {type.dim(0).size, shape[0].size, b.origin()};
}

llvm::Expected<Value> lowerReshape(OnnxNode &node, Builder &b) {
  const TensorType &type = node.input(0)->type;
  ALLOT_ASSIGN(std::vector<Extent> sizes, node.extents(1, "shape"));
  Shape shape(sizes.begin(), sizes.end());
  for (auto [dim, own] : llvm::zip(shape, type.shape))
    if (dim.size == 0 && !node.flag("allowzero"))
      dim = own;
  noteBakedShape(node, b, type, shape);
  if (Extent count = elementCount(shape); type.elementCount().lengths && !count.lengths && count.scale > 0)
    return node.fail("cannot reshape " + type.str() + " to " + shapeText(shape) +
                         ", which has one length baked in",
                     "give that dimension the size that it was exported at, or export it as a dynamic one");
  if (type.elementCount().hasBatch() && elementCount(shape).isStatic() && elementCount(shape).scale > 0)
    return node.fail(
        "cannot reshape " + type.str() + " to " + shapeText(shape) + ", which has one batch size baked in",
        "export with a symbolic batch and an example of two rows or more, and write that size as "
        "x.size(0) or -1");
  return reshapeInferring(b, node.input(0), shape);
}

llvm::Expected<Value> lowerFlatten(OnnxNode &node, Builder &b) {
  llvm::ArrayRef<Dim> shape = node.input(0)->type.shape;
  int64_t axis = node.integer("axis", 1);
  if (axis != node.input(0)->type.rank()) {
    ALLOT_ASSIGN(axis, node.axisAttribute(1));
  }
  return b.reshape(node.input(0),
                   {elementCount(shape.take_front(axis)), elementCount(shape.drop_front(axis))});
}

llvm::Expected<Value> lowerSqueeze(OnnxNode &node, Builder &b) {
  const TensorType &type = node.input(0)->type;
  ALLOT_ASSIGN(Ints listed, node.integers(1, "axes"));
  ALLOT_ASSIGN(Ints axes, node.axes(listed, type.rank()));
  for (int64_t axis : axes)
    if (!type.dim(axis).isOne())
      return node.fail("cannot squeeze axis " + llvm::Twine(axis) + " of " + type.str(),
                       "squeeze only dimensions of 1");
  for (int64_t axis = 0; listed.empty() && axis < type.rank(); ++axis) {
    if (Extent size = type.dim(axis).size; size.lengths && !isAlwaysAtMost(2, size))
      return node.fail("would squeeze axis " + llvm::Twine(axis) + " of " + type.str() +
                           " only at some lengths",
                       "name the axes to squeeze, or raise the least value of that length");
    if (type.dim(axis).isOne())
      axes.push_back(axis);
  }
  return node.annotations().squeeze(b, node.input(0), axes);
}

llvm::Expected<Value> lowerUnsqueeze(OnnxNode &node, Builder &b) {
  ALLOT_ASSIGN(Ints listed, node.integers(1, "axes"));
  ALLOT_ASSIGN(Ints axes, node.axes(listed, node.input(0)->type.rank() + std::ssize(listed)));
  llvm::sort(axes);
  return node.annotations().unsqueeze(b, node.input(0), axes);
}

llvm::Expected<Value> lowerTranspose(OnnxNode &node, Builder &b) {
  int rank = node.input(0)->type.rank();
  ALLOT_ASSIGN(Ints perm, node.axes(node.ints("perm", Ints(llvm::reverse(axesOf(rank)))), rank));
  return b.transpose(node.input(0), perm);
}

llvm::Expected<Value> lowerExpand(OnnxNode &node, Builder &b) {
  ALLOT_ASSIGN(std::vector<Extent> sizes, node.extents(1));
  return b.broadcastTo(node.input(0),
                       commonShape(b, {node.input(0)->type.shape, Shape(sizes.begin(), sizes.end())}));
}

llvm::Expected<Value> lowerTile(OnnxNode &node, Builder &b) {
  Value x = node.input(0);
  ALLOT_ASSIGN(std::vector<Extent> repeats, node.extents(1));
  if (repeats.size() != x->type.shape.size())
    return node.fail("has " + llvm::Twine(repeats.size()) + " repeats for " + x->type.str(),
                     "give one for each dimension");
  Shape repeated, result;
  Ints kept;
  for (auto [count, dim] : llvm::zip(repeats, x->type.shape)) {
    if (count != 1)
      repeated.emplace_back(count);
    kept.push_back(std::ssize(repeated));
    repeated.push_back(dim);
    result.emplace_back(count * dim.size);
  }
  return b.reshape(b.broadcast(x, repeated, kept), result);
}

llvm::Expected<Value> moveBlocks(OnnxNode &node, Builder &b, bool toSpace) {
  Value x = node.input(0);
  ALLOT_ASSIGN(int channelsOutermost, node.choice("mode", {"DCR", "CRD"}));
  Extent block = node.integer("blocksize");
  auto size = [&](int axis) { return x->type.dim(axis).size; };
  if (x->type.rank() != 4 || block.scale < 1 ||
      !(toSpace ? (block * block).divides(size(1)) : block.divides(size(2)) && block.divides(size(3))))
    return node.fail("cannot move blocks of " + block.str() + " in " + x->type.str(),
                     "give it [batch, channels, height, width] in whole blocks");
  Extent n = size(0), c = size(1), h = size(2), w = size(3);
  if (!toSpace) {
    x = b.transpose(b.reshape(x, {n, c, h / block, block, w / block, block}), {0, 3, 5, 1, 2, 4});
    return b.reshape(x, {n, c * block * block, h / block, w / block});
  }
  c = c / (block * block);
  x = channelsOutermost ? b.transpose(b.reshape(x, {n, c, block, block, h, w}), {0, 1, 4, 2, 5, 3})
                        : b.transpose(b.reshape(x, {n, block, block, c, h, w}), {0, 3, 4, 1, 5, 2});
  return b.reshape(x, {n, c, h * block, w * block});
}

} // namespace

void addShapeOperators(OperatorTable &table) {
  table["Reshape"] = {lowerReshape, {1}};
  table["Flatten"] = {lowerFlatten};
  table["Squeeze"] = {lowerSqueeze, {1}};
  table["Unsqueeze"] = {lowerUnsqueeze, {1}};
  table["Transpose"] = {lowerTranspose};
  table["Expand"] = {lowerExpand, {1}};
  table["Tile"] = {lowerTile, {1}};
  table["DepthToSpace"] = {[](OnnxNode &node, Builder &b) { return moveBlocks(node, b, /*toSpace=*/true); }};
  table["SpaceToDepth"] = {[](OnnxNode &node, Builder &b) { return moveBlocks(node, b, /*toSpace=*/false); }};
}

} // namespace allot::frontend
