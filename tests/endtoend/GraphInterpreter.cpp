#include "tests/endtoend/GraphInterpreter.h"

#include "ir/graph/Builder.h"
#include "ir/graph/Ops.h"
#include "ir/graph/ops/Attention.h"
#include "ir/plan/Attention.h"
#include "ir/support/ScalarEvaluation.h"

#include <gtest/gtest.h>

#include <cmath>
#include <numbers>
#include <numeric>

namespace allot::test {
namespace {

using Point = llvm::ArrayRef<int64_t>;

void forEachPoint(Point shape, llvm::function_ref<void(const Ints &)> visit) {
  if (llvm::is_contained(shape, 0))
    return;
  Ints point(shape.size());
  for (size_t axis = 1; axis > 0;) {
    visit(point);
    for (axis = shape.size(); axis > 0 && ++point[axis - 1] == shape[axis - 1]; --axis)
      point[axis - 1] = 0;
  }
}

Ints pick(Point all, Point axes) {
  Ints picked;
  for (int64_t axis : axes)
    picked.push_back(all[axis]);
  return picked;
}

Ints without(Point all, Point axes) { return pick(all, axesOf(static_cast<int>(all.size()), axes)); }

Ints with(Point point, int64_t axis, int64_t position) {
  Ints moved(point);
  moved[axis] = position;
  return moved;
}

struct Tensor {
  Ints shape;
  std::vector<double> data;

  int64_t offsetOf(Point point) const {
    int64_t offset = 0;
    for (auto [position, extent] : llvm::zip_equal(point, shape))
      offset = offset * extent + position;
    return offset;
  }
  bool holds(Point point) const {
    return llvm::all_of(llvm::zip_equal(point, shape), [](auto pair) {
      return std::get<0>(pair) >= 0 && std::get<0>(pair) < std::get<1>(pair);
    });
  }
  double &operator[](Point point) { return data.at(offsetOf(point)); }
  double operator[](Point point) const { return data.at(offsetOf(point)); }
};

uint64_t splitMix(uint64_t state, uint64_t counter) {
  uint64_t x = state + (counter + 1) * 0x9E3779B97F4A7C15;
  x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9;
  x = (x ^ (x >> 27)) * 0x94D049BB133111EB;
  return x ^ (x >> 31);
}

class NodeEvaluator {
public:
  NodeEvaluator(const Node &node, const std::vector<Tensor> &values, int64_t batch)
      : node(node), values(values), batch(batch) {
    for (const Dim &dim : node.type.shape)
      out.shape.push_back(dim.size.at(batch));
    out.data.resize(node.type.elementCount().at(batch));
  }

  Tensor run(const Numbers &given) {
    if (node.is(ops::input) || node.is(ops::read)) {
      if (!isControlInput(node.symbol()))
        out.data = given.at(node.symbol().str());
    } else if (node.is(ops::reshape) || node.is(ops::stopGradient) || node.is(ops::barrier)) {
      out.data = in(0).data;
    } else if (node.is(ops::conv) || node.is(ops::convData)) {
      convolve();
    } else if (node.is(ops::attention)) {
      attend();
    } else if (node.is(ops::pad)) {
      forEachPoint(in(0).shape, [&](const Ints &at) { out[spaced(at)] = in(0)[at]; });
    } else if (!node.op->hasEffect) {
      forEachPoint(out.shape, [&](const Ints &at) { out[at] = element(at); });
    }
    return std::move(out);
  }

private:
  const Tensor &in(int operand) const { return values[node.inputs[operand]->id]; }
  int64_t integer(llvm::StringRef name) const { return node.attributes.extent(name).at(batch); }
  Point ints(llvm::StringRef name) const { return node.attributes.ints(name); }
  Ints spaced(Point at) const {
    return with(at, integer("axis"), integer("start") + at[integer("axis")] * integer("step"));
  }

  /// The input position that `tap` of the window at `at` covers.
  Ints underWindow(Point at, Point tap) const {
    Ints source(at);
    for (size_t i = 0; i < tap.size(); ++i)
      source[i + 2] = at[i + 2] * ints("strides")[i] + tap[i] * ints("dilations")[i] - ints("pad_begin")[i];
    return source;
  }

  void convolve() {
    bool isForward = node.is(ops::conv);
    const Tensor &input = isForward ? in(0) : out, &output = isForward ? out : in(0), &filter = in(1);
    int64_t outputsPerGroup = filter.shape[0] / (input.shape[1] / filter.shape[1]);
    forEachPoint(output.shape, [&](const Ints &at) {
      forEachPoint(with(filter.shape, 0, 1), [&](const Ints &tap) {
        Ints source = with(underWindow(at, Point(tap).drop_front(2)), 1,
                           at[1] / outputsPerGroup * filter.shape[1] + tap[1]);
        if (input.holds(source))
          out[isForward ? at : source] += in(0)[isForward ? source : at] * filter[with(tap, 0, at[1])];
      });
    });
  }

  /// The elements of the first operand along `axes`, at `kept` on the others.
  std::vector<double> row(Point kept, Point axes) const {
    std::vector<double> elements;
    forEachPoint(pick(in(0).shape, axes), [&](const Ints &inner) {
      Ints source(kept);
      for (auto [axis, position] : llvm::zip(axes, inner))
        source.insert(source.begin() + axis, position);
      elements.push_back(in(0)[source]);
    });
    return elements;
  }

  static double sumOf(const std::vector<double> &terms, llvm::function_ref<double(double)> map) {
    double sum = 0;
    for (double term : terms)
      sum += map(term);
    return sum;
  }

  double reduce(Point at) const {
    std::vector<double> terms = row(at, ints("axes"));
    llvm::StringRef kind = node.attributes.text("kind");
    if (kind == "sum")
      return sumOf(terms, std::identity());
    if (kind == "product")
      return std::accumulate(terms.begin(), terms.end(), 1.0, std::multiplies<>());
    auto extreme = kind.ends_with("max") ? llvm::max_element(terms) : llvm::min_element(terms);
    return kind.starts_with("arg") ? static_cast<double>(extreme - terms.begin()) : *extreme;
  }

  double moment(Point at) const {
    std::vector<double> terms = row(at, ints("axes"));
    auto count = static_cast<double>(terms.size());
    double mean = sumOf(terms, std::identity()) / count;
    return integer("order") == 1 ? mean
                                 : sumOf(terms, [&](double x) { return (x - mean) * (x - mean); }) / count;
  }

  double softmax(Point at) const {
    std::vector<double> scores = row(without(at, integer("axis")), integer("axis"));
    auto power = [peak = *llvm::max_element(scores)](double x) { return std::exp(x - peak); };
    double share = power(in(0)[at]) / sumOf(scores, power);
    return node.attributes.has("log") ? std::log(share) : share;
  }

  /// The weights of one query over all keys, after dropout.
  std::vector<double> attentionWeights(const ops::Attention &a, int64_t row, int64_t query,
                                       int64_t head) const {
    int64_t keyCount = in(1).shape[1], group = head / (in(0).shape[2] / in(1).shape[2]);
    auto stretched = [&](Value operand, int64_t key) {
      Ints at{row, head, query, key};
      for (auto [position, extent] : llvm::zip(at, values[operand->id].shape))
        position %= extent;
      return values[operand->id][at];
    };
    std::vector<double> weights;
    for (int64_t key = 0; key < keyCount; ++key) {
      double score = a.bias ? stretched(a.bias, key) : 0;
      for (int64_t d = 0; d < in(0).shape[3]; ++d)
        score += a.scale * in(0)[{row, query, head, d}] * in(1)[{row, key, group, d}];
      int64_t offset = key - query - (a.fromEnd ? keyCount - in(0).shape[1] : 0);
      bool isVisible = offset >= a.minOffset.value_or(offset) && offset <= a.maxOffset.value_or(offset) &&
                       (!a.mask || stretched(a.mask, key) != 0) &&
                       (!a.keyLabels || stretched(a.queryLabels, key) == stretched(a.keyLabels, key));
      weights.push_back(isVisible ? score : a.fill + (a.addsFill ? score : 0));
    }
    double peak = weights.empty() ? 0 : *llvm::max_element(weights), total = 0;
    if (peak == -INFINITY && a.zeroesEmptyRows)
      return {};
    for (double &weight : weights)
      total += weight = std::exp(weight - peak);
    uint32_t dropoutKey = a.draws ? plan::dropoutKey(static_cast<float>(stretched(a.draws, 0)), query) : 0;
    for (auto [key, weight] : llvm::enumerate(weights))
      weight *=
          (plan::dropoutBits(dropoutKey, key) >= plan::dropoutThreshold(static_cast<float>(a.dropout))) /
          (total * (1 - a.dropout));
    return weights;
  }

  void attend() {
    ops::Attention a = ops::Attention::of(node);
    forEachPoint(Point(out.shape).drop_back(), [&](const Ints &at) {
      int64_t group = at[2] / (in(0).shape[2] / in(1).shape[2]);
      std::vector<double> weights = attentionWeights(a, at[0], at[1], at[2]);
      for (int64_t key = 0; key < std::ssize(weights); ++key)
        for (int64_t e = 0; e < out.shape[3]; ++e)
          out[{at[0], at[1], at[2], e}] += weights[key] * in(2)[{at[0], key, group, e}];
    });
  }

  double random(Point at) const {
    uint64_t bits = splitMix(splitMix(splitMix(0, integer("stream")), 0), out.offsetOf(at));
    return static_cast<double>(bits >> 40) * 0x1p-24;
  }

  double dropout(Point at) const {
    double ratio = node.attributes.real("ratio");
    return random(at) < ratio ? 0 : in(0)[at] / (1 - ratio);
  }

  double matmul(Point at) const {
    int64_t last = std::ssize(at) - 1;
    double sum = 0;
    for (int64_t k = 0; k < in(0).shape.back(); ++k)
      sum += in(0)[with(at, last, k)] * in(1)[with(at, last - 1, k)];
    return sum;
  }

  double maxPool(Point at) const {
    double best = -HUGE_VAL;
    forEachPoint(ints("size"), [&](const Ints &tap) {
      if (Ints source = underWindow(at, tap); in(0).holds(source))
        best = std::max(best, in(0)[source]);
    });
    return best;
  }

  double resample(Point at) const {
    double sum = 0;
    forEachPoint(ints("taps"), [&](const Ints &tap) {
      Ints source(at);
      double weight = 1;
      int64_t start = 0;
      for (auto [axis, taps, which] : llvm::zip(ints("axes"), ints("taps"), tap)) {
        int64_t entry = start + at[axis] * taps + which;
        source[axis] = node.attributes.literal("indices").at(entry).integer;
        weight *= node.attributes.literal("weights").at(entry).real;
        start += out.shape[axis] * taps;
      }
      sum += in(0).holds(source) ? weight * in(0)[source] : 0;
    });
    return sum;
  }

  double gather(Point at) const {
    Ints source(at.take_front(integer("axis")));
    source.push_back(static_cast<int64_t>(in(1)[at]));
    llvm::append_range(source, at.take_back(in(0).shape.size() - source.size()));
    return in(0).holds(source) ? in(0)[source] : 0;
  }

  double concat(Ints at) const {
    int64_t axis = integer("axis");
    int part = 0;
    for (; at[axis] >= in(part).shape[axis]; ++part)
      at[axis] -= in(part).shape[axis];
    return in(part)[at];
  }

  double transpose(Point at) const {
    Ints source(at.size());
    for (auto [position, axis] : llvm::zip(at, ints("perm")))
      source[axis] = position;
    return in(0)[source];
  }

  /// The position of the element that `sort` puts at `at`: the one with that many others before it.
  double sortedPosition(const Node &sort, Point at) const {
    const Tensor &x = values[sort.inputs[0]->id];
    int64_t axis = std::ssize(at) - 1;
    double sign = sort.attributes.has("descending") ? -1 : 1;
    auto keyAt = [&](int64_t position) { return std::pair(sign * x[with(at, axis, position)], position); };
    for (int64_t position = 0;; ++position) {
      int64_t earlier = 0;
      for (int64_t other = 0; other < x.shape[axis]; ++other)
        earlier += keyAt(other) < keyAt(position);
      if (earlier == at[axis])
        return static_cast<double>(position);
    }
  }
  double sort(Point at) const {
    return in(0)[with(at, std::ssize(at) - 1, static_cast<int64_t>(sortedPosition(node, at)))];
  }
  double result(Point at) const { return sortedPosition(*node.inputs[0], at); }

  double lastWrite(Point at) const {
    int64_t axis = integer("axis"), position = in(0).shape[axis] - 1;
    while (position >= 0 && in(0)[with(at, axis, position)] != static_cast<double>(at[axis]))
      --position;
    return static_cast<double>(position);
  }

  double scalarOp(Point at) const {
    auto widened = [](ElementType type) { return isFloat(type) ? ElementType::F64 : type; };
    llvm::SmallVector<Scalar> arguments;
    for (Value input : node.inputs)
      arguments.push_back(Scalar::fromReal(widened(input->type.element), values[input->id][at]));
    for (int op = 0; op < scalarOpCount; ++op)
      if (node.is(ops::elementwise(static_cast<ScalarOp>(op))))
        return evaluateScalarOp(static_cast<ScalarOp>(op), widened(node.type.element), arguments).toReal();
    ADD_FAILURE() << "the reference lacks " << node.op->name.str();
    return NAN;
  }

  double element(const Ints &at) const {
    if (node.is(ops::constant))
      return node.attributes.literal("value").at(ops::splatValue(&node) ? 0 : out.offsetOf(at)).toReal();
    if (node.is(ops::size) || node.is(ops::iota))
      return static_cast<double>(node.is(ops::size) ? integer("of") : at[integer("axis")]);
    if (node.is(ops::gelu)) {
      double x = in(0)[at];
      return x / 2 * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + (0.044715 * x * x * x))));
    }
    if (node.is(ops::relu))
      return std::max(in(0)[at], 0.0);
    if (node.is(ops::random))
      return random(at);
    if (node.is(ops::reducePrecision)) {
      int leastExponent = 2 - (1 << (integer("exponent_bits") - 1));
      double step = std::ldexp(1, std::max(std::ilogb(in(0)[at]), leastExponent) -
                                      static_cast<int>(integer("mantissa_bits")));
      return std::nearbyint(in(0)[at] / step) * step;
    }
    if (node.is(ops::broadcast))
      return in(0)[pick(at, ints("axes"))];
    if (node.is(ops::slice))
      return in(0)[spaced(at)];
    if (node.is(ops::concat))
      return concat(at);
    if (node.is(ops::normalize)) {
      Ints kept = without(at, ints("axes"));
      return (in(0)[at] - in(1)[kept]) / std::sqrt(in(2)[kept] + node.attributes.real("epsilon"));
    }
    static const std::map<const OpDef *, double (NodeEvaluator::*)(Point) const> rules = {
        {&ops::transpose, &NodeEvaluator::transpose}, {&ops::reduce, &NodeEvaluator::reduce},
        {&ops::gather, &NodeEvaluator::gather},       {&ops::matmul, &NodeEvaluator::matmul},
        {&ops::maxPool, &NodeEvaluator::maxPool},     {&ops::resample, &NodeEvaluator::resample},
        {&ops::moment, &NodeEvaluator::moment},       {&ops::softmax, &NodeEvaluator::softmax},
        {&ops::dropout, &NodeEvaluator::dropout},     {&ops::sort, &NodeEvaluator::sort},
        {&ops::result, &NodeEvaluator::result},       {&ops::lastWrite, &NodeEvaluator::lastWrite}};
    auto rule = rules.find(node.op);
    return rule == rules.end() ? scalarOp(at) : (this->*rule->second)(at);
  }

  const Node &node;
  const std::vector<Tensor> &values;
  int64_t batch;
  Tensor out;
};

} // namespace

Numbers interpret(const Graph &graph, const Numbers &inputsAndVariables, int64_t batch) {
  std::vector<Tensor> values;
  for (const auto &node : graph.nodes)
    values.push_back(NodeEvaluator(*node, values, batch).run(inputsAndVariables));
  Numbers outputs;
  for (const GraphOutput &output : graph.outputs)
    outputs[output.name] = values[output.value->id].data;
  return outputs;
}

} // namespace allot::test
