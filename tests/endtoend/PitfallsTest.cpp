// The ways in which users of other tools have found several devices to give another answer than one.
#include "codegen/report/Report.h"
#include "ir/graph/Losses.h"
#include "passes/Pipeline.h"
#include "runtime/data/Dataset.h"
#include "tests/endtoend/Trainer.h"

#include <llvm/Support/FileUtilities.h>
#include <llvm/Support/FormatVariadic.h>

#include <cmath>
#include <numbers>
#include <numeric>

namespace allot::test {
namespace {

using selftest::compareOutcomes;
using testing::Contains;
using testing::Each;
using testing::ElementsAre;

Values countingTo(int count) {
  Values values(count);
  std::iota(values.begin(), values.end(), 0);
  return values;
}

Report reportOf(const plan::Plan &plan) { return must(parseReport(plan.report, "plan")); }

/// The message of the first difference from one device; empty if there is none.
std::string differenceFromOneDevice(const Module &model, const CompileOptions &options,
                                    llvm::ArrayRef<TensorMap> batches) {
  CompileOptions alone = options;
  alone.cluster = clusterOf(1);
  alone.pins.clear();
  return messageOf(compareOutcomes(Trainer(compilePlan(model, options)).outcomeOf(batches),
                                   Trainer(compilePlan(model, alone)).outcomeOf(batches)));
}

/// Its l1 loss against zeros is the mean of its input, while the learning rate is 0.
Trainer meanOfRows(int64_t batch) {
  CompileOptions options = trainingOptions(2, "ddp", batch, "l1");
  optimizerOf(options).learningRate = 0;
  return Trainer(compilePlan(modelFromIr(R"(
    parameter @w: f32[1,1] = f32[1]
    graph @train(%x: f32[B,1]) {
      %w = read {name = "w"}
      %y = matmul %x, %w
      return %y
    })"),
                             options));
}

TEST(MeanOfMeans, UnevenShardsAreWeighedByTheirRows) {
  EXPECT_EQ(meanOfRows(13).step(
                {{"x", tensorOf({13, 1}, countingTo(13))}, {"target", tensorOf({13, 1}, Values(13))}}),
            6.0);
}

TEST(MeanOfMeans, AnEpochSeesEachRowOnce) {
  llvm::SmallString<128> path;
  ASSERT_FALSE(llvm::sys::fs::createTemporaryFile("rows", "safetensors", path));
  llvm::FileRemover remover(path);
  must(writeSafetensors({{"x", tensorOf({29, 1}, countingTo(29))}, {"target", tensorOf({29, 1}, Values(29))}},
                        path));
  Trainer trainer = meanOfRows(8);
  Dataset data = must(
      Dataset::bind(must(TensorFile::open(path, "data")), dataInputsOf(trainer.session->plan().programs[0])));
  Epoch epoch(29, 8);
  Values losses;
  for (int64_t index = 0; index < epoch.batchCount(); ++index)
    losses.push_back(trainer.step(must(data.batch(epoch.rowsOf(index)))));
  EXPECT_THAT(losses, ElementsAre(3.5, 11.5, 19.5, 26));
}

TEST(IgnoredLabels, TheDivisorIsTheGlobalWeightOfTheLabelsThatCount) {
  // Three devices hold 1, 7 and no labels that count.
  Values labels(24, -100);
  labels[0] = 1;
  std::fill_n(labels.begin() + 8, 7, 0);
  TensorMap data = {{"x", tensorOf({24, 2}, Values(48))},
                    {"labels", tensorOf({24}, labels, ElementType::I64)}};
  for (float rareWeight : {1.0F, 5.0F}) {
    Module model = modelFromIr(R"(
      parameter @bias: f32[2] = f32[0, 1]
      graph @train(%x: f32[B,2], %labels: i64[B]) {
        %bias = read {name = "bias"}
        %rows = broadcast %bias {axes = [1]} : f32[B,2]
        %scores = add %x, %rows
        %logs = softmax %scores {axis = 1, log = 1}
        return %logs as "loss"
      })");
    Graph &graph = model.graphs[0];
    Builder b(graph);
    Value weights = b.constant({ElementType::F32, {2}}, Blob::copyOf(std::vector{1.0F, rareWeight}));
    graph.outputs[0].value = negativeLogLikelihood(b, graph.outputs[0].value, graph.inputs()[1],
                                                   {.classWeights = weights, .ignoredLabel = -100});
    must(b.takeError());

    CompileOptions options = trainingOptions(3, "ddp", 24, "output:loss");
    double common = std::log(1 + std::numbers::e), rare = common - 1;
    EXPECT_NEAR(Trainer(compilePlan(model, options)).step(data),
                (7 * common + rareWeight * rare) / (7 + rareWeight), 1e-6);
    EXPECT_EQ(differenceFromOneDevice(model, options, {data, data, data}), "");
  }
}

Module convBatchNorm() {
  return modelFromLayers(R"(
    input { name: "x" shape: [2, 3, 3] }
    layer { name: "conv" conv { out: 3 kernel: 2 } }
    layer { name: "norm" batch_norm {} }
    layer { relu {} }
    output { name: "y" })");
}

/// Each row lies about 10 above the one before.
TensorMap driftingRows(int64_t rows, uint64_t seed = 1) {
  Values values = valuesOf(randomTensor({rows, 18}, seed));
  for (auto [position, value] : llvm::enumerate(values))
    value += 10 * std::floor(static_cast<double>(position) / 18);
  return {{"x", tensorOf({rows, 2, 3, 3}, values)}, {"target", randomTensor({rows, 3, 2, 2}, seed)}};
}

TEST(BatchNorm, UsesGlobalStatisticsOnAnyNumberOfDevices) {
  for (int deviceCount : {2, 4, 8})
    EXPECT_EQ(differenceFromOneDevice(convBatchNorm(), trainingOptions(deviceCount, "ddp", 8, "mse"),
                                      {driftingRows(8, 1), driftingRows(8, 2), driftingRows(8, 3)}),
              "")
        << deviceCount << " devices";
}

Module batchNormAlone() {
  return modelFromLayers(
      R"(input { name: "x" shape: [1] } layer { name: "norm" batch_norm {} } output { name: "y" })");
}

TensorMap rowsAndTargets(const Values &rows, const Values &targets) {
  return {{"x", tensorOf({std::ssize(rows), 1}, rows)}, {"target", tensorOf({std::ssize(rows), 1}, targets)}};
}

TEST(BatchNorm, UsesEachDevicesOwnStatisticsOnRequest) {
  CompileOptions options = trainingOptions(3, "ddp", 6, "mse");
  options.perDeviceBatchNorm = true;
  Trainer trainer(compilePlan(batchNormAlone(), options));
  EXPECT_NEAR(trainer.step(rowsAndTargets({0, 2, 100, 104, -50, -40}, {-1, 1, -1, 1, -1, 1})), 0, 1e-9);
  // The third device has no rows, and must not spread a NaN.
  EXPECT_NEAR(trainer.step(rowsAndTargets({3, 9}, {0, 0})), 0, 1e-9);
  EXPECT_TRUE(std::isfinite(trainer.variable("norm.weight")[0] + trainer.variable("norm.running_var")[0]));
}

TEST(BatchNorm, KeepsTheVarianceWhenTheMeanDwarfsIt) {
  Trainer trainer(compilePlan(batchNormAlone(), trainingOptions(2, "ddp", 4, "mse")));
  EXPECT_NEAR(trainer.step(rowsAndTargets({1e6 - 1, 1e6 - 1, 1e6 + 1, 1e6 + 1}, {-1, -1, 1, 1})), 0, 1e-6);
}

TEST(BatchNorm, HasPyTorchsRunningStatisticsWithShardsOfThreeAndOne) {
  Module model = batchNormAlone();
  CompileOptions options = trainingOptions(2, "ddp", 4, "mse");
  optimizerOf(options).learningRate = 0;
  must(runPasses(model, {"add-loss", "simplify", "place"}, options));
  auto weigh = [](DeviceGroup &group) {
    group.weights.assign(group.size() == 2 ? llvm::SmallVector<int, 0>{3, 1} : group.weights);
  };
  for (Graph &graph : model.graphs)
    for (auto &node : graph.nodes)
      weigh(node->group);
  for (Variable &variable : model.variables())
    weigh(variable.group);
  Trainer trainer(lowerPlaced(std::move(model), options));
  ASSERT_EQ(trainer.session->plan().splits[0].bounds(4, 0).size, 3);

  double deviation = std::sqrt(1.25 + 1e-5), runningVariance = 0.9 + 0.1 * 1.25 * 4 / 3;
  EXPECT_NEAR(trainer.step(rowsAndTargets(
                  {1, 2, 3, 4}, {-1.5 / deviation, -0.5 / deviation, 0.5 / deviation, 1.5 / deviation})),
              0, 1e-12);
  EXPECT_THAT(trainer.variable("norm.running_mean"), isCloseTo({0.25}));
  EXPECT_THAT(trainer.variable("norm.running_var"), isCloseTo({runningVariance}));
  // Both devices infer with their own copy.
  Values inferred = trainer.infer(rowsAndTargets({1, 1, 1, 1}, Values(4)), "y");
  EXPECT_NEAR(inferred[0], 0.75 / std::sqrt(runningVariance + 1e-5), 1e-6);
  EXPECT_THAT(inferred, Each(inferred[0]));
}

/// Dropout on a parameter of ones, with `type` as its layout on two devices. Training returns the dropped
/// tensor.
Trainer dropoutOnOnes(llvm::StringRef type) {
  bool isSplit = type.contains('|');
  Module model = modelFromIr(llvm::formatv(R"(
    parameter @w: {0} on {{0,1}
    graph @train() {{
      %seed = input {{name = "$seed"} : i64[] on {{0,1}
      %step = input {{name = "$step"} : i64[] on {{0,1}
      %w = read {{name = "w"} on {{0,1}
      %y = dropout %w, %seed, %step {{ratio = 0.5, stream = 0} on {{0,1}
      %terms = reduce %y {{kind = "sum", axes = [0,1]} on {{0,1}
      %loss = convert %terms {1} : f32[] on {{0}
      return %loss as "loss", %y as "y"
    })",
                                           type, isSplit ? R"({from = "sum"})" : "")
                                 .str());
  model.graphs.pop_back();
  model.findVariable("w")->initial = tensorOf({512}, Values(512, 1)).data;
  CompileOptions options = trainingOptions(2, "auto", 1, "output:loss");
  optimizerOf(options).learningRate = 0;
  return Trainer(lowerPlaced(std::move(model), options));
}

Values nextMask(Trainer &trainer) { return valuesOf(must(trainer.session->run(trainProgram, {})).at("y")); }

TEST(Dropout, TheMaskDependsOnTheStepAndNotOnTheLayout) {
  Trainer replicated = dropoutOnOnes("f32[8,64]");
  Values first = nextMask(replicated), second = nextMask(replicated);
  EXPECT_NE(first, second);
  EXPECT_THAT(first, Each(testing::AnyOf(0, 2)));
  EXPECT_NEAR(static_cast<double>(llvm::count(first, 0)), 256, 45);
  EXPECT_FALSE(std::equal(first.begin(), first.begin() + 256, first.begin() + 256));

  for (llvm::StringRef type : {"f32[|8|,64]", "f32[8,|64|]", "f32[8,4*|8|*2]"}) {
    Trainer split = dropoutOnOnes(type);
    EXPECT_EQ(nextMask(split), first) << type.str();
    EXPECT_EQ(nextMask(split), second) << type.str();
  }
}

TEST(Dropout, AResumedRunAndTheBackwardPassHaveTheSameMask) {
  Trainer unbroken = dropoutOnOnes("f32[8,64]"), resumed = dropoutOnOnes("f32[8,|64|]");
  nextMask(unbroken);
  Values second = nextMask(unbroken);
  resumed.session->setStep(1);
  resumed.session->setLearningRate(0.5);
  EXPECT_EQ(nextMask(resumed), second);
  for (double &kept : second)
    kept = 1 - 0.5 * kept;
  EXPECT_EQ(resumed.variable("w"), second);
}

TEST(TiedWeights, GetOneSummedGradientAndOneOptimizerState) {
  Module model = modelFromIr(R"(
    parameter @table: f32[11,4]
    graph @train(%tokens: i64[B]) {
      %table = read {name = "table"}
      %picks = broadcast %tokens {axes = [0]} : i64[B,4] in "embed"
      %rows = gather %table, %picks {axis = 0} in "embed"
      %columns = transpose %table {perm = [1,0]} in "head"
      %logits = matmul %rows, %columns in "head"
      return %logits
    }
    graph @infer() {
      %table = read {name = "table"}
      %first = neg %table in "embed"
      %second = relu %table in "head"
      return %first as "negated on 0", %second as "clamped on 1"
    })");
  model.findVariable("table")->initial = randomTensor({11, 4}, 1).data;
  std::vector<TensorMap> batches;
  for (double shift : {0, 1, 2})
    batches.push_back({{"tokens", tensorOf({3}, {shift, 5, 5}, ElementType::I64)},
                       {"target", tensorOf({3}, {7, shift, 9}, ElementType::I64)}});

  for (llvm::StringRef home : {"table=data-parallel", "table=device:1", "table=model-parallel"}) {
    CompileOptions options = trainingOptions(2, "auto", 3, "cross-entropy");
    optimizerOf(options) = {.kind = OptimizerOptions::Adam, .learningRate = 0.01};
    options.pins = {must(parsePin(home)), must(parsePin("embed=device:0")), must(parsePin("head=device:1"))};
    EXPECT_EQ(differenceFromOneDevice(model, options, batches), "") << home.str();

    Trainer trainer(compilePlan(model, options));
    EXPECT_EQ(llvm::count_if(trainer.session->plan().variables,
                             [](const plan::Variable &variable) {
                               return variable.role == VariableRole::OptimizerState;
                             }),
              2);
    for (const TensorMap &data : batches) {
      trainer.step(data);
      Values first = trainer.infer({}, "negated on 0");
      for (double &value : first)
        value = std::max(-value, 0.0);
      EXPECT_EQ(first, trainer.infer({}, "clamped on 1")) << home.str();
    }
  }
}

TEST(BatchAxis, IsFoundForEachTensor) {
  Module model = modelFromIr(R"(
    parameter @w: f32[3] = f32[0.1, -0.2, 0.3]
    graph @train(%x: f32[B,4,3], %state: f32[4,B,3], %mask: f32[4,4]) {
      %rows = transpose %state {perm = [1,0,2]}
      %sum = add %x, %rows
      %masks = broadcast %mask {axes = [1,2]} : f32[B,4,4]
      %mixed = matmul %masks, %sum
      %w = read {name = "w"}
      %scales = broadcast %w {axes = [2]} : f32[B,4,3]
      %y = mul %mixed, %scales
      return %y
    })");
  CompileOptions options = trainingOptions(2, "ddp", 4, "l1");
  TensorMap data = {{"x", randomTensor({4, 4, 3}, 1)},
                    {"state", randomTensor({4, 4, 3}, 2)},
                    {"mask", randomTensor({4, 4}, 3)},
                    {"target", randomTensor({4, 4, 3}, 4)}};
  EXPECT_EQ(differenceFromOneDevice(model, options, {data, data, data}), "");

  std::map<std::string, int> splitAxes;
  plan::Plan plan = compilePlan(model, options);
  for (const plan::Input &input : plan.programs[0].inputs)
    splitAxes[input.signature.name] =
        input.copies[0].state == plan::Distributed::Split ? input.copies[0].axis : -1;
  EXPECT_EQ(splitAxes,
            (std::map<std::string, int>{{"x", 0}, {"state", 1}, {"mask", -1}, {"target", 0}, {"$lr", -1}}));
}

TEST(EmptyShards, AddZerosAndStillJoinEachCollective) {
  for (llvm::StringRef strategy : {"ddp", "dataparallel"})
    EXPECT_EQ(differenceFromOneDevice(convBatchNorm(), trainingOptions(4, strategy, 9, "mse"),
                                      {driftingRows(9), driftingRows(3), driftingRows(1)}),
              "")
        << strategy.str();
}

TEST(UnusedParameters, StayAsTheyAreAndAreReported) {
  Module model = modelFromIr(R"(
    parameter @used: f32[2,1] = f32[0.3, 0.7]
    parameter @spare: f32[2,1] = f32[0.1, 0.9]
    graph @train(%x: f32[B,2]) {
      %used = read {name = "used"}
      %spare = read {name = "spare"}
      %first = matmul %x, %used
      %second = matmul %x, %spare
      return %first, %second
    })");
  CompileOptions options = trainingOptions(2, "ddp", 4, "mse");
  optimizerOf(options) = {.kind = OptimizerOptions::AdamW, .learningRate = 0.1, .weightDecay = 0.1};
  Trainer trainer(compilePlan(model, options));
  TensorMap data = {{"x", randomTensor({4, 2}, 1)}, {"target", randomTensor({4, 1}, 2)}};
  selftest::Outcome outcome = trainer.outcomeOf({data, data, data});
  EXPECT_THAT(outcome["spare"], ElementsAre(0.1F, 0.9F));
  EXPECT_THAT(outcome["used"], testing::Not(Contains(testing::AnyOf(0.3F, 0.7F))));
  EXPECT_THAT(reportOf(trainer.session->plan()).untrained, ElementsAre("spare"));
}

} // namespace
} // namespace allot::test
