#include "codegen/driver/Compile.h"
#include "tests/frontend/Models.h"
#include "tests/runtime/Tensors.h"

#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/FormatVariadic.h>

#include <cmath>

namespace allot {
namespace {

using Floats = std::vector<float>;
using test::must;
using testing::ElementsAre;
using testing::HasSubstr;

auto near(const Floats &expected) {
  return testing::Pointwise(testing::NanSensitiveFloatNear(1e-4), expected);
}

HostTensor tensor(llvm::ArrayRef<int64_t> shape, const Floats &values) {
  return {ElementType::F32, Ints(shape), Blob::copyOf(values)};
}

/// Small whole numbers in no order.
Floats mixed(int count) {
  Floats values;
  for (int i = 0; i < count; ++i)
    values.push_back(static_cast<float>(i * 7 % 11 - 5));
  return values;
}

/// A model compiled for one CPU device. An output named "loss" is trained by SGD at a rate of 1.
class Runner {
public:
  explicit Runner(const Module &module) {
    CompileOptions options{.cluster = must(parseCluster("cpu:1")), .batch = 4};
    if (module.graphs[0].outputs[0].name == "loss")
      options.objectives = {objectiveForModel({LossOptions::Output, "loss"}, {.learningRate = 1})};
    session = test::open(must(compile(module, options)));
  }

  std::map<std::string, Floats> run(const TensorMap &inputs, llvm::StringRef program = inferProgram) {
    std::map<std::string, Floats> outputs;
    for (const auto &[name, value] : must(session->run(program, inputs)))
      outputs[name] = floats(value);
    return outputs;
  }
  std::string failure(const TensorMap &inputs) {
    return llvm::toString(session->run(inferProgram, inputs).takeError());
  }
  Floats variable(llvm::StringRef name) { return floats(must(session->readVariable(name))); }

private:
  static Floats floats(const HostTensor &value) {
    std::vector<double> values = test::valuesOf(value);
    return {values.begin(), values.end()};
  }

  std::unique_ptr<Session> session;
};

class Numbers : public ModelTest {
protected:
  /// Runs `nodes` on one row of `x`, and gives `y`.
  Floats apply(const std::string &nodes, Ints shape, const Floats &x, const std::string &constants = "",
               int opset = 19) {
    std::string dims = "batch";
    for (int64_t size : shape)
      dims += "," + std::to_string(size);
    shape.insert(shape.begin(), 1);
    std::string graph = "(float[" + dims + "] x) => (y) " + (constants.empty() ? "" : "<" + constants + ">") +
                        "{" + nodes + "}";
    return Runner(import(onnx(graph, opset))).run({{"x", tensor(shape, x)}})["y"];
  }

  /// The gradient of the sum of `y` in the parameter `w`.
  Floats gradient(const std::string &nodes, const Floats &w) {
    std::vector<std::string> values;
    for (float value : w)
      values.push_back(std::to_string(value));
    Runner runner(
        import(onnx("(float[batch,1] x) => (loss) <float[" + std::to_string(w.size()) + "] w = {" +
                    llvm::join(values, ",") + "}, float zero = {0}, float one = {1}, float six = {6}> {" +
                    nodes + " scaled = Mul(x, y) loss = ReduceSum<keepdims = 0>(scaled) }")));
    runner.run({{"x", tensor({1, 1}, {1})}}, trainProgram);
    Floats change = runner.variable("w");
    for (auto [after, before] : llvm::zip(change, w))
      after = before - after;
    return change;
  }
};

TEST_F(Numbers, GroupedDilatedConvolutionWithOneSidedPadding) {
  Floats x = mixed(2 * 9), w = {1, 2, 3, 4}, bias = {10, 20}, expected;
  for (int channel = 0; channel < 2; ++channel)
    for (int place = 0; place < 4; ++place) {
      expected.push_back(bias[channel]);
      for (int tap = 0; tap < 2; ++tap)
        if (int at = place * 2 + tap * 3; at < 9)
          expected.back() += w[channel * 2 + tap] * x[channel * 9 + at];
    }
  EXPECT_THAT(apply("y = Conv<group = 2, strides = [2], dilations = [3], pads = [0,1]>(x, w, b)", {2, 9}, x,
                    "float[2,1,2] w = {1,2,3,4}, float[2] b = {10,20}"),
              near(expected));
}

TEST_F(Numbers, TransposedConvolutionWithAnyOutputPadding) {
  Floats x = mixed(4), w = {1, 2, 3};
  for (auto [stride, dilation, pad, extra] :
       {std::tuple(2, 1, 1, 1), {3, 1, 0, 2}, {1, 3, 0, 2}, {1, 3, 2, 2}}) {
    Floats expected(3 * stride + 2 * dilation + 1 - 2 * pad + extra, 10);
    for (int i = 0; i < 4; ++i)
      for (int tap = 0; tap < 3; ++tap)
        if (int at = i * stride + tap * dilation - pad; at >= 0 && at < std::ssize(expected))
          expected[at] += x[i] * w[tap];
    std::string node =
        llvm::formatv("y = ConvTranspose<strides = [{0}], dilations = [{1}], pads = [{2},{2}], "
                      "output_padding = [{3}]>(x, w, b)",
                      stride, dilation, pad, extra);
    EXPECT_THAT(apply(node, {1, 4}, x, "float[1,1,3] w = {1,2,3}, float[1] b = {10}"), near(expected))
        << node;
  }
}

TEST_F(Numbers, PoolingAtTheEdges) {
  Floats x = {-1, -2, -3, -4, -5, -6};
  auto pool = [&](const std::string &op, const std::string &more) {
    return apply("y = " + op + "<kernel_shape = [3], strides = [2], " + more + ">(x)", {1, 6}, x);
  };
  EXPECT_THAT(pool("MaxPool", "pads = [1,1], ceil_mode = 1"), near({-1, -2, -4, -6}));
  EXPECT_THAT(pool("AveragePool", "pads = [1,1], ceil_mode = 1"), near({-1.5, -3, -5, -6}));
  EXPECT_THAT(pool("AveragePool", "pads = [1,1], ceil_mode = 1, count_include_pad = 1"),
              near({-1, -3, -5, -3}));
  EXPECT_THAT(pool("AveragePool", R"(auto_pad = "SAME_UPPER")"), near({-2, -4, -5.5}));
  EXPECT_THAT(pool("MaxPool", R"(auto_pad = "SAME_LOWER")"), near({-1, -2, -4}));
  EXPECT_THAT(apply("z, y = MaxPool<kernel_shape = [2], strides = [2]>(x)", {2, 4}, {1, 2, 3, 3, 9, 8, 6, 7}),
              ElementsAre(1, 2, 4, 7));
}

TEST_F(Numbers, AdaptivePoolingOverlapsItsWindows) {
  Runner runner(
      import(layers(R"(input { name: "x" shape: [1, 5] } layer { adaptive_avg_pool { size: 3 } })")));
  EXPECT_THAT(runner.run({{"x", tensor({1, 1, 5}, {1, 2, 4, 9, 11})}})["output"], near({1.5, 5, 10}));
}

TEST_F(Numbers, Resizing) {
  auto resize = [&](const std::string &mode, const std::string &coordinates) {
    return apply("y = Resize<mode = \"" + mode + "\", coordinate_transformation_mode = \"" + coordinates +
                     R"(", nearest_mode = "floor">(x, , scales))",
                 {1, 3}, {0, 10, 30}, "float[3] scales = {1,1,2}");
  };
  EXPECT_THAT(resize("nearest", "asymmetric"), near({0, 0, 10, 10, 30, 30}));
  EXPECT_THAT(resize("linear", "half_pixel"), near({0, 2.5, 7.5, 15, 25, 30}));
  EXPECT_THAT(resize("linear", "align_corners"), near({0, 4, 8, 14, 22, 30}));
}

TEST_F(Numbers, Padding) {
  auto pad = [&](const std::string &mode) {
    return apply("y = Pad<mode = \"" + mode + "\">(x, pads, fill)", {3}, {1, 2, 3},
                 "int64[4] pads = {0,2,0,1}, float fill = {9}");
  };
  EXPECT_THAT(pad("constant"), ElementsAre(9, 9, 1, 2, 3, 9));
  EXPECT_THAT(pad("reflect"), ElementsAre(3, 2, 1, 2, 3, 2));
  EXPECT_THAT(pad("edge"), ElementsAre(1, 1, 1, 2, 3, 3));
  EXPECT_THAT(pad("wrap"), ElementsAre(2, 3, 1, 2, 3, 1));
}

TEST_F(Numbers, NormalisationsTakeTheirOwnAxes) {
  std::string affine = "float[2] gain = {1,2}, float[2] shift = {0,10}";
  Floats x = {1, 3, 5, 11};
  float deviation = std::sqrt(14.0F);
  EXPECT_THAT(apply("y = InstanceNormalization(x, gain, shift)", {2, 2}, x, affine), near({-1, 1, 8, 12}));
  EXPECT_THAT(apply("y = LayerNormalization(x, gain, shift)", {2, 2}, x, affine), near({-1, 12, -1, 12}));
  EXPECT_THAT(apply("y = GroupNormalization<num_groups = 1>(x, gain, shift)", {2, 2}, x, affine, 21),
              near({-4 / deviation, -2 / deviation, 10, 10 + 12 / deviation}));
}

TEST_F(Numbers, BatchNormAppliedTwiceUpdatesTwiceByPytorchsRule) {
  Runner runner(import(onnx(R"((float[batch,1] x) => (loss, first)
      <float[1] gain = {1}, float[1] shift = {0}, float[1] mean = {0}, float[1] var = {1}> {
    first, m1, v1 = BatchNormalization<training_mode = 1>(x, gain, shift, mean, var)
    doubled = Add(x, x)
    second, m2, v2 = BatchNormalization<training_mode = 1>(doubled, gain, shift, mean, var)
    opposed = Sub(first, second)
    loss = ReduceSum<keepdims = 0>(opposed)
  })")));
  runner.run({{"x", tensor({4, 1}, {1, 2, 3, 4})}}, trainProgram);
  float mean = 0.9F * 0.25F + 0.5F, variance = 0.9F * (0.9F + 0.1F * 5 / 3) + 0.1F * 20 / 3;
  EXPECT_THAT(runner.variable("mean"), near({mean}));
  EXPECT_THAT(runner.variable("var"), near({variance}));
  EXPECT_THAT(runner.run({{"x", tensor({1, 1}, {3})}})["first"], near({(3 - mean) / std::sqrt(variance)}));
}

TEST_F(Numbers, DescribedBatchNormCountsItsBatches) {
  Runner runner(import(layers(R"(input { name: "x" shape: 1 } layer { name: "bn" batch_norm {} }
                                 layer { mean { axis: 0 } repeat: 2 } output { name: "loss" })")));
  runner.run({{"x", tensor({4, 1}, {1, 2, 3, 4})}}, trainProgram);
  EXPECT_THAT(runner.variable("bn.running_var"), near({0.9F + 0.1F * 5 / 3}));
  EXPECT_THAT(runner.variable("bn.num_batches_tracked"), ElementsAre(1));
}

TEST_F(Numbers, GatherWrapsNegativeIndicesAndChecksTheRest) {
  Runner runner(import(
      onnx("(int64[batch] ids) => (y) <float[3,2] table = {1,2,3,4,5,6}> { y = Gather(table, ids) }")));
  auto ids = [](const std::vector<int64_t> &values) {
    return TensorMap{{"ids", {ElementType::I64, {std::ssize(values)}, Blob::copyOf(values)}}};
  };
  EXPECT_THAT(runner.run(ids({-1, 0, -3}))["y"], ElementsAre(5, 6, 1, 2, 1, 2));
  EXPECT_THAT(runner.failure(ids({0, 3})),
              testing::AllOf(HasSubstr("node 'y' (Gather)"), HasSubstr("from -3 to 2")));
}

TEST_F(Numbers, IndicesIntoTheBatchAreCheckedAgainstItsSize) {
  Runner runner(import(onnx("(float[batch] x) => (y) { ids = Cast<to = 7>(x) y = Gather(x, ids) }")));
  EXPECT_THAT(runner.run({{"x", tensor({3}, {2, 0, -2})}})["y"], ElementsAre(-2, 2, 0));
  EXPECT_THAT(runner.failure({{"x", tensor({2}, {2, 0})}}), HasSubstr("below the number of rows"));
}

TEST_F(Numbers, WhatCannotFoldFollowsTheBatchAtRunTime) {
  Runner runner(import(onnx(R"((float[batch] x) => (y) <int64 zero = {0}, int64 one = {1}> {
    rows = Size(x)
    range = Range(zero, rows, one)
    more = Add(rows, one)
    y = Mul(range, more)
  })")));
  EXPECT_THAT(runner.run({{"x", tensor({3}, {0, 0, 0})}})["y"], ElementsAre(0, 4, 8));
  EXPECT_THAT(runner.run({{"x", tensor({2}, {0, 0})}})["y"], ElementsAre(0, 3));
}

/// The same nodes are folded when `v` is a constant, and run by kernels when it is an input.
TEST_F(Numbers, FoldingAgreesWithKernels) {
  std::string constants =
      "int64[1] last = {-1}, int64[1] before = {-9}, int64[1] back = {-2}, int64 three = {-3},"
      "int64[4] pads = {1,0,0,1}, int64[2] picks = {-1,0}, int64 one = {1}";
  std::string nodes = R"({ a = Transpose(v) b = Slice(a, last, before, last, back) c = Pad(b, pads, three)
    d = Gather(v, picks) e = Mod(d, three) f = Div(d, three) g = CumSum(c, one) h = ReduceProd(d, last)
    i = Max(e, f) j = Less(e, f) k = Where(j, h, i) l = Concat<axis = 1>(k, e) m = Tile(l, twice) })";
  constants += ", int64[2] twice = {1,2}";
  std::vector<int64_t> values = {7, -8, 9, 10, -11, 4};
  Module folded = import(
      onnx("(float[1] x) => (g, m) <int64[2,3] v = {7,-8,9,10,-11,4}, " + constants + ">" + nodes, 19));
  EXPECT_EQ(nodesOf(folded, inferProgram, "constant").size(), 2U);
  Module live = import(onnx("(int64[2,3] v) => (g, m) <" + constants + ">" + nodes, 19));
  auto results = Runner(live).run({{"v", {ElementType::I64, {2, 3}, Blob::copyOf(values)}}});
  EXPECT_EQ(Runner(folded).run({{"x", tensor({1}, {0})}}), results);
  EXPECT_THAT(results["g"], ElementsAre(-3, -6, 10, 7, -11, -14, 4, 1));
}

TEST_F(Numbers, EinsumAndBroadcastProducts) {
  Floats x = mixed(2 * 3 * 3), products, traces(2);
  for (int h = 0; h < 2; ++h)
    for (int i = 0; i < 3; ++i) {
      traces[h] += x[h * 9 + i * 4];
      for (int j = 0; j < 3; ++j) {
        products.push_back(0);
        for (int k = 0; k < 3; ++k)
          products.back() += x[h * 9 + i * 3 + k] * x[h * 9 + j * 3 + k];
      }
    }
  EXPECT_THAT(apply(R"(y = Einsum<equation = "...ik, ...jk -> ...ij">(x, x))", {2, 3, 3}, x), near(products));
  EXPECT_THAT(apply(R"(y = Einsum<equation = "bhii">(x))", {2, 3, 3}, x), near(traces));
  EXPECT_THAT(apply("y = MatMul(v, x)", {2, 2}, {1, 2, 3, 4}, "float[2] v = {1,10}"), near({31, 42}));
}

TEST_F(Numbers, AttentionMasksKeysAndZeroesARowWithNone) {
  float share = 1 / (1 + std::exp(2.0F));
  EXPECT_THAT(apply("y = Attention<is_causal = 1>(x, x, x)", {1, 2, 1}, {1, 2}, "", 23),
              near({1, 2 - share}));
  EXPECT_THAT(apply("y = Attention(x, x, x, mask)", {1, 2, 1}, {1, 2}, "bool[2,2] mask = {0,0,1,0}", 23),
              near({0, 1}));
}

TEST_F(Numbers, GradientsAtKinksArePytorchs) {
  EXPECT_THAT(gradient("y = Relu(w)", {-1, 0, 1}), near({0, 0, 1}));
  EXPECT_THAT(gradient("y = LeakyRelu<alpha = 0.25>(w)", {-1, 0, 1}), near({0.25, 0.25, 1}));
  EXPECT_THAT(gradient("y = Clip(w, zero, one)", {-1, 0, 0.5, 1, 2}), near({0, 1, 1, 1, 0}));
  EXPECT_THAT(gradient("y = Clip(w, zero, six)", {-1, 0, 3, 6, 7}), near({0, 0, 1, 0, 0}));
  EXPECT_THAT(gradient("y = HardSwish(w)", {-3, 0, 3}), near({0, 0.5, 1}));
}

TEST_F(Numbers, GradientsStayFiniteWherePytorchsDo) {
  EXPECT_THAT(gradient("y = Elu(w)", {-200, 0, 200}), near({0, 1, 1}));
  EXPECT_THAT(gradient("y = Softplus(w)", {-200, 0, 200}), near({0, 0.5, 1}));
  EXPECT_THAT(gradient("y = ReduceLogSumExp(w)", {-200, 200, 200}), near({0, 0.5, 0.5}));
  EXPECT_THAT(gradient("y = ReduceL2(w)", {0, 0}), near({0, 0}));
  EXPECT_THAT(gradient("y = ReduceL2(w)", {3, 4}), near({0.6, 0.8}));
  EXPECT_THAT(gradient("squares = ReduceSumSquare(w) y = Sqrt(squares)", {0, 0}), near({0, 0}));
}

} // namespace
} // namespace allot
