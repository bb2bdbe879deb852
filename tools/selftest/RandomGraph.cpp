#include "ir/graph/Losses.h"
#include "tools/selftest/Example.h"

#include <array>
#include <cmath>

namespace allot::selftest {
namespace {

/// Every value between layers is an image [B, C, H, W] of modest size and magnitude.
class GraphDrawer {
public:
  explicit GraphDrawer(uint64_t seed) : m(seed), b(m.builder()) {}

  llvm::Expected<Example> run() {
    using Layer = Value (GraphDrawer::*)(Value);
    static constexpr std::array<Layer, 14> layers = {
        &GraphDrawer::convolution,   &GraphDrawer::upsample,       &GraphDrawer::pool,
        &GraphDrawer::normalization, &GraphDrawer::activation,     &GraphDrawer::dropout,
        &GraphDrawer::residual,      &GraphDrawer::concat,         &GraphDrawer::slice,
        &GraphDrawer::tokenMixer,    &GraphDrawer::attention,      &GraphDrawer::embedding,
        &GraphDrawer::softmax,       &GraphDrawer::batchSimilarity};
    values.push_back(m.tensor({batchDim, between(1, 4), between(3, 6), between(3, 6)}));
    for (int64_t count = between(5, 12), layer = 0; layer < count && !b.failed(); ++layer) {
      b.setOrigin({.file = "selftest",
                   .place = "layer " + std::to_string(layer),
                   .module = "block" + std::to_string(layer / 3)});
      Layer chosen = layers[m.draw(layers.size())];
      values.push_back((this->*chosen)(values.back()));
    }
    ALLOT_TRY(b.takeError());
    return m.finish(m.draw(2) == 0 ? values.back() : classifier(values.back()));
  }

private:
  int64_t between(int64_t low, int64_t high) { return low + m.draw(high - low + 1); }
  static int64_t sizeOf(Value x, int axis) { return x->type.dim(axis).size.scale; }

  /// Reuses an earlier weight of the same shape half the time.
  Value weight(const Shape &shape, int64_t fanIn) {
    for (Value earlier : weights)
      if (earlier->type.shape == shape && m.draw(2) == 0)
        return earlier;
    double bound = 1.5 / std::sqrt(static_cast<double>(fanIn));
    return weights.emplace_back(m.parameter(shape, {-bound, bound}));
  }

  Value perChannel(Value x) { return b.broadcast(weight({x->type.dim(1)}, 1), x->type.shape, 1); }

  Value linear(Value rows, int64_t width) {
    Value product = b.matmul(rows, b.swapLastTwo(weight({width, rows->type.dim(1)}, sizeOf(rows, 1))));
    return b.add(product, perChannel(product));
  }

  Value convolution(Value x) {
    int64_t groups = m.draw(3) == 0 ? sizeOf(x, 1) : 1, perGroup = sizeOf(x, 1) / groups;
    int64_t size = between(1, 3), stride = between(1, 2), channels = groups == 1 ? between(1, 5) : groups;
    Value y = b.conv(x, weight({channels, perGroup, size, size}, perGroup * size * size),
                     {{stride, 1}, {1, 1}, {size / 2, size - 1}, {size / 2, 0}});
    return m.draw(2) == 0 ? y : b.relu(b.add(y, perChannel(y)));
  }

  Value upsample(Value x) {
    if (sizeOf(x, 2) > 4)
      return pool(x);
    int64_t channels = between(1, 4);
    return b.convData(x, weight({x->type.dim(1), channels, 2, 1}, sizeOf(x, 1)),
                      {{2, 1}, {1, 1}, {0, 0}, {0, 0}},
                      {batchDim, channels, 2 * sizeOf(x, 2), x->type.dim(3)});
  }

  /// Noise first, because rounding would decide between maxima that differ only by it.
  Value pool(Value x) {
    return b.maxPool(b.add(x, m.input(x->type.shape)), {2, 2}, {{2, 1}, {1, 1}, {0, 1}, {1, 0}});
  }

  Value normalization(Value x) {
    Ints axes = std::array<Ints, 3>{{{0, 2, 3}, {2, 3}, {1}}}[m.draw(3)];
    Value mean = b.moment(x, axes, 1), variance = b.moment(x, axes, 2);
    if (axes.front() == 0) {
      m.track(mean);
      m.track(variance);
    }
    return b.mul(b.normalize(x, mean, variance, axes, 0.1), perChannel(x));
  }

  Value activation(Value x) {
    return b.apply(std::array{ScalarOp::Tanh, ScalarOp::Sigmoid, ScalarOp::Sin}[m.draw(3)], x);
  }
  Value dropout(Value x) { return b.dropout(x, 0.3, std::ssize(values)); }
  Value softmax(Value x) { return b.softmax(x, m.draw(4)); }

  /// An earlier value that has the shape of `x` outside `axis`.
  Value partner(Value x, int axis) {
    std::vector<Value> fitting;
    for (Value other : values)
      if (other->type.withDim(axis, x->type.dim(axis)) == x->type)
        fitting.push_back(other);
    return fitting[m.draw(std::ssize(fitting))];
  }

  Value residual(Value x) {
    Value other = partner(x, 0);
    return m.draw(2) == 0 ? b.add(x, other) : b.mul(x, b.apply(ScalarOp::Tanh, other));
  }

  Value concat(Value x) { return sizeOf(x, 1) > 6 ? slice(x) : b.concat({partner(x, 1), x}, 1); }

  Value slice(Value x) {
    int axis = static_cast<int>(between(1, 3));
    int64_t size = sizeOf(x, axis);
    return m.draw(2) == 0 ? b.slice(x, axis, size - 1, (size + 1) / 2, -2) : b.pad(x, axis, 1, size + 1);
  }

  /// A linear layer over channels, with the batch in the middle of its rows.
  Value tokenMixer(Value x) {
    Value moved = b.transpose(x, {2, 0, 3, 1});
    int64_t width = between(1, 5);
    Value rows = linear(b.reshape(moved, {Extent(sizeOf(x, 2) * sizeOf(x, 3), 1), x->type.dim(1)}), width);
    return b.transpose(b.reshape(rows, moved->type.withDim(3, width).shape), {1, 3, 0, 2});
  }

  /// With the batch and the channels, as heads, in one axis.
  Value attention(Value x) {
    Value heads = b.reshape(x, {Extent(sizeOf(x, 1), 1), x->type.dim(2), x->type.dim(3)});
    Value scores = b.softmax(b.scale(b.matmul(heads, b.swapLastTwo(heads)), 0.3), 2);
    return b.reshape(b.matmul(scores, heads), x->type.shape);
  }

  Value embedding(Value x) {
    Shape rows = {batchDim, x->type.dim(1)};
    Value labels = b.broadcast(m.input({batchDim}, {0, 5}, ElementType::I64), rows, 0);
    return b.add(x, b.broadcast(b.gather(weight({5, x->type.dim(1)}, 2), labels, 0), x->type.shape, {0, 1}));
  }

  /// Mixes the rows of the batch through a B × B matrix.
  Value batchSimilarity(Value x) {
    Value rows = flatten(x);
    Value scores = b.scale(b.matmul(rows, b.swapLastTwo(rows)), 1 / static_cast<double>(sizeOf(rows, 1)));
    return b.reshape(b.matmul(b.softmax(scores, 1), rows), x->type.shape);
  }

  Value flatten(Value x) { return b.reshape(x, {batchDim, x->type.elementCount() / Extent::batch()}); }

  Value classifier(Value x) {
    b.setOrigin({.file = "selftest", .place = "classifier", .module = "classifier"});
    Value scores = b.softmax(linear(flatten(x), 6), 1, /*logarithm=*/true);
    Value labels = m.input({batchDim}, {0, 6}, ElementType::I64);
    return negativeLogLikelihood(b, scores, labels, {.ignoredLabel = 0, .reduction = LossReduction::Sum});
  }

  ExampleMaker m;
  Builder &b;
  std::vector<Value> values, weights;
};

} // namespace

llvm::Expected<Example> randomGraph(uint64_t seed) { return GraphDrawer(seed).run(); }

} // namespace allot::selftest
