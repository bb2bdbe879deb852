#include "frontend/lower/Windows.h"

#include "frontend/lower/Layers.h"
#include "frontend/lower/Resampling.h"
#include "frontend/lower/Tensors.h"
#include "ir/graph/Ops.h"

#include <llvm/Support/FormatVariadic.h>

namespace allot::frontend {
namespace {

constexpr int64_t maxWindowEntry = int64_t{1} << 20;

bool checkEntries(Builder &b, llvm::StringRef what, llvm::ArrayRef<int64_t> values, size_t count,
                  int64_t least) {
  auto isInRange = [&](int64_t value) { return value >= least && value <= maxWindowEntry; };
  if (values.size() != count || !llvm::all_of(values, isInRange))
    b.fail(llvm::formatv("cannot use [{0:$[,]}] as the {1}", llvm::make_range(values.begin(), values.end()),
                         what),
           llvm::formatv("give one value from {0} to {1} for each of the {2} spatial dimensions", least,
                         maxWindowEntry, count));
  return !b.failed();
}

/// The padding at the end with which rounding down gives the places of ceil mode. There the last may overhang
/// the padding, but it must start before the padding does.
int64_t ceilModePadding(const SlidingWindow &sliding, size_t axis) {
  int64_t padding = sliding.window.padEnd[axis];
  return std::clamp(sliding.span(axis) - 1, padding - 1, padding + sliding.window.strides[axis] - 1);
}

/// How many places the window takes on each axis.
llvm::SmallVector<Extent, 3> outputSizes(Builder &b, Value x, const SlidingWindow &sliding, bool ceilMode) {
  llvm::SmallVector<Extent, 3> counts;
  if (!checkWindow(b, x, sliding))
    return counts;
  const Window &window = sliding.window;
  for (auto [axis, size] : llvm::enumerate(spatialSizes(b, x))) {
    int64_t stride = window.strides[axis];
    int64_t padding =
        window.padBegin[axis] + (ceilMode ? ceilModePadding(sliding, axis) : window.padEnd[axis]);
    counts.push_back(*divideExtents(*addExtents(size, padding - sliding.span(axis) + stride), stride));
    if (!isAlwaysAtMost(1, counts.back()))
      b.fail("a window of " + llvm::Twine(sliding.span(axis)) + " does not fit in " + x->type.str() +
                 (size.lengths ? " at every length" : ""),
             size.lengths ? "raise the least value in the range of --dim"
                          : "use a larger input, more padding or a smaller window");
  }
  return counts;
}

/// Averages along one length, where there can be no table of taps: a sum of strided slices, over the same sum
/// of ones.
Value averageAlongLength(Builder &b, Value x, const SlidingWindow &sliding, size_t spatialAxis, Extent count,
                         bool countPadding) {
  constexpr int64_t maxTaps = 256;
  if (sliding.size[spatialAxis] > maxTaps)
    return b.fail("cannot average more than " + llvm::Twine(maxTaps) + " elements along a length",
                  "give that dimension one size");
  const Window &window = sliding.window;
  int64_t axis = static_cast<int64_t>(spatialAxis) + 2, before = window.padBegin[spatialAxis];
  Extent size = x->type.dim(axis).size, padded = *addExtents(size, before + window.padEnd[spatialAxis]);
  auto sumOfTaps = [&](Value value, int64_t along, int64_t start) {
    value = b.pad(value, along, start, *addExtents(padded, window.strides[spatialAxis] - 1));
    Value sum = nullptr;
    for (int64_t tap = 0; tap < sliding.size[spatialAxis]; ++tap) {
      Value term =
          b.slice(value, along, tap * window.dilations[spatialAxis], count, window.strides[spatialAxis]);
      sum = sum ? b.add(sum, term) : term;
    }
    return sum;
  };
  Value sums = sumOfTaps(x, axis, before);
  Value ones = b.splat(Scalar::fromInteger(x->type.element, 1), {countPadding ? padded : size});
  return b.div(sums, b.broadcast(sumOfTaps(ones, 0, countPadding ? 0 : before), sums->type.shape, {axis}));
}

/// A product with the matrix whose column j averages the elements that overlap the j-th of `count` equal
/// parts.
Value adaptiveAverageAlongLength(Builder &b, Value x, int64_t axis, int64_t count) {
  Extent size = x->type.dim(axis).size;
  Shape shape = {size, count};
  Value length = b.size(size, ElementType::I64), parts = b.size(count, ElementType::I64);
  Value element = b.mul(b.iota(shape, 0), parts), part = b.mul(b.iota(shape, 1), length);
  Value overlaps =
      b.apply(ScalarOp::And, {b.less(part, b.add(element, parts)), b.less(element, b.add(part, length))});
  Value weights = b.cast(overlaps, x->type.element);
  Ints swap = axesOf(x->type.rank());
  std::swap(swap[axis], swap.back());
  return b.transpose(matmul(b, b.transpose(x, swap), b.div(weights, b.sum(weights, {0}))), swap);
}

} // namespace

llvm::SmallVector<Extent, 3> spatialSizes(Builder &b, Value x) {
  llvm::SmallVector<Extent, 3> sizes;
  if (!requireChannels(b, x, 1))
    return sizes;
  for (const Dim &dim : llvm::drop_begin(x->type.shape, 2)) {
    if (dim.size.hasBatch())
      b.fail("the batch is a spatial dimension of " + x->type.str(), "move the batch to axis 0");
    sizes.push_back(dim.size.hasBatch() ? 1 : dim.size);
  }
  return sizes;
}

Ints fixedSpatialSizes(Builder &b, Value x) {
  Ints sizes;
  for (Extent size : spatialSizes(b, x)) {
    if (size.lengths)
      b.fail("the spatial dimensions of " + x->type.str() + " must be fixed here",
             "give them one size, or a list of sizes, with --dim");
    sizes.push_back(size.scale);
  }
  return sizes;
}

bool checkWindow(Builder &b, Value x, const SlidingWindow &sliding) {
  size_t rank = spatialSizes(b, x).size();
  const Window &window = sliding.window;
  return checkEntries(b, "kernel", sliding.size, rank, 1) &&
         checkEntries(b, "strides", window.strides, rank, 1) &&
         checkEntries(b, "dilations", window.dilations, rank, 1) &&
         checkEntries(b, "padding", window.padBegin, rank, 0) &&
         checkEntries(b, "padding", window.padEnd, rank, 0);
}

Value convolution(Builder &b, Value x, Value filter, Value bias, const SlidingWindow &sliding,
                  int64_t groups) {
  outputSizes(b, x, sliding, /*ceilMode=*/false);
  if (b.failed())
    return x;
  if (Extent taken = filter->type.dim(1).size * groups; taken != x->type.dim(1).size)
    return b.fail("the filter " + filter->type.str() + " takes " + taken.str() +
                      " channels, but the input is " + x->type.str(),
                  "make the input's channels equal the filter's times the number of groups");
  return channelAffine(b, b.conv(x, filter, sliding.window), nullptr, bias);
}

Value transposedConvolution(Builder &b, Value x, Value filter, Value bias, const SlidingWindow &sliding,
                            llvm::ArrayRef<int64_t> outputPadding, int64_t groups) {
  if (!checkWindow(b, x, sliding) ||
      !checkEntries(b, "output padding", outputPadding, sliding.size.size(), 0))
    return x;
  if (filter->type.dim(0) != x->type.dim(1) || !Extent(groups).divides(x->type.dim(1).size))
    return b.fail(
        "the filter " + filter->type.str() + " in " + llvm::Twine(groups) +
            " groups does not fit the input " + x->type.str(),
        "make the input's channels equal the filter's first dimension, and a multiple of the groups");

  // Output padding uses up the end padding first, then the slack that the stride leaves. No window reaches
  // what is left over, which is therefore zeros.
  Window window = sliding.window;
  Shape shape = {x->type.dim(0), filter->type.dim(1).size * groups};
  Ints unreached;
  for (auto [axis, size] : llvm::enumerate(spatialSizes(b, x))) {
    int64_t stride = window.strides[axis];
    int64_t overhang =
        sliding.span(axis) - stride - window.padBegin[axis] - window.padEnd[axis] + outputPadding[axis];
    int64_t beyond = outputPadding[axis] - window.padEnd[axis];
    if (outputPadding[axis] >= stride)
      window.padEnd[axis] = std::max<int64_t>(-beyond, 0);
    unreached.push_back(beyond >= stride ? beyond : 0);
    std::optional<Extent> length = addExtents(size * stride, overhang - unreached.back());
    if (!length || !isAlwaysAtMost(1, *length))
      return b.fail("the padding leaves nothing of the result", "use less padding");
    shape.emplace_back(*length);
  }
  Value y = b.convData(x, filter, window, shape);
  for (auto [axis, count] : llvm::enumerate(unreached))
    if (count > 0)
      y = b.pad(y, static_cast<int64_t>(axis) + 2, 0, *addExtents(shape[axis + 2].size, count));
  return channelAffine(b, y, nullptr, bias);
}

Value maxPool(Builder &b, Value x, const SlidingWindow &sliding, bool ceilMode) {
  llvm::SmallVector<Extent, 3> counts = outputSizes(b, x, sliding, ceilMode);
  if (b.failed())
    return x;
  Window window = sliding.window;
  for (size_t axis = 0; ceilMode && axis < counts.size(); ++axis) {
    Extent reach = *addExtents(counts[axis] * window.strides[axis],
                               sliding.span(axis) - window.strides[axis] - window.padBegin[axis]);
    Extent overhang = *subtractExtents(reach, x->type.shape[axis + 2].size);
    window.padEnd[axis] =
        overhang.isStatic() ? std::max<int64_t>(overhang.scale, 0) : ceilModePadding(sliding, axis);
  }
  return b.maxPool(x, sliding.size, window);
}

Value maxPoolIndices(Builder &b, Value pooled, llvm::ArrayRef<int64_t> flattened) {
  if (b.failed())
    return pooled;
  const Attributes &window = pooled->attributes;
  Value x = b.stopGradient(pooled->inputs[0]);
  Value place =
      b.cast(b.create(ops::maxPool, x, Attributes(window).setInteger("position", 1)), ElementType::I64);
  auto apply = [&](ScalarOp op, Value value, int64_t number) {
    return b.apply(op, value, static_cast<double>(number));
  };
  Value index = b.splatLike(place, 0);
  for (int64_t axis : flattened) {
    Value position = b.iota(place->type.shape, axis);
    if (int64_t spatial = axis - 2; spatial >= 0) {
      llvm::ArrayRef<int64_t> size = window.ints("size").drop_front(spatial);
      Value tap = apply(ScalarOp::Rem, apply(ScalarOp::Div, place, llvm::product_of(size.drop_front())),
                        size.front());
      Value corner = apply(ScalarOp::Sub, apply(ScalarOp::Mul, position, window.ints("strides")[spatial]),
                           window.ints("pad_begin")[spatial]);
      position = b.add(corner, apply(ScalarOp::Mul, tap, window.ints("dilations")[spatial]));
    }
    index = b.add(b.mul(index, b.size(x->type.dim(axis).size, ElementType::I64)), position);
  }
  return index;
}

Value averagePool(Builder &b, Value x, const SlidingWindow &sliding, bool ceilMode, bool countPadding) {
  llvm::SmallVector<Extent, 3> counts = outputSizes(b, x, sliding, ceilMode);
  if (b.failed())
    return x;
  const Window &window = sliding.window;
  std::vector<AxisMap> maps;
  llvm::SmallVector<Extent, 3> sizes = spatialSizes(b, x);
  for (size_t axis = 0; axis < sizes.size() && !b.failed(); ++axis) {
    if (sizes[axis].lengths) {
      x = averageAlongLength(b, x, sliding, axis, counts[axis], countPadding);
      continue;
    }
    auto average = [&, axis, size = sizes[axis].scale](int64_t outputIndex, TapList &taps) {
      int64_t counted = 0;
      for (int64_t tap = 0; tap < sliding.size[axis]; ++tap) {
        int64_t index =
            outputIndex * window.strides[axis] + tap * window.dilations[axis] - window.padBegin[axis];
        if (index >= 0 && index < size)
          taps.push_back({index, 1});
        counted += countPadding && index < size + window.padEnd[axis];
      }
      for (Tap &tap : taps)
        tap.weight /= static_cast<double>(countPadding ? counted : static_cast<int64_t>(taps.size()));
    };
    maps.push_back({static_cast<int64_t>(axis) + 2, counts[axis].scale, sliding.size[axis], average});
  }
  return applyAxisMaps(b, x, maps);
}

Value adaptiveAveragePool(Builder &b, Value x, llvm::ArrayRef<int64_t> sizes) {
  llvm::SmallVector<Extent, 3> own = spatialSizes(b, x);
  if (!checkEntries(b, "output size", sizes, own.size(), 1))
    return x;
  Ints axes = axisRange(2, x->type.rank());
  if (llvm::all_of(sizes, [](int64_t size) { return size == 1; }))
    return unsqueeze(b, b.mean(x, axes), axes);
  std::vector<AxisMap> maps;
  for (auto [axis, size, to] : llvm::zip(axes, own, sizes)) {
    if (size.lengths) {
      x = b.failed() ? x : adaptiveAverageAlongLength(b, x, axis, to);
      continue;
    }
    int64_t from = size.scale;
    auto average = [from, to](int64_t outputIndex, TapList &taps) {
      int64_t begin = outputIndex * from / to, end = llvm::divideCeilSigned((outputIndex + 1) * from, to);
      for (int64_t index = begin; index < end; ++index)
        taps.push_back({index, 1 / static_cast<double>(end - begin)});
    };
    maps.push_back({axis, to, from / to + 2, average});
  }
  return applyAxisMaps(b, x, maps);
}

} // namespace allot::frontend
