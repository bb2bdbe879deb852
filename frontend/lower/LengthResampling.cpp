#include "frontend/lower/LengthResampling.h"

#include "frontend/lower/Tensors.h"

namespace allot::frontend {
namespace {

using enum ScalarOp;

bool requireElements(Builder &b, Value x, Extent size) {
  if (!isAlwaysAtMost(1, size))
    b.fail("cannot resample " + x->type.str() + " where " + size.str() + " is 0",
           "raise the least value in the range of --dim");
  return !b.failed();
}

/// Where in the operand each element of the result lies, as F64.
Value sourceCoordinates(Builder &b, Extent fromSize, const AxisResize &resize, ResizeMode::Coordinates kind) {
  constexpr ElementType real = ElementType::F64;
  Value index = b.cast(b.iota({resize.size}, 0), real), from = b.size(fromSize, real),
        to = b.size(resize.size, real);
  auto unscale = [&](Value position) {
    return resize.scale ? b.cast(b.apply(Div, b.cast(position, ElementType::F32), *resize.scale), real)
                        : b.div(b.mul(position, from), to);
  };
  Value centre = unscale(b.apply(Add, index, 0.5)), halfPixel = b.apply(Sub, centre, 0.5);
  Value last = b.apply(Sub, to, 1);
  switch (kind) {
  case ResizeMode::HalfPixel:
    return halfPixel;
  case ResizeMode::HalfPixelSymmetric:
    return b.apply(Sub, b.add(b.scale(b.sub(from, unscale(to)), 0.5), centre), 0.5);
  case ResizeMode::PytorchHalfPixel:
    return b.mul(halfPixel, b.apply(Min, last, 1));
  case ResizeMode::AlignCorners:
    return b.div(b.mul(index, b.apply(Sub, from, 1)), b.apply(Max, last, 1));
  case ResizeMode::Asymmetric:
    return unscale(index);
  case ResizeMode::TfHalfPixel:
    return centre;
  }
  llvm_unreachable("unknown coordinates");
}

Value roundCoordinates(Builder &b, Value position, ResizeMode::Rounding rounding) {
  if (rounding == ResizeMode::Floor || rounding == ResizeMode::PreferCeil)
    return b.apply(Floor, {rounding == ResizeMode::Floor ? position : b.apply(Add, position, 0.5)});
  return b.apply(Ceil, {rounding == ResizeMode::Ceil ? position : b.apply(Sub, position, 0.5)});
}

/// Keys' cubic convolution kernel, where `distance` is at most 1 if `isNear`, and otherwise at least 1.
Value cubicWeights(Builder &b, Value distance, bool isNear, double a) {
  Value weight = b.splatLike(distance, isNear ? a + 2 : a);
  for (double coefficient : isNear ? std::array{-a - 3, 0.0, 1.0} : std::array{-5 * a, 8 * a, -4 * a})
    weight = b.apply(Add, b.mul(weight, distance), coefficient);
  return weight;
}

Value clampInto(Builder &b, Value index, Extent size) {
  return b.apply(Min, {b.apply(Max, index, 0), b.size(*subtractExtents(size, 1), index->type.element)});
}

} // namespace

Value resizeAlongLength(Builder &b, Value x, const AxisResize &resize, const ResizeMode &mode) {
  Extent size = x->type.dim(resize.axis).size;
  if (!requireElements(b, x, size) || !requireElements(b, x, resize.size))
    return x;
  auto takeAt = [&](Value index) {
    return take(b, x, b.cast(clampInto(b, index, size), ElementType::I64), resize.axis);
  };
  Value position = sourceCoordinates(b, size, resize, mode.coordinates);
  if (mode.filter == ResizeMode::Nearest)
    return takeAt(roundCoordinates(b, position, mode.rounding));
  if (!isFloat(x->type.element))
    return b.fail("cannot interpolate " + x->type.str(), "cast it to float32");

  int radius = mode.filter == ResizeMode::Cubic ? 2 : 1;
  llvm::SmallVector<std::pair<Value, Value>, 4> taps;
  Value total = nullptr;
  for (int offset = 1 - radius; offset <= radius; ++offset) {
    Value index = b.apply(Add, b.apply(Floor, {position}), offset),
          distance = b.apply(Abs, {b.sub(index, position)});
    Value weight = radius == 1 ? b.sub(b.splatLike(distance, 1), distance)
                               : cubicWeights(b, distance, offset == 0 || offset == 1, mode.cubicCoefficient);
    if (mode.excludeOutside)
      weight = b.mask(b.equal(index, clampInto(b, index, size)), weight);
    taps.emplace_back(index, weight);
    total = total ? b.add(total, weight) : weight;
  }
  Value sum = nullptr;
  for (auto [index, weight] : taps) {
    Value values = takeAt(index);
    weight = b.broadcast(b.cast(b.div(weight, total), x->type.element), values->type.shape, {resize.axis});
    // A zero weight would turn an infinite neighbour into NaN.
    Value term = b.select(b.apply(Equal, weight, 0), weight, b.mul(weight, values));
    sum = sum ? b.add(sum, term) : term;
  }
  return sum;
}

Value padAlongLength(Builder &b, Value x, const AxisPadding &padding, PadMode mode) {
  constexpr ElementType integer = ElementType::I64;
  Extent size = x->type.dim(padding.axis).size;
  if (!requireElements(b, x, size))
    return x;
  Extent padded = *addExtents(size, *addExtents(padding.before, padding.after));
  Value index = b.sub(b.iota({padded}, 0), b.size(padding.before, integer));
  if (mode != PadMode::Edge) {
    Value period =
        b.apply(Max, b.size(mode == PadMode::Wrap ? size : *subtractExtents(size, 1) * 2, integer), 1);
    index = b.apply(Rem, {b.add(b.apply(Rem, {index, period}), period), period});
    index = b.select(b.less(index, b.size(size, integer)), index, b.sub(period, index));
  }
  return take(b, x, clampInto(b, index, size), padding.axis);
}

} // namespace allot::frontend
