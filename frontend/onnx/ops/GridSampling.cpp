// GridSample as a weighted sum of gathers, one for each corner of a cell; and AffineGrid, which makes its
// grids.
#include "frontend/lower/Activations.h"
#include "frontend/lower/Tensors.h"
#include "frontend/lower/Windows.h"
#include "frontend/onnx/OnnxNode.h"

namespace allot::frontend {
namespace {

using enum ScalarOp;

constexpr size_t maxSpatialRank = 3;

enum class Filter : uint8_t { Linear, Nearest, Cubic };
enum class Padding : uint8_t { Zeros, Border, Reflection };

/// One term of the sum, for every point of the grid. A null weight is 1.
struct GridTap {
  Value index = nullptr, weight = nullptr, isInside = nullptr;
};

/// Turns coordinates along one axis of the input into taps. Gradients are PyTorch's, on the borders too.
struct AxisSampler {
  Builder &b;
  Filter filter;
  Padding padding;
  bool alignsCorners;
  double size;

  /// `coordinate` runs from -1 to 1 across the axis.
  std::vector<GridTap> taps(Value coordinate) const {
    Value shifted = b.apply(Add, coordinate, 1);
    Value position = alignsCorners ? b.scale(shifted, (size - 1) / 2)
                                   : b.scale(b.apply(Sub, b.scale(shifted, size), 1), 0.5);
    if (filter == Filter::Cubic)
      return cubicTaps(position);
    position = padded(position);
    if (filter == Filter::Nearest)
      return {tapAt(b.apply(Round, {position}), nullptr)};
    Value below = b.stopGradient(b.apply(Floor, {position})), above = b.apply(Add, below, 1);
    return {tapAt(below, b.sub(above, position)), tapAt(above, b.sub(position, below))};
  }

  /// Keys' cubic convolution, with a = -0.75. Each tap is padded on its own.
  std::vector<GridTap> cubicTaps(Value position) const {
    constexpr double a = -0.75;
    Value below = b.stopGradient(b.apply(Floor, {position})), fraction = b.sub(position, below);
    std::vector<GridTap> taps;
    for (int offset = -1; offset <= 2; ++offset) {
      Value distance = b.scale(b.apply(Sub, fraction, offset), offset > 0 ? -1 : 1);
      bool isNear = offset == 0 || offset == 1;
      Value weight = b.splatLike(distance, isNear ? a + 2 : a);
      for (double coefficient : isNear ? std::array{-a - 3, 0.0, 1.0} : std::array{-5 * a, 8 * a, -4 * a})
        weight = b.apply(Add, b.mul(weight, distance), coefficient);
      taps.push_back(tapAt(padded(b.apply(Add, below, offset)), weight));
    }
    return taps;
  }

  Value padded(Value position) const {
    if (padding == Padding::Zeros)
      return position;
    double start = alignsCorners ? 0 : -0.5, span = alignsCorners ? size - 1 : size;
    if (padding == Padding::Reflection && span > 0) {
      Value phase = b.apply(Rem, b.apply(Abs, {b.apply(Sub, position, start)}), 2 * span);
      Value returning = b.sub(b.splatLike(phase, 2 * span), phase);
      position = b.apply(Add, b.select(b.apply(LessEqual, phase, span), phase, returning), start);
    }
    return hardTanh(b, position, 0, size - 1);
  }

  GridTap tapAt(Value position, Value weight) const {
    Value isAfterStart = b.apply(LessEqual, {b.splatLike(position, 0), position});
    Value isInside = b.apply(And, {isAfterStart, b.apply(Less, position, size)});
    return {b.cast(b.mask(isInside, position), ElementType::I64), weight, isInside};
  }
};

/// Each pair of a tap of the earlier axes and one of the next axis, which has `size` elements.
std::vector<GridTap> outerProduct(Builder &b, llvm::ArrayRef<GridTap> earlier, llvm::ArrayRef<GridTap> next,
                                  int64_t size) {
  std::vector<GridTap> taps;
  for (const GridTap &outer : earlier)
    for (const GridTap &inner : next)
      taps.push_back({b.add(b.mul(outer.index, b.size(size, ElementType::I64)), inner.index),
                      inner.weight ? b.mul(outer.weight, inner.weight) : nullptr,
                      b.apply(And, {outer.isInside, inner.isInside})});
  return taps;
}

llvm::Expected<Value> lowerGridSample(OnnxNode &node, Builder &b) {
  Value x = node.input(0), grid = b.cast(node.input(1), x->type.element);
  // Opset 20 renamed two of the modes.
  ALLOT_ASSIGN(int mode, node.choice("mode", {"linear", "nearest", "cubic", "bilinear", "bicubic"}));
  constexpr std::array filters = {Filter::Linear, Filter::Nearest, Filter::Cubic, Filter::Linear,
                                  Filter::Cubic};
  ALLOT_ASSIGN(int padding, node.choice("padding_mode", {"zeros", "border", "reflection"}));
  Ints sizes = fixedSpatialSizes(b, x);
  ALLOT_TRY(b.takeError());
  int rank = x->type.rank();
  if (!isFloat(x->type.element) || sizes.size() > maxSpatialRank || grid->type.rank() != rank ||
      grid->type.dim(0) != x->type.dim(0) || grid->type.dim(-1).size != std::ssize(sizes))
    return node.fail("cannot sample " + x->type.str() + " at " + node.input(1)->type.str(),
                     "give it floats with 1 to 3 spatial dimensions, and a grid of [batch, space..., "
                     "coordinates]");

  std::vector<GridTap> taps;
  for (auto [axis, size] : llvm::enumerate(sizes)) {
    AxisSampler sampler{b, filters[mode], static_cast<Padding>(padding), node.flag("align_corners"),
                        static_cast<double>(size)};
    // The grid lists the innermost axis first.
    auto coordinate = static_cast<int64_t>(sizes.size() - 1 - axis);
    std::vector<GridTap> own = sampler.taps(selectIndex(b, grid, rank - 1, coordinate));
    taps = axis == 0 ? own : outerProduct(b, taps, own, size);
  }

  Value flat = b.reshape(
      x, {x->type.dim(0), x->type.dim(1), elementCount(llvm::ArrayRef(x->type.shape).drop_front(2))});
  Shape shape(llvm::ArrayRef(grid->type.shape).drop_back());
  shape.insert(shape.begin() + 1, x->type.dim(1));
  Value sum = nullptr;
  for (const GridTap &tap : taps) {
    // A gather gives 0 for an index out of range.
    Value index = b.select(tap.isInside, tap.index, b.splatLike(tap.index, -1));
    Value term = b.gather(flat, b.broadcastOver(index, shape, {1}), 2);
    if (tap.weight)
      term = b.mul(term, b.broadcastOver(b.mask(tap.isInside, tap.weight), shape, {1}));
    sum = sum ? b.add(sum, term) : term;
  }
  return sum;
}

llvm::Expected<Value> lowerAffineGrid(OnnxNode &node, Builder &b) {
  Value theta = node.input(0);
  ALLOT_ASSIGN(std::vector<Extent> sizes, node.extents(1));
  int64_t spatialRank = std::ssize(sizes) - 2;
  if (spatialRank < 1 || theta->type.shape != Shape{sizes[0], spatialRank, spatialRank + 1} ||
      !llvm::all_of(llvm::drop_begin(sizes), std::mem_fn(&Extent::isStatic)))
    return node.fail("cannot make a grid for " + shapeText(Shape(sizes.begin(), sizes.end())) + " from " +
                         theta->type.str(),
                     "give it [batch, 2, 3] for images, or [batch, 3, 4] for volumes");
  Shape shape = {sizes[0]};
  shape.append(sizes.begin() + 2, sizes.end());
  shape.emplace_back(spatialRank);
  auto column = [&](int64_t index) {
    return b.broadcast(selectIndex(b, theta, 2, index), shape, {0, spatialRank + 1});
  };
  Value grid = column(spatialRank);
  for (int64_t axis = 1; axis <= spatialRank; ++axis) {
    auto size = static_cast<double>(shape[axis].size.scale);
    Value centred = b.apply(Sub, b.cast(b.iota(shape, axis), theta->type.element), (size - 1) / 2);
    Value coordinate = b.scale(centred, 2 / std::max(node.flag("align_corners") ? size - 1 : size, 1.0));
    grid = b.add(grid, b.mul(coordinate, column(spatialRank - axis)));
  }
  return grid;
}

} // namespace

void addGridSamplingOperators(OperatorTable &table) {
  table["GridSample"] = {.lower = lowerGridSample, .limits = "Floats, with at most 3 spatial dimensions"};
  table["AffineGrid"] = {lowerAffineGrid, {1}};
}

} // namespace allot::frontend
