#include "frontend/lower/Resampling.h"
#include "frontend/lower/Tensors.h"
#include "frontend/onnx/OnnxNode.h"

#include <cmath>

namespace allot::frontend {
namespace {

/// What a scale makes of a length. Nothing unless the product is exact in float, and the size either always
/// changes or never does.
std::optional<Extent> scaleLength(Extent length, const SymbolicScalar &scale) {
  std::optional<SymbolicScalar> product =
      evaluate(ScalarOp::Mul, {SymbolicScalar::of(length, scale.scale.type), scale}, scale.scale.type);
  std::optional<SymbolicScalar> size =
      product ? evaluate(ScalarOp::Cast, {*product}, ElementType::I64) : std::nullopt;
  std::optional<Extent> growth = size ? subtractExtents(size->extent(), length) : std::nullopt;
  if (!growth || (growth != 0 && !isAlwaysAtMost(1, *growth) && !isAlwaysAtMost(*growth, -1)))
    return std::nullopt;
  return size->extent();
}

llvm::Expected<ResizeMode> resizeModeOf(const OnnxNode &node) {
  ResizeMode mode{.cubicCoefficient = node.real("cubic_coeff_a", -0.75),
                  .excludeOutside = node.flag("exclude_outside")};
  ALLOT_ASSIGN(int filter, node.choice("mode", {"nearest", "linear", "cubic"}));
  mode.filter = static_cast<ResizeMode::Filter>(filter);
  if (node.opset() < 11)
    return mode;
  if (node.flag("antialias"))
    return node.fail("antialiasing is not supported", "resize with antialias=False");
  ALLOT_TRY(node.choice("keep_aspect_ratio_policy", {"stretch"}).takeError());
  ALLOT_ASSIGN(int coordinates, node.choice("coordinate_transformation_mode",
                                            {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel",
                                             "align_corners", "asymmetric", "tf_half_pixel_for_nn"}));
  ALLOT_ASSIGN(int rounding,
               node.choice("nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"}));
  mode.coordinates = static_cast<ResizeMode::Coordinates>(coordinates);
  mode.rounding = static_cast<ResizeMode::Rounding>(rounding);
  return mode;
}

llvm::Expected<Value> lowerResize(OnnxNode &node, Builder &b) {
  Value x = node.input(0);
  ALLOT_ASSIGN(ResizeMode mode, resizeModeOf(node));
  ALLOT_ASSIGN(Ints axes, node.axes(node.ints("axes", axesOf(x->type.rank())), x->type.rank()));
  ALLOT_ASSIGN(std::vector<Extent> sizes, node.extents(3));
  ALLOT_ASSIGN(std::vector<SymbolicScalar> scales, node.numbers(node.opset() < 11 ? 1 : 2));
  for (float scale : node.reals("scales"))
    scales.push_back({Scalar::fromReal(ElementType::F32, scale)});
  if ((sizes.empty() ? scales.size() : sizes.size()) != axes.size())
    return node.fail("needs " + llvm::Twine(axes.size()) + " scales or sizes", "give one for each axis");

  std::vector<AxisResize> resized;
  bool changesSize = false;
  for (auto [position, axis] : llvm::enumerate(axes)) {
    Extent from = x->type.dim(axis).size, to = from;
    std::optional<float> scale;
    if (sizes.empty()) {
      scale = static_cast<float>(scales[position].scale.toReal());
      // In float, as ONNX Runtime has it: 10 times the float nearest to 0.7 is then 7, and not just below.
      to = {Scalar::fromReal(ElementType::I64, static_cast<float>(from.scale) * *scale).integer,
            from.batchPower + scales[position].batchPower};
      if (from.lengths || scales[position].lengths) {
        std::optional<Extent> scaled =
            scales[position].isStatic() ? scaleLength(from, scales[position]) : std::nullopt;
        if (!scaled)
          return node.fail(
              "its scale does not turn " + from.str() + " into one formula over the ranges of --dim",
              "resize to a size, or by a whole number, a half or the like; or give that dimension one size");
        to = *scaled;
      }
    } else {
      to = sizes[position];
    }
    if (to == from && scale.value_or(1) == 1)
      continue;
    if (to.hasBatch())
      return node.fail("cannot resize " + from.str() + " to a size that depends on the batch",
                       "leave the batch as it is");
    resized.push_back({axis, to, scale});
    changesSize = changesSize || to != from;
  }
  std::ranges::sort(resized, {}, &AxisResize::axis);
  // ONNX Runtime and PyTorch both copy a tensor whose scales are too near 1 to change its shape.
  return changesSize ? resize(b, x, resized, mode) : x;
}

llvm::Expected<Value> lowerPad(OnnxNode &node, Builder &b) {
  Value x = node.input(0);
  ALLOT_ASSIGN(int mode, node.choice("mode", {"constant", "reflect", "edge", "wrap"}));
  ALLOT_ASSIGN(std::vector<Extent> pads, node.extents(1, "pads"));
  ALLOT_ASSIGN(Ints listed, node.integers(3));
  ALLOT_ASSIGN(Ints axes, node.axes(node.input(3) ? listed : axesOf(x->type.rank()), x->type.rank()));
  auto isOutOfRange = [](Extent pad) { return pad.at(1) < -maxElementScale || pad.at(1) > maxElementScale; };
  if (llvm::any_of(pads, std::mem_fn(&Extent::hasBatch)))
    return node.integers(1).takeError();
  if (pads.size() != 2 * axes.size() || llvm::any_of(pads, isOutOfRange))
    return node.fail("cannot pad " + x->type.str() + " by " + shapeText(Shape(pads.begin(), pads.end())),
                     "give a count for the start of each axis, then one for the end of each");

  Value fill = node.input(2) ? b.reshape(node.input(2), {})
                             : b.splat(Scalar::fromReal(x->type.element, node.real("value")));
  std::vector<AxisPadding> padded;
  for (auto [position, axis] : llvm::enumerate(axes)) {
    Extent before = pads[position], after = pads[position + axes.size()];
    if (mode == 0)
      x = padWith(b, x, axis, before, after, fill);
    else if (before != 0 || after != 0)
      padded.push_back({axis, before, after});
  }
  std::ranges::sort(padded, {}, &AxisPadding::axis);
  return mode == 0 ? x : padFromItself(b, x, padded, static_cast<PadMode>(mode - 1));
}

} // namespace

void addResizeOperators(OperatorTable &table) {
  table["Resize"] = table["Upsample"] = {
      .lower = lowerResize,
      .constantInputs = {1, 2, 3},
      .limits = "Not along the batch. No antialiasing, `tf_crop_and_resize` or `keep_aspect_ratio_policy`. "
                "`align_corners` uses the rounded size, as PyTorch does"};
  table["Pad"] = {.lower = lowerPad, .constantInputs = {1, 2, 3}, .limits = "Not along the batch"};
}

} // namespace allot::frontend
