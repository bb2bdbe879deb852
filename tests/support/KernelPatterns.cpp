#include "tests/support/KernelPatterns.h"

#include <limits>

namespace allot::test {
namespace {

using enum ScalarOp;
using enum ElementType;

/// For kernels with rounded sums or approximated functions.
constexpr double rounding = 2e-6;

std::string named(std::string name, const Numbers &sizes) {
  for (int64_t size : sizes)
    name += "_" + std::to_string(size);
  return name;
}

/// The strides of images under the loops channel, batch, row, column.
Numbers channelFirst(Images images) {
  Numbers strides = images.strides();
  std::swap(strides[0], strides[1]);
  return strides;
}

Images pooled(Images images, Window window) {
  return images.withSide(((images.side + (2 * window.padding) - window.size) / window.stride) + 1);
}

int isWithin(KernelBuilder &b, int index, int64_t extent) {
  return b.apply(And, {b.apply(LessEqual, {b.integer(0), index}), b.apply(Less, {index, b.integer(extent)})});
}

} // namespace

Numbers Images::strides() const {
  if (channelsLast)
    return {side * side * channels, 1, side * channels, channels};
  return {channels * side * side, side * side, side, 1};
}

std::string Images::str() const { return named(channelsLast ? "_nhwc" : "_nchw", {batch, channels, side}); }

KernelCase biasReluCase(Images images) {
  KernelBuilder b(images.extents(), {});
  b.stage();
  int y = b.apply(ScalarOp::Max, {b.apply(Add, {b.input(images.strides()), b.input({0, 1})}), b.real(0)});
  b.output(images.strides(), y);
  b.output(images.strides(), b.apply(Less, {b.real(0), y}));
  return b.finish("biasRelu" + images.str());
}

KernelCase geluCase(int64_t count) {
  KernelBuilder b({count}, {});
  b.stage();
  int x = b.input({1});
  int gate = b.apply(Add, {b.apply(Erf, b.apply(Mul, {x, b.real(0.7)})), b.real(1)});
  b.output({1}, b.apply(Mul, {b.apply(Mul, {x, b.real(0.5)}), gate}));
  return b.finish(named("gelu", {count}), rounding);
}

KernelCase adamCase(int64_t count) {
  KernelBuilder b({count}, {});
  b.stage();
  int gradient = b.input({1});
  auto average = [&](double decay, int term) {
    plan::Access state = b.at(b.operand(), {1});
    int next =
        b.apply(Add, {b.apply(Mul, {b.load(state), b.real(decay)}), b.apply(Mul, {term, b.real(1 - decay)})});
    b.store(state, next);
    return next;
  };
  int first = average(0.9, gradient);
  int second = average(0.999, b.apply(Mul, {gradient, gradient}));
  int step = b.cast(b.load(b.at(b.indexOperand(1, 9), {})), F32);
  int rate = b.apply(Div, {b.real(0.01), b.apply(Sub, {b.real(1), b.apply(Pow, {b.real(0.9), step})})});
  int change = b.apply(Div, {first, b.apply(Add, {b.apply(Sqrt, b.apply(Abs, second)), b.real(0.001)})});
  plan::Access weight = b.at(b.operand(), {1});
  b.store(weight, b.apply(Sub, {b.load(weight), b.apply(Mul, {rate, change})}));
  return b.finish(named("adam", {count}), rounding);
}

KernelCase dropoutCase(int64_t count) {
  KernelBuilder b({count}, {});
  b.stage();
  int hash = b.apply(Add, {b.index({1}, 1000), b.input({}, I64)});
  for (int64_t multiplier : {0x3f58476d1ce4e5b9, 0x14d049bb133111eb}) {
    hash = b.apply(Mul, {hash, b.integer(multiplier)});
    hash = b.apply(Xor, {hash, b.apply(ShiftRight, {hash, b.integer(29)})});
  }
  int keep = b.apply(Less, {b.cast(b.apply(ShiftRight, {hash, b.integer(40)}), F32), b.real(0x1p23)});
  b.output({1}, b.apply(Select, {keep, b.apply(Mul, {b.input({1}), b.real(2)}), b.real(0)}));
  return b.finish(named("dropout", {count}));
}

KernelCase transposeCase(Images images) {
  KernelBuilder b(images.extents(), {});
  b.stage();
  Images other = images;
  other.channelsLast = !images.channelsLast;
  b.output(other.strides(), b.input(images.strides()));
  return b.finish("transpose" + images.str());
}

KernelCase concatCase(Images images, int64_t firstChannels) {
  KernelBuilder b(images.extents(), {});
  b.stage();
  auto part = [&](int64_t start, int64_t channels) {
    Numbers strides = Images{images.batch, channels, images.side, images.channelsLast}.strides();
    int64_t channelStride = std::exchange(strides[1], 0);
    return b.load(b.at(b.operand(), strides, 0, {{b.index({0, 1}, -start), channels, channelStride}}));
  };
  b.output(images.strides(),
           b.apply(Add, {part(0, firstChannels), part(firstChannels, images.channels - firstChannels)}));
  return b.finish("concat" + images.str());
}

KernelCase padCase(Images images) {
  Images padded = images.withSide(images.side + 3);
  KernelBuilder b(padded.extents(), {});
  b.stage();
  Numbers in = images.strides();
  int row = b.index({0, 0, 1}, -1);
  int column = b.index({0, 0, 0, 1}, -2);
  b.output(padded.strides(), b.load(b.at(b.operand(), {in[0], in[1]}, 0,
                                         {{row, images.side, in[2]}, {column, images.side, in[3]}})));
  return b.finish("pad" + images.str());
}

KernelCase batchNormStatisticsCase(Images images) {
  KernelBuilder b({images.channels}, {images.batch, images.side, images.side});
  b.stage({1, 2, 3});
  int x = b.cast(b.input(channelFirst(images)), F64);
  int sum = b.reduce(ReduceKind::Sum, x);
  int squares = b.reduce(ReduceKind::Sum, b.apply(Mul, {x, x}));
  b.stage();
  int count = b.real(static_cast<double>(images.batch * images.side * images.side), F64);
  int mean = b.apply(Div, {sum, count});
  b.output({1}, mean);
  b.output({1}, b.cast(b.apply(Sub, {b.apply(Div, {squares, count}), b.apply(Mul, {mean, mean})}), F32));
  return b.finish("batchNormStatistics" + images.str());
}

KernelCase batchNormApplyCase(Images images) {
  KernelBuilder b(images.extents(), {});
  b.stage();
  int deviation = b.apply(Sqrt, b.apply(Add, {b.apply(Abs, b.input({0, 1}, F64)), b.real(1e-5, F64)}));
  int scale = b.apply(Div, {b.cast(b.input({0, 1}), F64), deviation});
  int centred = b.apply(Sub, {b.cast(b.input(images.strides()), F64), b.input({0, 1}, F64)});
  b.output(images.strides(), b.apply(Add, {b.cast(b.apply(Mul, {centred, scale}), F32), b.input({0, 1})}));
  return b.finish("batchNormApply" + images.str());
}

KernelCase biasGradientCase(Images images) {
  KernelBuilder b({images.channels}, {images.batch, images.side, images.side});
  b.stage({1, 2, 3});
  Numbers strides = channelFirst(images);
  int gradient = b.apply(Select, {b.apply(Less, {b.real(0), b.input(strides)}), b.input(strides), b.real(0)});
  b.output(strides, gradient);
  int sum = b.reduce(ReduceKind::Sum, gradient);
  b.stage();
  b.output({1}, sum);
  return b.finish("biasGradient" + images.str());
}

KernelCase instanceNormCase(Images images) {
  KernelBuilder b({images.batch, images.channels}, {images.side, images.side});
  int x = b.input(images.strides());
  int count = b.real(static_cast<double>(images.side * images.side));
  b.stage({2, 3});
  int centred = b.apply(Sub, {x, b.apply(Div, {b.reduce(ReduceKind::Sum, x), count})});
  b.stage({2, 3});
  int variance = b.apply(Div, {b.reduce(ReduceKind::Sum, b.apply(Mul, {centred, centred})), count});
  b.stage({2, 3});
  b.output(images.strides(), b.apply(Div, {centred, b.apply(Sqrt, b.apply(Add, {variance, b.real(1e-5)}))}));
  return b.finish("instanceNorm" + images.str(), rounding);
}

KernelCase softmaxCase(int64_t outer, int64_t classes, int64_t inner) {
  KernelBuilder b({outer, inner}, {classes});
  Numbers strides = {classes * inner, 1, inner};
  int x = b.input(strides);
  b.stage(2);
  int weight = b.apply(Exp, b.apply(Sub, {x, b.reduce(ReduceKind::Max, x)}));
  b.stage(2);
  int total = b.reduce(ReduceKind::Sum, weight);
  b.stage(2);
  b.output(strides, b.apply(Div, {weight, total}));
  return b.finish(named("softmax", {outer, classes, inner}), rounding);
}

KernelCase crossEntropyCase(int64_t rows, int64_t classes) {
  KernelBuilder b({rows}, {classes});
  int logits = b.operand();
  int x = b.load(b.at(logits, {classes, 1}));
  b.stage(1);
  int highest = b.reduce(ReduceKind::Max, x);
  b.stage(1);
  int total = b.reduce(ReduceKind::Sum, b.apply(Exp, b.apply(Sub, {x, highest})));
  b.stage();
  int label = b.load(b.at(b.indexOperand(-2, classes), {1}));
  int chosen = b.load(b.at(logits, {classes}, 0, {{label, classes, 1}}));
  b.output({1}, b.apply(Add, {b.apply(Log, total), b.apply(Sub, {highest, chosen})}));
  return b.finish(named("crossEntropy", {rows, classes}), rounding);
}

KernelCase reductionsCase(int64_t outer, int64_t terms, int64_t inner, const std::vector<Scalar> &contents) {
  KernelBuilder b({outer, inner}, {terms});
  ElementType type = contents[0].type;
  int x = b.load(b.at(b.operand(type, contents), {terms * inner, 1, inner}));
  b.stage(2);
  llvm::SmallVector<int> results;
  for (int kind = 0; kind < reduceKindCount; ++kind)
    results.push_back(b.reduce(static_cast<ReduceKind>(kind), x));
  b.stage();
  for (int result : results)
    b.output({inner, 1}, result);
  return b.finish(named("reductions_" + nameOf(type).str(), {outer, terms, inner}));
}

KernelCase sumOfSquaresCase(int64_t count) {
  KernelBuilder b({}, {count});
  b.stage(0);
  int x = b.input({1});
  int sum = b.reduce(ReduceKind::Sum, b.apply(Mul, {x, x}));
  b.stage();
  b.output({}, b.apply(Sqrt, sum));
  return b.finish(named("sumOfSquares", {count}), rounding);
}

KernelCase maxPoolCase(Images images, Window window) {
  Images out = pooled(images, window);
  KernelBuilder b(out.extents(), {window.size, window.size});
  b.stage({4, 5});
  Numbers in = images.strides();
  int row = b.index({0, 0, window.stride, 0, 1, 0}, -window.padding);
  int column = b.index({0, 0, 0, window.stride, 0, 1}, -window.padding);
  int x =
      b.load(b.at(b.operand(), {in[0], in[1]}, 0, {{row, images.side, in[2]}, {column, images.side, in[3]}}));
  int inside = b.apply(And, {isWithin(b, row, images.side), isWithin(b, column, images.side)});
  int term = b.apply(Select, {inside, x, b.real(-std::numeric_limits<double>::infinity())});
  int highest = b.reduce(ReduceKind::Max, term);
  int position = b.reduce(ReduceKind::ArgMax, term);
  b.stage();
  b.output(out.strides(), highest);
  b.output(out.strides(), b.cast(position, U8));
  return b.finish(named("maxPool" + images.str(), {window.size, window.stride, window.padding}));
}

KernelCase maxPoolGradientCase(Images images, Window window) {
  Images out = pooled(images, window);
  int64_t covering = (window.size + window.stride - 1) / window.stride;
  KernelBuilder b(images.extents(), {covering, covering});
  b.stage({4, 5});
  llvm::SmallVector<plan::CheckedIndex> windows;
  int tap = b.integer(0);
  int covers = b.real(1, Bool);
  for (int axis : {2, 3}) {
    Numbers own(6);
    Numbers earlier(6);
    own[axis] = earlier[axis + 2] = 1;
    int place = b.index(own, window.padding);
    int which = b.apply(Sub, {b.apply(Div, {place, b.integer(window.stride)}), b.index(earlier)});
    int within = b.apply(Sub, {place, b.apply(Mul, {which, b.integer(window.stride)})});
    tap = b.apply(Add, {b.apply(Mul, {tap, b.integer(window.size)}), within});
    covers = b.apply(And, {covers, b.apply(Less, {within, b.integer(window.size)})});
    windows.push_back({which, out.side, out.strides()[axis]});
  }
  Numbers strides = {out.strides()[0], out.strides()[1]};
  int won = b.apply(Equal, {b.load(b.at(b.operand(I32), strides, 0, windows)), b.cast(tap, I32)});
  int gradient = b.load(b.at(b.operand(), strides, 0, windows));
  int sum = b.reduce(ReduceKind::Sum, b.apply(Select, {b.apply(And, {covers, won}), gradient, b.real(0)}));
  b.stage();
  b.output(images.strides(), sum);
  return b.finish(named("maxPoolGradient" + images.str(), {window.size, window.stride, window.padding}));
}

KernelCase resizeCase(Images images) {
  KernelBuilder b({images.batch, images.channels, images.side, 2 * images.side}, {2});
  b.stage(4);
  Numbers in = images.strides();
  int column = b.load(b.at(b.indexOperand(0, images.side - 1), {0, 0, 0, 2, 1}));
  int x = b.load(b.at(b.operand(), {in[0], in[1], in[2]}, 0, {{column, images.side, in[3]}}));
  int sum = b.reduce(ReduceKind::Sum, b.apply(Mul, {x, b.input({0, 0, 0, 2, 1})}));
  b.stage();
  b.output({2 * in[0], images.channelsLast ? 1 : 2 * in[1], 2 * in[2], in[3]}, sum);
  return b.finish("resize" + images.str());
}

KernelCase gatherCase(int64_t count, int64_t tableRows, int64_t width) {
  KernelBuilder b({count, width}, {});
  b.stage();
  int row = b.load(b.at(b.indexOperand(-2, tableRows + 1), {1}));
  b.output({width, 1}, b.load(b.at(b.operand(), {0, 1}, 0, {{row, tableRows, width}})));
  return b.finish(named("gather", {count, tableRows, width}));
}

KernelCase scatterAddCase(int64_t count, int64_t tableRows, int64_t width) {
  KernelBuilder b({width}, {tableRows, count});
  int table = b.operand();
  b.stage(1);
  b.store(b.at(table, {1, width}), b.real(0));
  b.stage(2);
  int row = b.load(b.at(b.indexOperand(-2, tableRows + 1), {0, 0, 1}));
  b.store(b.at(table, {1}, 0, {{row, tableRows, width}}), b.input({1, 0, width}), /*accumulate=*/true);
  return b.finish(named("scatterAdd", {count, tableRows, width}));
}

} // namespace allot::test
