// Rewrites that save launches and passes over memory: each must happen, and must leave the result as it was.
#include "tests/endtoend/Plans.h"

namespace allot::test {
namespace {

using testing::Each;
using testing::ElementsAre;
using testing::IsEmpty;
using testing::SizeIs;

/// Of one step under `options` against one on a CPU device in F32, as a share of the latter's change.
double errorOfStep(const Module &module, const CompileOptions &options, const TensorMap &data) {
  CompileOptions plain = options;
  plain.cluster = clusterOf(1);
  plain.strategy = {};
  plain.microBatch.reset();
  plain.precision = plan::Precision::Fp32;
  Trainer reference(compilePlan(module, plain));
  selftest::Outcome start = reference.outcomeOf({});
  return errorOfChanges(Trainer(compilePlan(module, options)).outcomeOf(data), reference.outcomeOf(data),
                        start);
}

/// The first weight lies as GPT-2's does, and the second as nn.Linear's.
const char *const perceptron = R"(
  parameter @up: f32[8,16]
  parameter @up_bias: f32[16]
  parameter @down: f32[8,16]
  parameter @down_bias: f32[8]
  graph @train(%x: f32[B,8]) {
    %up = read {name = "up"}
    %up_bias = read {name = "up_bias"}
    %down = read {name = "down"}
    %down_bias = read {name = "down_bias"}
    %product = matmul %x, %up
    %shift = broadcast %up_bias {axes = [1]} : f32[B,16]
    %before = add %product, %shift
    %hidden = gelu %before
    %back = transpose %down {perm = [1,0]}
    %second = matmul %hidden, %back
    %last = broadcast %down_bias {axes = [1]} : f32[B,8]
    %y = add %second, %last
    return %y as "y"
  })";

TEST(Epilogues, GpuProductsComputeGeluItsGradientAndTheGradientsOfBiases) {
  Module module = withRandomWeights(modelFromIr(perceptron), 0.125);
  for (int devices : {1, 3}) {
    CompileOptions options = inBf16(forGpus(trainingOptions(devices, "ddp", 7, "mse")));
    std::vector<plan::Matmul> products = stepsOf<plan::Matmul>(compilePlan(module, options));
    auto count = [&](auto holds) { return llvm::count_if(products, holds); };
    EXPECT_EQ(count([](auto &call) { return call.gelu == plan::Matmul::Apply && call.epilogue.bias; }), 1);
    EXPECT_EQ(count([](auto &call) { return call.gelu == plan::Matmul::Gradient; }), 1);
    EXPECT_EQ(count([](auto &call) { return call.lhsSums.has_value(); }), 1);
    EXPECT_EQ(count([](auto &call) { return call.rhsSums.has_value(); }), 1);
    // Two rows leave a device with none.
    for (int64_t rows : {7, 2})
      EXPECT_LT(errorOfStep(module, options,
                            {{"x", randomTensor({rows, 8}, 1)}, {"target", randomTensor({rows, 8}, 2)}}),
                0x1p-7);
  }
}

TEST(MergedProducts, QueriesKeysAndValuesAreOneProductInEachDirection) {
  Module module = withRandomWeights(modelFromIr(R"(
    parameter @q: f32[4,6]
    parameter @k: f32[2,6]
    parameter @v: f32[2,6]
    parameter @k_bias: f32[2]
    graph @train(%x: f32[B,6]) {
      %q = read {name = "q"}
      %qt = transpose %q {perm = [1,0]}
      %queries = matmul %x, %qt
      %k = read {name = "k"}
      %kt = transpose %k {perm = [1,0]}
      %product = matmul %x, %kt
      %bias = read {name = "k_bias"}
      %shift = broadcast %bias {axes = [1]} : f32[B,2]
      %keys = add %product, %shift
      %v = read {name = "v"}
      %vt = transpose %v {perm = [1,0]}
      %values = matmul %x, %vt
      %mixed = mul %keys, %values
      %y = concat %queries, %mixed {axis = 1}
      return %y as "y"
    })"),
                                    0.25);
  for (int devices : {1, 2}) {
    CompileOptions options = forGpus(trainingOptions(devices, "ddp", 9, "mse"));
    EXPECT_THAT(stepsOf<plan::Matmul>(compilePlan(module, options)), SizeIs(2));
    EXPECT_LT(
        errorOfStep(module, options, {{"x", randomTensor({9, 6}, 1)}, {"target", randomTensor({9, 6}, 2)}}),
        1e-6);
  }
}

const char *const wideClassifier = R"(
  input { name: "x" shape: [64] }
  layer { linear { out: 64 } }
  layer { linear { out: 1031 } }
  output { name: "y" })";

TensorMap wideRows(int64_t rows) {
  Values labels;
  for (int64_t row = 0; row < rows; ++row)
    labels.push_back(static_cast<double>(1030 - (row * 200)));
  return {{"x", randomTensor({rows, 64}, 1)}, {"target", tensorOf({rows}, labels, ElementType::I64)}};
}

TEST(PaddedProducts, AnOddNumberOfClassesLeavesNoRowUnaligned) {
  Module module = modelFromLayers(wideClassifier);
  CompileOptions options = inBf16(forGpus(trainingOptions(1, "single", 1024, "cross-entropy")));
  for (const plan::Matmul &product : stepsOf<plan::Matmul>(compilePlan(module, options)))
    for (const plan::View *view : {&product.lhs, &product.rhs, &product.result})
      EXPECT_EQ(std::max(view->strides[1].value(), view->strides[2].value()) % 8, 0);
  EXPECT_LT(errorOfStep(module, options, wideRows(5)), 0x1p-7);
}

TEST(CrossEntropy, StoresOnlyTheLogitsAndTheirGradient) {
  Module module = modelFromLayers(wideClassifier);
  CompileOptions options = trainingOptions(1, "single", 1024, "cross-entropy");
  constexpr int64_t logitCount = int64_t{1024} * 1031;
  EXPECT_THAT(largeTemporariesOf(compilePlan(module, options), logitCount), SizeIs(2));
  EXPECT_THAT(largeTemporariesOf(compilePlan(module, inBf16(forGpus(options))), logitCount),
              ElementsAre(ElementType::BF16, ElementType::BF16));
}

TEST(Updates, AreInPlaceWhereAStepMayBeSkippedAndAfterBatchNorm) {
  Module module = modelFromLayers(R"(
    input { name: "x" shape: [512] }
    layer { name: "linear" linear { out: 512 bias: false } }
    layer { name: "norm" batch_norm {} }
    output { name: "y" })");
  for (bool skips : {false, true}) {
    CompileOptions options = trainingOptions(1, "single", 2, "mse");
    options.objectives = {
        {.loss = lossOf(options),
         .groups = {{.name = "all",
                     .parameters = {"linear.weight", "norm.weight", "norm.bias"},
                     .optimizer = {.kind = skips ? OptimizerOptions::Adam : OptimizerOptions::Sgd}}},
         .skipsNonFinite = skips}};
    plan::Plan plan = compilePlan(module, options);
    // The weight's gradient, and no new weight or moment.
    EXPECT_THAT(largeTemporariesOf(plan, int64_t{512} * 512), SizeIs(1));
    for (const plan::Kernel &kernel : stepsOf<plan::Kernel>(plan))
      EXPECT_GT(kernel.instructions.size(), 1U) << "a kernel only copies";
  }
}

/// Two normalised branches, as where a ResNet changes its width.
const char *const branches = R"(
  parameter @left: f32[3,3]
  parameter @right: f32[3,3]
  graph @train(%x: f32[B,3]) {
    %left = read {name = "left"}
    %a = matmul %x, %left
    %a_mean = moment %a {axes = [0], order = 1}
    %a_variance = moment %a {axes = [0], order = 2}
    %first = normalize %a, %a_mean, %a_variance {axes = [0], epsilon = 1e-5}
    %right = read {name = "right"}
    %b = matmul %x, %right
    %b_mean = moment %b {axes = [0], order = 1}
    %b_variance = moment %b {axes = [0], order = 2}
    %second = normalize %b, %b_mean, %b_variance {axes = [0], epsilon = 1e-5}
    %active = relu %first
    %y = mul %active, %second
    return %y as "y"
  })";

TEST(Statistics, ParallelBranchesShareAnAllReduceInEachDirection) {
  Module module = withRandomWeights(modelFromIr(branches), 0.25);
  CompileOptions options = forGpus(trainingOptions(2, "ddp", 9, "mse"));
  plan::Plan plan = compilePlan(module, options);
  std::vector<size_t> packSizes;
  for (const plan::Collective &collective : stepsOf<plan::Collective>(plan))
    if (plan.buffer(plan.programs.front(), collective.conversions.front().to.buffer).type == ElementType::F64)
      packSizes.push_back(collective.conversions.size());
  EXPECT_THAT(packSizes, ElementsAre(4, 4));
  EXPECT_LT(
      errorOfStep(module, options, {{"x", randomTensor({9, 3}, 1)}, {"target", randomTensor({9, 3}, 2)}}),
      1e-5);
}

/// The mean and the variance of `x`, which is [rows, 2, 300], over `axes`.
Module momentsOver(const std::string &axes) {
  return modelFromIr("graph @infer(%x: f32[B,2,300]) {\n"
                     "  %mean = moment %x {axes = [" +
                     axes +
                     "], order = 1}\n"
                     "  %variance = moment %x {axes = [" +
                     axes +
                     "], order = 2}\n"
                     "  return %mean as \"mean\", %variance as \"variance\"\n}");
}

TEST(Statistics, StayExactWhereTheMeanDwarfsTheSpreadOrOneValueDoes) {
  constexpr int64_t rows = 101, width = 300;
  // One channel is far from 0. The other has an outlier, in the place that any sample starts from.
  Values x = valuesOf(randomTensor({rows, 2, width}, 1));
  for (auto [position, value] : llvm::enumerate(x))
    value += position / width % 2 == 0 ? 4e5 : 0;
  x[width] = 1e5;
  auto varianceOf = [&](int64_t channel, int64_t rowCount) {
    double sum = 0, squares = 0, count = static_cast<double>(rowCount * width);
    for (int64_t i = 0; i < rowCount * width; ++i) {
      double value = x[(((i / width * 2) + channel) * width) + (i % width)] - (channel == 0 ? 4e5 : 0);
      sum += value;
      squares += value * value;
    }
    return (squares / count) - (sum / count * sum / count);
  };
  for (auto [axes, devices, rowCount] : {std::tuple("0,2", 1, rows), {"0,2", 3, rows}, {"2", 1, 1}}) {
    CompileOptions options = trainingOptions(devices, "ddp", rows, "mse");
    options.objectives.clear();
    Values found = Trainer(compilePlan(momentsOver(axes), options))
                       .infer({{"x", tensorOf({rows, 2, width}, x)}}, "variance");
    for (int64_t channel : {0, 1})
      EXPECT_NEAR(found[channel] / varianceOf(channel, rowCount), 1, 2e-5) << axes << " on " << devices;
  }
}

TEST(Statistics, AddUpOverMicroBatches) {
  Module module = withRandomWeights(modelFromIr(R"(
    parameter @w: f32[3,2]
    graph @train(%x: f32[B,3]) {
      %mean = moment %x {axes = [0], order = 1}
      %variance = moment %x {axes = [0], order = 2}
      %standard = normalize %x, %mean, %variance {axes = [0], epsilon = 1e-5}
      %w = read {name = "w"}
      %y = matmul %standard, %w
      return %y as "y"
    })"),
                                    0.25);
  CompileOptions options = trainingOptions(1, "single", 5, "mse");
  options.microBatch = 2;
  EXPECT_LT(
      errorOfStep(module, options, {{"x", randomTensor({5, 3}, 1)}, {"target", randomTensor({5, 2}, 2)}}),
      1e-5);
}

TEST(Statistics, BatchNormTakesTwoSumsInEachDirection) {
  plan::Plan plan = compilePlan(modelFromLayers(R"(
    input { name: "image" shape: [3, 6, 6] }
    layer { conv { out: 4 kernel: 3 bias: false } }
    layer { batch_norm {} }
    layer { relu {} }
    layer { conv { out: 2 kernel: 3 bias: false } }
    output { name: "y" })"),
                                trainingOptions(1, "single", 4, "mse"));
  std::vector<size_t> sumCounts;
  for (const plan::Kernel &kernel : stepsOf<plan::Kernel>(plan))
    for (const plan::Stage &stage : kernel.stages)
      if (stage.loops.size() == 3)
        sumCounts.push_back(stage.reductions.size());
  llvm::erase(sumCounts, 0);
  EXPECT_THAT(sumCounts, ElementsAre(2, 2));
}

TEST(Statistics, TakeNoFloat64ForEachElement) {
  for (int devices : {1, 2}) {
    plan::Plan plan = compilePlan(modelFromIr(branches), forGpus(trainingOptions(devices, "ddp", 64, "mse")));
    for (const plan::Kernel &kernel : stepsOf<plan::Kernel>(plan)) {
      // Whether each instruction varies along a loop over the batch.
      std::vector<bool> varies;
      for (const plan::Instruction &instruction : kernel.instructions) {
        bool own = llvm::any_of(instruction.arguments, [&](int argument) { return varies[argument]; });
        for (auto [stride, extent] : llvm::zip(instruction.access.affine.strides, kernel.loops))
          own |= stride != 0 && !extent.isConstant();
        varies.push_back(own && instruction.kind != plan::Instruction::Reduce);
        EXPECT_FALSE(own && instruction.type == ElementType::F64);
      }
    }
  }
}

/// Two lookups in one table, whose gradients depend on the table.
const char *const pairs = R"(
  parameter @table: f32[1000,4]
  graph @train(%first: i64[B], %second: i64[B,2]) {
    %table = read {name = "table"}
    %i = broadcast %first {axes = [0]} : i64[B,4]
    %j = broadcast %second {axes = [0,1]} : i64[B,2,4]
    %centre = gather %table, %i {axis = 0}
    %context = gather %table, %j {axis = 0}
    %spread = broadcast %centre {axes = [0,2]} : f32[B,2,4]
    %products = mul %spread, %context
    %loss = reduce %products {axes = [0,1,2], kind = "sum"}
    return %loss as "loss"
  })";

TEST(SparseUpdates, PlainSgdTouchesOnlyTheRowsThatWereLookedUp) {
  Module module = withRandomWeights(modelFromIr(pairs), 1);
  Values first = {7, 999, 7}, second = {7, 0, 3, 7, 999, 3};
  Values before = valuesOf({ElementType::F32, {1000, 4}, module.variables()[0].initial}), expected = before;
  for (auto [pair, context] : llvm::enumerate(second))
    for (size_t column = 0; column < 4; ++column) {
      size_t i = (static_cast<size_t>(first[pair / 2]) * 4) + column,
             j = (static_cast<size_t>(context) * 4) + column;
      expected[i] -= 0.1 * before[j];
      expected[j] -= 0.1 * before[i];
    }
  for (auto [devices, strategy] : {std::pair(1, "single"),
                                   {2, "ddp"},
                                   {2, "dataparallel"},
                                   {2, "auto"},
                                   {3, "random:1"},
                                   {2, "random:2"},
                                   {4, "random:3"},
                                   {3, "random:4"}}) {
    SCOPED_TRACE(strategy);
    plan::Plan plan = compilePlan(module, trainingOptions(devices, strategy, 3, "output:loss"));
    if (llvm::is_contained({"single", "ddp", "auto"}, llvm::StringRef(strategy))) {
      EXPECT_THAT(largeTemporariesOf(plan, 1000), IsEmpty());
      for (const plan::Kernel &kernel : stepsOf<plan::Kernel>(plan))
        for (const plan::Stage &stage : kernel.stages)
          for (int loop : stage.loops)
            EXPECT_LT(kernel.loops[loop].evaluate({3, 0, plan.splits}), 100);
    }
    Trainer trainer(std::move(plan));
    trainer.step({{"first", tensorOf({3}, first, ElementType::I64)},
                  {"second", tensorOf({3, 2}, second, ElementType::I64)}});
    EXPECT_THAT(trainer.variable("table"), isCloseTo(expected, 1e-5));
  }
}

TEST(SparseUpdates, WeightDecayStillReachesEveryRow) {
  CompileOptions options = trainingOptions(1, "single", 1, "output:loss");
  optimizerOf(options).weightDecay = 5;
  Trainer trainer(compilePlan(modelFromIr(pairs), options));
  must(trainer.session->writeVariable("table", tensorOf({1000, 4}, Values(4000, 1))));
  trainer.step({{"first", tensorOf({1}, {0}, ElementType::I64)},
                {"second", tensorOf({1, 2}, {0, 0}, ElementType::I64)}});
  Values table = trainer.variable("table");
  EXPECT_THAT(Values(table.begin() + 4, table.end()), Each(0.5));
}

} // namespace
} // namespace allot::test
