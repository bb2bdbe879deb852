#include "ir/plan/Views.h"
#include "tests/ir/plan/PlanBuilder.h"
#include "tests/runtime/Tensors.h"

#include <gtest/gtest.h>

#include <cmath>
#include <numeric>
#include <random>

// The values are small whole numbers, so every route that does not divide must equal the plain loops exactly.
namespace allot::test {
namespace {
using namespace plan;

const DeviceGroup first = DeviceGroup::single(0);

/// Gives the one call of a program BF16 tensors, with kernels around it that convert them.
void roundToBf16(PlanBuilder &builder) {
  builder.plan.precision = Precision::Bf16;
  Step call = std::exchange(builder.program().steps, {}).front();
  auto convert = [&](View &view, bool isResult) {
    Size count = builder.program().arena.buffers[view.buffer.index].onDevice[0].sizeBytes / 4;
    KernelOperand from{view.buffer},
        to{builder.allocate({.extents = {count}, .group = first}, ElementType::BF16).buffer,
           ElementType::BF16};
    view.buffer = to.buffer;
    if (isResult)
      std::swap(from, to);
    builder.add(
        "convert", first,
        Kernel{{from, to},
               {count},
               1,
               {{.kind = Instruction::Load, .type = from.type, .access = {0, {0, {1}}}},
                {.kind = Instruction::Apply, .type = to.type, .op = ScalarOp::Cast, .arguments = {0}}},
               {{.stores = {{{1, {0, {1}}}, 1}}}}});
  };
  auto *matmul = std::get_if<Matmul>(&call.work);
  auto *conv = std::get_if<Convolution>(&call.work);
  if (std::optional<View> &bias = (matmul ? matmul->epilogue : conv->epilogue).bias)
    convert(*bias, false);
  std::array views = matmul ? std::array{&matmul->lhs, &matmul->rhs, &matmul->result}
                            : std::array{&conv->input, &conv->filter, &conv->output};
  std::swap(*llvm::find(views, matmul ? &matmul->result : &conv->result()), views.back());
  for (View *view : views)
    convert(*view, view == views.back());
  builder.program().steps.insert(builder.program().steps.end() - 1, call);
}

/// Moves the weights of the one call from an input to a variable of the same name, and lets the call keep
/// them.
void keepWeights(PlanBuilder &builder) {
  Step &call = builder.program().steps.front();
  auto *matmul = std::get_if<Matmul>(&call.work);
  View &weights = matmul ? matmul->rhs : std::get<Convolution>(call.work).filter;
  auto input = llvm::find_if(builder.program().inputs,
                             [&](const Input &each) { return each.copies[0].buffer == weights.buffer; });
  weights.buffer = builder.variable(input->signature.name, input->copies[0], {}).buffer;
  call.keptBytes = 1;
}

enum class Form : uint8_t { Plain, Bf16, Kept };

/// Runs the one program with the whole machine as its device, and with a single thread. Kept weights are
/// zeros for a first run, which must leave no trace.
std::vector<std::vector<double>> resultsOf(const std::function<void(PlanBuilder &)> &build,
                                           const TensorMap &inputs, Form form) {
  std::vector<std::vector<double>> results;
  for (int deviceCount : {1, 1024}) {
    PlanBuilder builder(deviceCount, 1);
    builder.beginProgram("call");
    build(builder);
    if (form != Form::Plain)
      (form == Form::Bf16 ? roundToBf16 : keepWeights)(builder);
    auto session = open(builder.plan);
    for (const Variable &weights : builder.plan.variables) {
      must(session->run("call", inputs));
      must(session->writeVariable(weights.signature.name, inputs.at(weights.signature.name)));
    }
    for (int run = 0; run < 2; ++run)
      results.push_back(valuesOf(must(session->run("call", inputs))["result"]));
  }
  return results;
}

void expectResults(const std::function<void(PlanBuilder &)> &build, const TensorMap &inputs,
                   std::vector<double> expected, Form form, double tolerance = 0) {
  if (form == Form::Bf16)
    for (double &value : expected)
      value = Scalar::fromReal(ElementType::BF16, value).real;
  for (const std::vector<double> &result : resultsOf(build, inputs, form)) {
    ASSERT_EQ(result.size(), expected.size());
    for (size_t i = 0; i < result.size(); ++i)
      ASSERT_TRUE(std::abs(result[i] - expected[i]) <= tolerance ||
                  (std::isnan(result[i]) && std::isnan(expected[i])))
          << "element " << i << " is " << result[i] << ", not " << expected[i];
  }
}

/// A bias whose first element is NaN, which ReLU must keep.
HostTensor biasOf(int64_t count) {
  std::vector<double> values = valuesOf(randomTensor({count}, 3));
  values[0] = NAN;
  return tensorOf({count}, values);
}

Epilogue addEpilogue(PlanBuilder &builder, int64_t count) {
  return {builder.viewOf(builder.input("bias", {.extents = {count}, .group = first})), /*relu=*/true};
}

double withEpilogue(double value, double bias) { return value + bias < 0 ? 0 : value + bias; }

struct MatmulCase {
  int64_t batch, m, n, k;
  bool lhsTransposed = false, rhsTransposed = false, sharedRhs = false, epilogue = false;
  /// Unused elements before the first row and after each.
  int64_t gap = 0;
};

void expectMatmul(const MatmulCase &test, Form form = Form::Plain) {
  SCOPED_TRACE(testing::PrintToString(
      std::tuple(test.batch, test.m, test.n, test.k, test.lhsTransposed, test.rhsTransposed, test.gap)));
  auto viewOf = [&](int64_t rows, int64_t columns, bool transposed) {
    int64_t leading = (transposed ? rows : columns) + test.gap;
    return View{
        {},
        test.gap,
        {test.batch, rows, columns},
        {leading * (transposed ? columns : rows), transposed ? 1 : leading, transposed ? leading : 1}};
  };
  View lhs = viewOf(test.m, test.k, test.lhsTransposed), rhs = viewOf(test.k, test.n, test.rhsTransposed);
  TensorMap inputs = {{"lhs", randomTensor({test.batch * lhs.strides[0].value() + test.gap}, 1)},
                      {"rhs", randomTensor({test.batch * rhs.strides[0].value() + test.gap}, 2)},
                      {"bias", biasOf(test.n)}};
  if (test.sharedRhs)
    rhs.strides[0] = 0;

  std::vector<double> a = valuesOf(inputs["lhs"]), b = valuesOf(inputs["rhs"]),
                      bias = valuesOf(inputs["bias"]), expected;
  auto aStrides = plan::valuesOf(lhs.strides), bStrides = plan::valuesOf(rhs.strides);
  for (int64_t index = 0; index < test.batch; ++index)
    for (int64_t m = 0; m < test.m; ++m)
      for (int64_t n = 0; n < test.n; ++n) {
        double sum = 0;
        for (int64_t k = 0; k < test.k; ++k)
          sum += a[test.gap + index * aStrides[0] + m * aStrides[1] + k * aStrides[2]] *
                 b[test.gap + index * bStrides[0] + k * bStrides[1] + n * bStrides[2]];
        expected.push_back(test.epilogue ? withEpilogue(sum, bias[n]) : sum);
      }

  auto build = [&](PlanBuilder &builder) {
    lhs.buffer = builder.input("lhs", {.extents = {inputs["lhs"].shape[0]}, .group = first}).buffer;
    rhs.buffer = builder.input("rhs", {.extents = {inputs["rhs"].shape[0]}, .group = first}).buffer;
    Distributed result = builder.allocate({.extents = {test.batch, test.m, test.n}, .group = first});
    builder.add(
        "matmul", first,
        Matmul{lhs, rhs, builder.viewOf(result), test.epilogue ? addEpilogue(builder, test.n) : Epilogue{}});
    builder.output("result", result);
  };
  expectResults(build, inputs, expected, form);
}

void expectEveryLayout(Form form) {
  for (bool lhs : {false, true})
    for (bool rhs : {false, true}) {
      expectMatmul({1, 7, 19, 5, lhs, rhs}, form);
      expectMatmul({3, 7, 19, 5, lhs, rhs, /*sharedRhs=*/true, /*epilogue=*/true, /*gap=*/3}, form);
      expectMatmul({5, 40, 50, 60, lhs, rhs, /*sharedRhs=*/false, /*epilogue=*/true}, form);
      for (auto [m, n, k] : {std::array{1, 9, 4}, {9, 1, 4}, {9, 4, 1}, {1, 1, 1}, {3, 4, 0}, {0, 4, 3}})
        expectMatmul({2, m, n, k, lhs, rhs, /*sharedRhs=*/false, /*epilogue=*/false, /*gap=*/2}, form);
    }
}

TEST(Matmul, TakesEveryLayout) { expectEveryLayout(Form::Plain); }
TEST(Matmul, TakesEveryLayoutInBf16) { expectEveryLayout(Form::Bf16); }

TEST(Matmul, KeepsWeightsUntilTheyAreWritten) {
  for (bool transposed : {false, true})
    for (auto [batch, m, n, k, gap] : {std::array{1, 7, 19, 35, 0},
                                       {3, 7, 70, 5, 0},
                                       {1, 1, 130, 35, 2},
                                       {1, 1, 19, 35, 2},
                                       {1, 7, 1, 35, 0},
                                       {1, 7, 19, 1, 0},
                                       {1, 7, 19, 35, 2}})
      expectMatmul({batch, m, n, k, false, transposed, /*sharedRhs=*/true, /*epilogue=*/true, gap},
                   Form::Kept);
}

// Rows that lie far apart are packed, in several blocks here.
TEST(Matmul, TakesStridesThatCrowdTheCache) {
  expectMatmul({1, 509, 125, 263, true, false, /*sharedRhs=*/false, /*epilogue=*/true, /*gap=*/3});
  expectMatmul({1, 35, 1024, 70, false, false});
  expectMatmul({3, 128, 33, 9, true, true});
}

TEST(Matmul, TakesFewRowsAgainstLargeWeights) {
  for (bool transposed : {false, true})
    expectMatmul({1, 5, 2051, 261, false, transposed, /*sharedRhs=*/false, /*epilogue=*/true, /*gap=*/1});
}

TEST(Matmul, TakesVectorsAndEveryEdgeOfATile) {
  for (bool transposed : {false, true}) {
    expectMatmul({1, 1, 7, 131, false, transposed, /*sharedRhs=*/false, /*epilogue=*/true});
    expectMatmul({2, 7, 1, 64, false, transposed, /*sharedRhs=*/false, /*epilogue=*/true});
    expectMatmul({1, 3, 320, 40, transposed, false});
    expectMatmul({1, 39, 3, 1600, false, transposed});
    for (int64_t columns : {16, 25, 48, 67})
      expectMatmul({1, 31, columns, 18, transposed, transposed, /*sharedRhs=*/false, /*epilogue=*/true});
  }
  expectMatmul({1, 3, 450, 270, false, true, /*sharedRhs=*/true, /*epilogue=*/true}, Form::Kept);
}

struct ConvolutionCase {
  int64_t batch, channels, filters, groups;
  Shape size, window, strides, dilations, padBegin, padEnd;
};

int64_t productOf(const Shape &shape) {
  return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies());
}

/// The row-major position in the input that a tap reads for an output, or -1 in the padding.
int64_t inputPosition(const ConvolutionCase &test, const Shape &outputSize, int64_t output, int64_t tap) {
  int64_t position = 0, stride = 1;
  for (size_t axis = test.size.size(); axis-- > 0; output /= outputSize[axis], tap /= test.window[axis]) {
    int64_t coordinate = output % outputSize[axis] * test.strides[axis] +
                         tap % test.window[axis] * test.dilations[axis] - test.padBegin[axis];
    if (coordinate < 0 || coordinate >= test.size[axis])
      return -1;
    position += coordinate * std::exchange(stride, stride * test.size[axis]);
  }
  return position;
}

/// Computes one of input, filter and output from the other two.
void convolve(const ConvolutionCase &test, const Shape &outputSize,
              std::array<std::vector<double>, 3> &tensors, int result) {
  int64_t inputCount = productOf(test.size), outputCount = productOf(outputSize),
          tapCount = productOf(test.window);
  int64_t depth = test.channels / test.groups;
  llvm::fill(tensors[result], 0);
  std::vector<std::array<int64_t, 3>> meetings;
  for (int64_t tap = 0; tap < tapCount; ++tap)
    for (int64_t output = 0; output < outputCount; ++output)
      if (int64_t input = inputPosition(test, outputSize, output, tap); input >= 0)
        meetings.push_back({input, tap, output});
  int left = (result + 1) % 3, right = (result + 2) % 3;
  for (int64_t n = 0; n < test.batch; ++n)
    for (int64_t k = 0; k < test.filters; ++k)
      for (int64_t c = 0; c < depth; ++c) {
        int64_t channel = k / (test.filters / test.groups) * depth + c;
        std::array planes = {&tensors[0][(n * test.channels + channel) * inputCount],
                             &tensors[1][(k * depth + c) * tapCount],
                             &tensors[2][(n * test.filters + k) * outputCount]};
        for (const std::array<int64_t, 3> &at : meetings)
          planes[result][at[result]] += planes[left][at[left]] * planes[right][at[right]];
      }
}

void expectConvolution(const ConvolutionCase &test, Convolution::Direction direction, bool epilogue,
                       double shareOfLargest = 0, Form form = Form::Plain) {
  SCOPED_TRACE(testing::PrintToString(std::tuple(test.batch, test.channels, test.filters, test.groups,
                                                 test.size, test.window, test.strides, test.dilations,
                                                 test.padBegin, test.padEnd, int{direction})));
  Shape outputSize;
  for (size_t axis = 0; axis < test.size.size(); ++axis) {
    int64_t span = test.dilations[axis] * (test.window[axis] - 1) + 1;
    outputSize.push_back(
        (test.size[axis] + test.padBegin[axis] + test.padEnd[axis] - span) / test.strides[axis] + 1);
  }
  std::array<Shape, 3> shapes = {
      {{test.batch, test.channels}, {test.filters, test.channels / test.groups}, {test.batch, test.filters}}};
  shapes[0].append(test.size);
  shapes[1].append(test.window);
  shapes[2].append(outputSize);
  TensorMap inputs = {{"bias", biasOf(test.filters)}};
  std::array<std::vector<double>, 3> tensors;
  for (int i = 0; i < 3; ++i)
    tensors[i] = valuesOf(inputs[std::to_string(i)] = randomTensor(shapes[i], i));
  int result = (direction + 2) % 3;
  convolve(test, outputSize, tensors, result);
  if (epilogue)
    for (auto [i, value] : llvm::enumerate(tensors[2]))
      value = withEpilogue(value, inputs["bias"].at(i / productOf(outputSize) % test.filters).real);

  auto build = [&](PlanBuilder &builder) {
    std::array<View, 3> views;
    for (int i = 0; i < 3; ++i) {
      Distributed tensor{.extents = {shapes[i].begin(), shapes[i].end()}, .group = first};
      tensor.order.resize(shapes[i].size());
      std::iota(tensor.order.begin(), tensor.order.end(), 0);
      std::rotate(tensor.order.begin() + 1, tensor.order.begin() + 2, tensor.order.end());
      tensor = i == result ? builder.allocate(tensor) : builder.input(std::to_string(i), tensor);
      if (i == result)
        builder.output("result", tensor);
      views[i] = builder.viewOf(tensor);
    }
    using List = decltype(Convolution::strides);
    builder.add("convolution", first,
                Convolution{direction, views[0], views[1], views[2], List(llvm::ArrayRef(test.strides)),
                            List(llvm::ArrayRef(test.dilations)), List(llvm::ArrayRef(test.padBegin)),
                            List(llvm::ArrayRef(test.padEnd)),
                            epilogue ? addEpilogue(builder, test.filters) : Epilogue{}});
  };
  double largest = std::accumulate(tensors[result].begin(), tensors[result].end(), 0.0,
                                   [](double a, double b) { return std::fmax(a, std::abs(b)); });
  expectResults(build, inputs, tensors[result], form, shareOfLargest * largest);
}

TEST(Convolution, RunsInEveryDirection) {
  const std::vector<ConvolutionCase> cases = {
      {2, 3, 16, 1, {51, 47}, {11, 11}, {4, 4}, {1, 1}, {2, 2}, {2, 2}},
      {3, 5, 20, 1, {12, 13}, {3, 3}, {1, 1}, {1, 1}, {1, 1}, {1, 1}},
      {2, 250, 17, 1, {4, 5}, {3, 3}, {1, 1}, {1, 1}, {1, 1}, {1, 1}},
      {2, 24, 32, 1, {8, 8}, {1, 1}, {2, 2}, {1, 1}, {0, 0}, {0, 0}},
      {2, 3, 4, 1, {6, 6}, {3, 3}, {2, 2}, {1, 1}, {0, 0}, {1, 1}},
      {2, 4, 16, 1, {9, 11}, {2, 3}, {1, 2}, {3, 2}, {4, 0}, {0, 5}},
      {2, 4, 3, 1, {9, 11}, {2, 3}, {1, 2}, {3, 2}, {4, 0}, {0, 5}},
      {2, 8, 12, 4, {7, 7}, {3, 3}, {1, 1}, {1, 1}, {1, 1}, {1, 1}},
      {2, 20, 20, 20, {9, 9}, {3, 3}, {2, 2}, {1, 1}, {1, 1}, {1, 1}},
      {2, 35, 35, 35, {12, 21}, {3, 3}, {1, 1}, {1, 1}, {1, 1}, {1, 1}},
      {1, 4, 4, 4, {9, 14}, {5, 2}, {3, 4}, {2, 3}, {6, 0}, {1, 7}},
      {2, 16, 16, 16, {19}, {7}, {2}, {1}, {6}, {0}},
      {2, 24, 19, 1, {13, 11}, {1, 1}, {1, 1}, {1, 1}, {0, 0}, {0, 0}},
      {1, 3, 6, 3, {9, 9}, {5, 5}, {1, 1}, {1, 1}, {2, 2}, {2, 2}},
      {3, 16, 1, 1, {4, 4}, {4, 4}, {1, 1}, {1, 1}, {0, 0}, {0, 0}},
      {2, 6, 18, 1, {17}, {4}, {3}, {1}, {2}, {1}},
      {2, 2, 16, 1, {5, 6, 7}, {3, 2, 3}, {2, 1, 2}, {1, 2, 1}, {1, 0, 1}, {1, 1, 0}},
      {3, 3, 17, 1, {14, 16}, {4, 4}, {2, 2}, {1, 1}, {1, 1}, {1, 1}},
      {5, 24, 19, 1, {4, 4}, {4, 4}, {1, 1}, {1, 1}, {0, 0}, {0, 0}},
      {1, 5, 128, 1, {20, 20}, {3, 3}, {2, 2}, {1, 1}, {1, 1}, {1, 1}},
      {0, 4, 16, 1, {5, 5}, {3, 3}, {1, 1}, {1, 1}, {1, 1}, {1, 1}},
  };
  for (const ConvolutionCase &test : cases) {
    expectConvolution(test, Convolution::Forward, /*epilogue=*/true);
    for (auto direction : {Convolution::Forward, Convolution::BackwardData, Convolution::BackwardFilter}) {
      expectConvolution(test, direction, /*epilogue=*/false);
      // A library may round a sum before it adds the bias, and then again.
      expectConvolution(test, direction, /*epilogue=*/direction == Convolution::Forward, 0x1p-7, Form::Bf16);
    }
    for (auto direction : {Convolution::Forward, Convolution::BackwardData})
      expectConvolution(test, direction, /*epilogue=*/false, 0, Form::Kept);
  }
}

// Wide enough for Winograd's algorithm. Its forward tables hold only halves, so it is exact here too.
TEST(Convolution, RunsWideLayersInTiles) {
  const std::vector<ConvolutionCase> cases = {
      {4, 99, 104, 1, {12, 13}, {3, 3}, {1, 1}, {1, 1}, {1, 1}, {1, 1}},
      {4, 40, 33, 1, {23, 26}, {3, 3}, {1, 1}, {1, 1}, {0, 4}, {3, 0}},
      {2, 48, 51, 1, {13, 18}, {5, 5}, {1, 1}, {1, 1}, {2, 0}, {2, 1}},
      {2, 41, 136, 1, {20, 23}, {5, 5}, {1, 1}, {1, 1}, {2, 0}, {2, 1}},
  };
  for (const ConvolutionCase &test : cases) {
    expectConvolution(test, Convolution::Forward, /*epilogue=*/true);
    expectConvolution(test, Convolution::Forward, /*epilogue=*/true, 0, Form::Kept);
    for (auto direction : {Convolution::BackwardData, Convolution::BackwardFilter})
      expectConvolution(test, direction, /*epilogue=*/false, /*shareOfLargest=*/5e-6);
  }
}

// With few tiles, the filters pass through the cache in blocks of 64, of which the last is cut short here.
TEST(Convolution, RunsWideLayersOnSmallImagesInTiles) {
  const ConvolutionCase test{5, 197, 211, 1, {8, 8}, {3, 3}, {1, 1}, {1, 1}, {1, 1}, {1, 1}};
  expectConvolution(test, Convolution::Forward, /*epilogue=*/true);
  for (auto direction : {Convolution::BackwardData, Convolution::BackwardFilter})
    expectConvolution(test, direction, /*epilogue=*/false, /*shareOfLargest=*/5e-6);
}

// Each phase of the stride has its own part of the filter, and with a window of 5 some parts lack taps.
TEST(Convolution, RunsWideStridedLayersInTiles) {
  const std::vector<ConvolutionCase> cases = {
      {6, 59, 64, 1, {24, 24}, {4, 4}, {2, 2}, {1, 1}, {1, 1}, {1, 1}},
      {6, 64, 67, 1, {23, 24}, {4, 4}, {2, 2}, {1, 1}, {0, 3}, {3, 0}},
      {4, 56, 72, 1, {23, 24}, {5, 5}, {2, 2}, {1, 1}, {2, 1}, {2, 2}},
  };
  for (const ConvolutionCase &test : cases)
    for (auto direction : {Convolution::Forward, Convolution::BackwardData, Convolution::BackwardFilter})
      expectConvolution(test, direction, /*epilogue=*/direction == Convolution::Forward,
                        /*shareOfLargest=*/5e-6,
                        direction == Convolution::BackwardData ? Form::Kept : Form::Plain);
}

// Sharding leaves a device with few channels, or one, where libraries take special routes.
TEST(Convolution, RunsStridedPointwiseFiltersOnFewChannels) {
  for (int64_t channels : {1, 2, 4, 9})
    for (int64_t filters : {1, 3, 17})
      for (const Shape &strides : {Shape{2, 1}, Shape{1, 2}, Shape{2, 2}})
        for (auto direction : {Convolution::Forward, Convolution::BackwardData, Convolution::BackwardFilter})
          expectConvolution({3, channels, filters, 1, {6, 4}, {1, 1}, strides, {1, 1}, {0, 0}, {0, 0}},
                            direction, /*epilogue=*/false);
}

TEST(Convolution, RunsOnRandomGeometries) {
  std::mt19937 random(1);
  auto upTo = [&](int64_t highest) { return 1 + static_cast<int64_t>(random() % highest); };
  for (int round = 0; round < countFromEnvironment("ALLOT_RANDOM_CONVOLUTIONS", 60); ++round) {
    int64_t groups = upTo(2) == 1 ? 1 : upTo(9), widest = upTo(3) == 1 ? 1 : 24 / groups;
    ConvolutionCase test{upTo(3), groups * upTo(widest), groups * upTo(widest), groups};
    // Libraries have routes of their own for filters that are 1x1, dense or unpadded.
    int64_t largestWindow = upTo(3) == 1 ? 1 : 4, largestDilation = upTo(2),
            padChoices = upTo(2) == 1 ? 1 : 4;
    for (int64_t axes = upTo(3); axes > 0; --axes) {
      test.window.push_back(upTo(largestWindow));
      test.strides.push_back(upTo(3));
      test.dilations.push_back(upTo(largestDilation));
      test.padBegin.push_back(upTo(padChoices) - 1);
      test.padEnd.push_back(upTo(padChoices) - 1);
      int64_t span = test.dilations.back() * (test.window.back() - 1) + 1;
      test.size.push_back(std::max<int64_t>(span - test.padBegin.back() - test.padEnd.back(), 1) + upTo(6) -
                          1);
    }
    for (auto direction : {Convolution::Forward, Convolution::BackwardData, Convolution::BackwardFilter})
      expectConvolution(test, direction, /*epilogue=*/direction == Convolution::Forward);
  }
}

} // namespace
} // namespace allot::test
