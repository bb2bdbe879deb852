#include "frontend/lower/Resampling.h"

#include "frontend/lower/LengthResampling.h"
#include "frontend/lower/Tensors.h"

#include <llvm/ADT/Sequence.h>

#include <cmath>

namespace allot::frontend {
namespace {

constexpr int64_t maxTableEntries = int64_t{1} << 24;

/// A map's taps for one element of the result, each index once. A zero weight would turn an infinite
/// neighbour into NaN.
TapList distinctTaps(const AxisMap &map, int64_t outputIndex) {
  TapList listed, taps;
  map.taps(outputIndex, listed);
  for (const Tap &tap : listed) {
    if (!taps.empty() && taps.back().index == tap.index)
      taps.back().weight += tap.weight;
    else if (tap.weight != 0)
      taps.push_back(tap);
  }
  return taps;
}

AxisTaps tabulate(const AxisMap &map) {
  AxisTaps table{.axis = map.axis};
  for (int64_t outputIndex = 0; outputIndex < map.size; ++outputIndex)
    table.taps = std::max(table.taps, static_cast<int64_t>(distinctTaps(map, outputIndex).size()));
  for (int64_t outputIndex = 0; outputIndex < map.size; ++outputIndex) {
    TapList taps = distinctTaps(map, outputIndex);
    taps.resize(table.taps, {-1, 0});
    for (const Tap &tap : taps) {
      table.indices.push_back(static_cast<int32_t>(tap.index));
      table.weights.push_back(static_cast<float>(tap.weight));
    }
  }
  return table;
}

bool isPureGather(const AxisTaps &table) {
  return table.taps == 1 && llvm::all_of(table.weights, [](float weight) { return weight == 1; });
}

double sourceCoordinate(double outputIndex, double from, double to, std::optional<float> scale,
                        ResizeMode::Coordinates coordinates) {
  // Multiplying before dividing keeps whole results exact, on which nearest-neighbour rounding depends. So
  // does dividing in float, by a scale that was rounded to float: 4 / 0.8 must not fall short of 5.
  auto unscale = [&](double position) -> double {
    return scale ? static_cast<float>(position) / *scale : position * from / to;
  };
  switch (coordinates) {
  case ResizeMode::HalfPixel:
    return unscale(outputIndex + 0.5) - 0.5;
  case ResizeMode::HalfPixelSymmetric:
    return (from - unscale(to)) / 2 + unscale(outputIndex + 0.5) - 0.5;
  case ResizeMode::PytorchHalfPixel:
    return to > 1 ? unscale(outputIndex + 0.5) - 0.5 : 0;
  case ResizeMode::AlignCorners:
    return to > 1 ? outputIndex * (from - 1) / (to - 1) : 0;
  case ResizeMode::Asymmetric:
    return unscale(outputIndex);
  case ResizeMode::TfHalfPixel:
    return unscale(outputIndex + 0.5);
  }
  llvm_unreachable("unknown coordinates");
}

double roundCoordinate(double position, ResizeMode::Rounding rounding) {
  if (rounding == ResizeMode::Floor || rounding == ResizeMode::PreferCeil)
    return std::floor(rounding == ResizeMode::Floor ? position : position + 0.5);
  return std::ceil(rounding == ResizeMode::Ceil ? position : position - 0.5);
}

/// Keys' cubic convolution kernel.
double cubicWeight(double distance, double a) {
  if (distance <= 1)
    return ((a + 2) * distance - (a + 3)) * distance * distance + 1;
  return a * (((distance - 5) * distance + 8) * distance - 4);
}

void interpolate(double position, int64_t size, const ResizeMode &mode, TapList &taps) {
  auto inside = [&](double index) { return std::clamp<int64_t>(static_cast<int64_t>(index), 0, size - 1); };
  if (mode.filter == ResizeMode::Nearest) {
    taps.push_back({inside(roundCoordinate(position, mode.rounding)), 1});
    return;
  }
  int radius = mode.filter == ResizeMode::Cubic ? 2 : 1;
  double total = 0;
  for (int offset = 1 - radius; offset <= radius; ++offset) {
    double index = std::floor(position) + offset, distance = std::abs(index - position);
    if (mode.excludeOutside && (index < 0 || index >= static_cast<double>(size)))
      continue;
    taps.push_back(
        {inside(index), radius == 1 ? 1 - distance : cubicWeight(distance, mode.cubicCoefficient)});
    total += taps.back().weight;
  }
  for (Tap &tap : taps)
    tap.weight /= total;
}

AxisMap resizeMap(int64_t axis, int64_t from, int64_t to, std::optional<float> scale,
                  const ResizeMode &mode) {
  return {axis, to, 4, [=](int64_t outputIndex, TapList &taps) {
            double position = sourceCoordinate(static_cast<double>(outputIndex), static_cast<double>(from),
                                               static_cast<double>(to), scale, mode.coordinates);
            interpolate(position, from, mode, taps);
          }};
}

AxisMap padMap(int64_t axis, int64_t size, int64_t before, int64_t after, PadMode mode) {
  return {axis, before + size + after, 1, [=](int64_t outputIndex, TapList &taps) {
            int64_t index = outputIndex - before;
            if (mode != PadMode::Edge && size > 1) {
              int64_t period = mode == PadMode::Wrap ? size : 2 * (size - 1);
              index = llvm::mod(index, period);
              index = index < size ? index : period - index;
            }
            taps.push_back({std::clamp<int64_t>(index, 0, size - 1), 1});
          }};
}

} // namespace

Value applyAxisMaps(Builder &b, Value x, llvm::ArrayRef<AxisMap> maps) {
  std::vector<AxisTaps> tables;
  for (const AxisMap &map : maps) {
    if (b.failed())
      return x;
    Extent from = x->type.dim(map.axis).size;
    if (!from.isStatic())
      return b.fail("cannot resample the batch of " + x->type.str(), "leave that dimension as it is");
    if (std::min(from.scale, map.size) < 1 ||
        std::max(from.scale, (Extent(map.size) * map.maxTaps).scale) > maxTableEntries)
      return b.fail("cannot resample a dimension of " + from.str() + " to " + llvm::Twine(map.size),
                    "keep each size, times the window, between 1 and " + llvm::Twine(maxTableEntries));
    AxisTaps table = tabulate(map);
    if (isPureGather(table) && llvm::equal(table.indices, llvm::seq<int64_t>(0, from.scale)))
      continue;
    if (x->type.element != ElementType::F32 && isPureGather(table))
      x = take(b, x, integerVector(b, Ints(table.indices.begin(), table.indices.end())), map.axis);
    else
      tables.push_back(std::move(table));
  }
  return tables.empty() ? x : b.resample(x, tables);
}

Value resize(Builder &b, Value x, llvm::ArrayRef<AxisResize> axes, const ResizeMode &mode) {
  std::vector<AxisMap> maps;
  for (size_t i = 0; i < axes.size() && !b.failed(); ++i) {
    Extent from = x->type.dim(axes[i].axis).size, to = axes[i].size;
    if (!from.hasBatch() && (from.lengths || to.lengths))
      x = resizeAlongLength(b, x, axes[i], mode);
    else
      maps.push_back(resizeMap(axes[i].axis, from.scale, to.scale, axes[i].scale, mode));
  }
  return applyAxisMaps(b, x, maps);
}

Value padFromItself(Builder &b, Value x, llvm::ArrayRef<AxisPadding> axes, PadMode mode) {
  std::vector<AxisMap> maps;
  for (size_t i = 0; i < axes.size() && !b.failed(); ++i) {
    auto [axis, before, after] = axes[i];
    Extent size = x->type.dim(axis).size;
    if (!size.hasBatch() && (size.lengths || before.lengths || after.lengths))
      x = padAlongLength(b, x, axes[i], mode);
    else
      maps.push_back(padMap(axis, size.scale, before.scale, after.scale, mode));
  }
  return applyAxisMaps(b, x, maps);
}

} // namespace allot::frontend
