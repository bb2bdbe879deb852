// Micro-batches and pipelines change speed and memory, never the result.
#include "passes/training/MicroBatches.h"

#include "codegen/memory/Scratch.h"
#include "ir/graph/Losses.h"
#include "ir/graph/Ops.h"
#include "ir/graph/RowInteraction.h"
#include "ir/plan/Length.h"
#include "ir/plan/Loops.h"
#include "ir/plan/PlanFile.h"
#include "tests/endtoend/Stages.h"
#include "tests/endtoend/Trainer.h"
#include "tests/support/Transformer.h"

#include <llvm/Support/FileUtilities.h>

#include <cmath>

namespace allot::test {
namespace {

using namespace selftest;
using testing::ElementsAre;
using testing::HasSubstr;

struct Cut {
  Staging staging;
  /// The devices of a stage.
  int width = 1;
  int64_t rows = 2;
  Strategy strategy{Strategy::Ddp};
  Sharding sharding = Sharding::None;

  CompileOptions apply(CompileOptions options) const {
    options.cluster = clusterOf(width, staging.describesGpus);
    options.strategy = strategy;
    options.microBatch = rows;
    options.sharding = sharding;
    return options;
  }
};

/// Batches that the micro-batch divides or not, and that are smaller than it or than the pipeline is deep.
void expectTheOneDeviceResult(const Example &example, llvm::ArrayRef<Cut> layouts) {
  Trial trial{.cluster = clusterOf(1), .backend = backendUnderTest(), .batches = {7, 1, 6}};
  Outcome expected = must(runTrial(example, trial));
  for (const Cut &layout : layouts) {
    plan::Plan plan = must(layout.staging.compile(example.module, layout.apply(trial.options())));
    EXPECT_EQ(plan.findProgram(trainProgram)->microBatchRows, layout.rows);
    EXPECT_EQ(messageOf(compareOutcomes(must(runTrial(example, trial, std::move(plan))), expected)), "")
        << layout.staging.stageCount << " stages of " << layout.width << ", " << layout.staging.interleave
        << " chunks each, " << layout.rows << " rows";
  }
}

const std::array<Cut, 2> oneStageAndThree = {Cut{.rows = 3}, Cut{.staging = {3}, .width = 2}};

/// The first of the random graphs from `seed` on whose rows do not interact.
Example randomGraphOfRows(uint64_t seed) {
  for (;; ++seed) {
    Example example = must(randomGraph(seed));
    if (messageOf(checkMicroBatches(example.module, example.module.graphs[0])).empty())
      return example;
  }
}

class AnyPipeline : public testing::TestWithParam<int> {};

TEST_P(AnyPipeline, GivesTheOneDeviceResult) {
  int seed = GetParam();
  constexpr std::array<std::pair<int, int>, 7> shapes = {
      {{1, 3}, {2, 2}, {3, 1}, {2, 4}, {1, 4}, {4, 1}, {3, 2}}};
  auto [stageCount, width] = shapes[seed % shapes.size()];
  expectTheOneDeviceResult(randomGraphOfRows(100 * seed),
                           Cut{.staging = {stageCount, 1 + seed / 2 % 2, /*describesGpus=*/seed % 2 == 0},
                               .width = width,
                               .rows = 1 + seed % 3,
                               .strategy = {Strategy::Random, static_cast<uint64_t>(seed)},
                               .sharding = seed % 5 < 2 ? Sharding::Full : Sharding::None});
}

INSTANTIATE_TEST_SUITE_P(, AnyPipeline, testing::Range(0, countFromEnvironment("ALLOT_RANDOM_GRAPHS", 14)));

Value layer(ExampleMaker &maker, Value x) {
  const Dim &width = x->type.dim(1);
  return maker.builder().apply(ScalarOp::Tanh, maker.builder().matmul(x, maker.parameter({width, width})));
}

Example chainOfLayers(int count, int64_t width) {
  ExampleMaker maker(1);
  Value x = maker.input({selftest::batchDim, width});
  for (int i = 0; i < count; ++i)
    x = layer(maker, x);
  return must(maker.finish(x));
}

TEST(Pipelines, TrainATransformerOnGrids) {
  ExampleMaker maker(1);
  Value tokens = maker.input({selftest::batchDim, 3}, {0, 11}, ElementType::I64);
  Example example =
      must(maker.finish(Transformer{.vocabulary = 11, .length = 3, .width = 6, .heads = 2, .layers = 2}.build(
          maker.builder(), tokens, [&](const std::string &, const allot::Shape &shape) {
            return maker.parameter(shape, {-0.4, 0.4});
          })));
  expectTheOneDeviceResult(example, Cut{.staging = {2, 2}, .width = 4, .strategy = {Strategy::Random, 1}});
}

TEST(Pipelines, SurviveAPlanFile) {
  Example example = chainOfLayers(4, 3);
  Trial trial{.cluster = clusterOf(1), .backend = backendUnderTest(), .batches = {7}};
  llvm::SmallString<128> path;
  must(llvm::errorCodeToError(llvm::sys::fs::createTemporaryFile("pipeline", "allot", path)));
  llvm::FileRemover remover(path);
  Cut layout{.staging = {2, 2}, .rows = 1};
  must(plan::writePlan(must(layout.staging.compile(example.module, layout.apply(trial.options()))), path));
  EXPECT_EQ(messageOf(compareOutcomes(must(runTrial(example, trial, must(plan::readPlan(path)))),
                                      must(runTrial(example, trial)))),
            "");
}

// Each has a rule of its own for rows, and attention's gradient also sums a bias's over them.
TEST(MicroBatches, TakeAttentionAndSorting) {
  int count = 0;
  for (const OpCase &op : opTable()) {
    if (!op.name.contains("attention") && !op.name.contains("sort"))
      continue;
    Example example = must(op.example());
    if (!messageOf(checkMicroBatches(example.module, example.module.graphs[0])).empty() ||
        llvm::none_of(example.inputs, [](const Example::Input &input) { return hasRows(input.type); }))
      continue;
    SCOPED_TRACE(op.name.str());
    expectTheOneDeviceResult(example, Cut{.rows = 3});
    ++count;
  }
  EXPECT_GT(count, 1);
}

TEST(MicroBatches, FollowLengthsThatChange) {
  ExampleMaker maker(1);
  Builder &b = maker.builder();
  Value x =
      b.dropout(maker.tensor({Extent::of(plan::namedLength("seq", {2, 6})), selftest::batchDim, 3}), 0.4, 0);
  Example example = must(maker.finish(b.softmax(x, 0)));
  auto outcomeOf = [](plan::Plan plan) {
    Trainer trainer(std::move(plan));
    std::vector<TensorMap> batches;
    for (int64_t length : {6, 3})
      batches.push_back(
          {{"input0", randomTensor({length, 5, 3}, 1)}, {"input1", randomTensor({length, 5, 3}, 2)}});
    Outcome outcome = trainer.outcomeOf(batches);
    outcome["result"] = trainer.infer(batches.back(), "result");
    return outcome;
  };
  CompileOptions options = Trial{clusterOf(1)}.options();
  Cut layout{.staging = {2}};
  EXPECT_EQ(messageOf(compareOutcomes(
                outcomeOf(must(layout.staging.compile(example.module, layout.apply(options)))),
                outcomeOf(compilePlan(example.module, options)))),
            "");
}

TEST(MicroBatches, DrawRandomValuesByTheRowOfTheWholeBatch) {
  ExampleMaker maker(1);
  Builder &b = maker.builder();
  // The batch is in the middle of the input and the output, and then in the middle of one axis.
  Value x = b.dropout(maker.tensor({3, selftest::batchDim, 4}), 0.4, 0);
  Value rows = b.dropout(layer(maker, b.reshape(x, {Extent(6, 1), 2})), 0.4, 1);
  expectTheOneDeviceResult(must(maker.finish(b.reshape(rows, x->type.shape))), oneStageAndThree);
}

TEST(MicroBatches, TakeALossThatIsNoSumOverRows) {
  ExampleMaker maker(1);
  Builder &b = maker.builder();
  // The data is scaled by statistics of the whole batch, which take two passes over it.
  Value x = maker.input({selftest::batchDim, 4});
  x = b.sub(x, b.broadcastOver(b.scale(b.reduce(ReduceKind::Max, x, 0), 0.5), x->type.shape, 0));
  x = b.div(x, b.broadcastOver(b.apply(ScalarOp::Add, b.mean(b.mul(x, x), 0), 1), x->type.shape, 0));
  Value y = layer(maker, layer(maker, x));
  Value rootMeanSquare = b.apply(ScalarOp::Sqrt, b.mean(b.mul(y, y), {0, 1}));
  expectTheOneDeviceResult(must(maker.finish(b.mul(rootMeanSquare, maker.parameter({})))), oneStageAndThree);
}

TEST(MicroBatches, TakeASiameseNetwork) {
  ExampleMaker maker(1);
  Builder &b = maker.builder();
  Value both = b.dropout(
      layer(maker, b.concat({maker.input({selftest::batchDim, 4}), maker.input({selftest::batchDim, 4})}, 0)),
      0.3, 0);
  Value distance = b.sub(b.slice(both, 0, 0, selftest::batchDim.size),
                         b.slice(both, 0, selftest::batchDim.size, selftest::batchDim.size));
  Example example = must(maker.finish(distance));
  EXPECT_EQ(findRowInteraction(example.module.graphs[0]), nullptr);
  expectTheOneDeviceResult(example, oneStageAndThree);
}

/// `x[arange(B), columns]`, as an export writes it.
Value pickFromRows(Builder &b, Value x, Value columns) {
  Value starts =
      b.apply(ScalarOp::Mul, b.iota(columns->type.shape, 0), static_cast<double>(x->type.dim(1).size.scale));
  return b.gather(b.reshape(x, {x->type.elementCount()}), b.add(starts, columns), 0);
}

TEST(MicroBatches, NumberRowsInTheWholeBatchAndLookUpTheirOwnElements) {
  ExampleMaker maker(1);
  Builder &b = maker.builder();
  Value x = layer(maker, maker.input({selftest::batchDim, 4}));
  x = b.add(x, b.cast(b.iota(x->type.shape, 0), ElementType::F32));
  Value columns = maker.input({selftest::batchDim, 2}, {-4, 4}, ElementType::I64);
  Value isNegative = b.apply(ScalarOp::Less, columns, 0);
  columns = b.select(isNegative, b.apply(ScalarOp::Add, columns, 4), columns);
  expectTheOneDeviceResult(must(maker.finish(pickFromRows(b, x, columns))), oneStageAndThree);
}

TEST(MicroBatches, ReturnAnInputAsAnOutput) {
  ExampleMaker maker(1);
  expectTheOneDeviceResult(must(maker.finish(maker.input({selftest::batchDim, 2}))), Cut{.rows = 3});
}

Module classifier() {
  return modelFromIr(R"(
    parameter @a: f32[2,2] = f32[0.5, -0.3, 0.2, 0.7]
    parameter @b: f32[2,3] = f32[0.1, -0.2, 0.3, 0.4, 0.5, -0.6]
    graph @train(%x: f32[B,2]) {
      %a = read {name = "a"}
      %0 = matmul %x, %a
      %1 = tanh %0
      %2 = matmul %1, %a
      %b = read {name = "b"}
      %scores = matmul %2, %b
      return %scores
    })");
}

/// In pairs of rows, one pair has no label that counts.
TensorMap labelledRows(uint64_t seed) {
  return {{"x", randomTensor({7, 2}, seed)},
          {"target", tensorOf({7}, {2, -100, -100, -100, 0, 1, 1}, ElementType::I64)}};
}

TEST(MicroBatches, DivideByTheWholeBatchsCountsAndThenAccumulateAndClip) {
  CompileOptions options = trainingOptions(1, "single", 7, "cross-entropy");
  lossOf(options).classWeights = {0.5, 2, 3};
  options.objectives[0].clipNorm = 0.05;
  options.accumulation = 2;
  auto outcomeOf = [](plan::Plan plan) {
    Trainer trainer(std::move(plan));
    Outcome outcome;
    for (const char *program : {"accumulate", "train", "evaluate"})
      for (const auto &[name, tensor] : must(trainer.session->run(program, labelledRows(outcome.size()))))
        outcome[program + (" " + name)] = valuesOf(tensor);
    outcome.merge(trainer.outcomeOf({}));
    return outcome;
  };
  Outcome expected = outcomeOf(compilePlan(classifier(), options));
  for (const Cut &layout : oneStageAndThree)
    EXPECT_EQ(messageOf(compareOutcomes(
                  outcomeOf(must(layout.staging.compile(classifier(), layout.apply(options)))), expected)),
              "");
}

TEST(MicroBatches, KeepOutputsAndSkipAStepThatOneRowSpoils) {
  CompileOptions options = trainingOptions(1, "single", 7, "cross-entropy");
  options.objectives = {{.loss = lossOf(options),
                         .keepsOutputs = true,
                         .groups = {{.parameters = {"a", "b"}, .optimizer = optimizerOf(options)}},
                         .skipsNonFinite = true}};
  Values scores = Trainer(compilePlan(classifier(), options)).infer(labelledRows(1), "output0");
  for (const Cut &layout : oneStageAndThree) {
    Trainer trainer(must(layout.staging.compile(classifier(), layout.apply(options))));
    Outcome before = trainer.outcomeOf({});
    TensorMap spoiled = labelledRows(1);
    Values x = valuesOf(spoiled["x"]);
    x[8] = NAN;
    spoiled["x"] = tensorOf({7, 2}, x);
    EXPECT_TRUE(std::isnan(trainer.step(spoiled)));
    EXPECT_EQ(trainer.outcomeOf({}), before);
    EXPECT_THAT(valuesOf(must(trainer.session->run(trainProgram, labelledRows(1))).at("output0")),
                isCloseTo(scores));
    EXPECT_NE(trainer.outcomeOf({}), before);
  }
}

TEST(MicroBatches, CheckTheLabelsOfEveryOne) {
  for (const Cut &layout : oneStageAndThree) {
    Trainer trainer(must(layout.staging.compile(
        classifier(), layout.apply(trainingOptions(1, "single", 7, "cross-entropy")))));
    TensorMap data = labelledRows(1);
    data["target"] = tensorOf({7}, {0, 5, 0, 0, 0, 1, 1}, ElementType::I64);
    EXPECT_THAT(messageOf(trainer.session->run(trainProgram, data)), HasSubstr("label 5 is outside 0 to 2"));
    EXPECT_EQ(messageOf(trainer.session->run(trainProgram, labelledRows(1))), "");
  }
}

std::string refusalOf(llvm::function_ref<Value(Builder &, Value)> make, int64_t rows = 7) {
  ExampleMaker maker(1);
  Value x = layer(maker, maker.input({selftest::batchDim, 4}));
  maker.builder().setOrigin({.file = "m.onnx", .place = "node 'n'"});
  Example example = must(maker.finish(make(maker.builder(), x)));
  return messageOf(Staging().compile(example.module, Cut().apply(Trial{.batches = {rows}}.options())));
}

TEST(MicroBatches, AreRefusedWhereRowsInteract) {
  EXPECT_THAT(
      refusalOf(
          [](Builder &b, Value x) { return b.normalize(x, b.moment(x, 0, 1), b.moment(x, 0, 2), 0, 0.1); }),
      testing::AllOf(HasSubstr("m.onnx: node 'n': the batch cannot run as micro-batches, because each row is "
                               "computed from these statistics of the whole batch"),
                     HasSubstr("leave out --micro-batch")));
  const char *mixes = "this combines different rows, and not as a sum";
  EXPECT_THAT(refusalOf([](Builder &b, Value x) { return b.matmul(x, b.swapLastTwo(x)); }), HasSubstr(mixes));
  EXPECT_THAT(refusalOf([](Builder &b, Value x) { return b.softmax(x, 0); }), HasSubstr(mixes));
  EXPECT_THAT(refusalOf([](Builder &b, Value x) { return b.slice(x, 0, 0, 1); }), HasSubstr(mixes));
  EXPECT_THAT(refusalOf([](Builder &b, Value x) { return b.reduce(ReduceKind::Max, x, 0); }),
              HasSubstr(mixes));
  EXPECT_THAT(
      refusalOf([](Builder &b, Value x) { return pickFromRows(b, x, b.iota({selftest::batchDim, 5}, 1)); }),
      HasSubstr(mixes));
  EXPECT_THAT(refusalOf([](Builder &b, Value x) {
                Value flat = b.reshape(x, {Extent(4, 1)});
                return b.mul(flat, b.cast(b.iota(flat->type.shape, 0), ElementType::F32));
              }),
              HasSubstr("this numbers the elements of several rows in one sequence"));
  EXPECT_THAT(refusalOf([](Builder &, Value x) { return x; }, 1 << 20),
              HasSubstr("--batch 1048576: that is more than 65536 micro-batches"));

  Module joined = modelFromIr(R"(
    graph @train(%x: f32[B,2]) {
      %both = concat %x, %x {axis = 0}
      return %both
    })");
  EXPECT_THAT(messageOf(checkMicroBatches(joined, joined.graphs[0])),
              HasSubstr("the output 'output0' does not keep each row in one piece"));
}

plan::Plan planOf(const Example &example, const Cut &layout, int64_t rows,
                  std::optional<int64_t> capBytes = {}) {
  CompileOptions options = layout.apply(Trial{.batches = {rows}}.options());
  options.memoryCapBytes = capBytes;
  return must(layout.staging.compile(example.module, options));
}

TEST(Pipelines, DoNotGrowWithTheNumberOfMicroBatches) {
  Example example = chainOfLayers(8, 16);
  plan::Plan few = planOf(example, {.staging = {4}, .width = 2}, 32),
             many = planOf(example, {.staging = {4}, .width = 2}, 1024);
  EXPECT_EQ(many.programs[0].steps.size(), few.programs[0].steps.size());
  EXPECT_EQ(peakBytes(many), peakBytes(few));
}

/// For each device, the most slots of any buffer that its sections of compute write.
std::vector<int> microBatchesInFlight(const plan::Plan &plan) {
  const plan::Program &program = plan.programs[0];
  std::vector<int> slots(plan.deviceCount());
  for (const plan::Step &step : program.steps)
    if (!std::holds_alternative<plan::Collective>(step.work))
      forEachBuffer(step, [&](plan::BufferId id, plan::BufferUse use) {
        int &most = slots[step.devices[0]];
        most = std::max(most, use == plan::BufferUse::Write ? plan.buffer(program, id).slotCount : 0);
      });
  return slots;
}

TEST(Pipelines, SendAheadOnlyIfMemoryAllows) {
  Example example = chainOfLayers(16, 16);
  Cut layout{.staging = {4, 1, /*describesGpus=*/true}, .rows = 64};
  plan::Plan roomy = planOf(example, layout, 1024);
  EXPECT_THAT(microBatchesInFlight(roomy), ElementsAre(7, 5, 3, 1));
  EXPECT_THAT(microBatchesInFlight(planOf(example, layout, 1024, *llvm::max_element(peakBytes(roomy)) - 1)),
              ElementsAre(4, 3, 2, 1));
}

TEST(Pipelines, InterleaveChunksAndReduceGradientsOnce) {
  plan::Plan plan = planOf(chainOfLayers(16, 4), {.staging = {2, 2}, .width = 2}, 12);
  const plan::Program &program = plan.programs[0];
  std::string firstStage;
  for (const plan::Visit &visit : plan::visitsOf(program, 8))
    if (const plan::Section *section = visit.section;
        section && section->stage == 0 && section->kind != plan::Section::Send)
      firstStage += (section->kind == plan::Section::Forward ? " F" : " B") + std::to_string(section->chunk) +
                    "." + std::to_string(visit.microBatch);
  EXPECT_EQ(firstStage, " F0.0 F0.1 F2.0 F2.1 F0.2 B2.0 F0.3 B2.1 F2.2 B0.0 F2.3 B0.1 B2.2 B2.3 B0.2 B0.3");

  const plan::Loop &loop = program.loops.back();
  for (int position = loop.begin(); position < loop.end(); ++position)
    if (const auto *collective = std::get_if<plan::Collective>(&program.steps[position].work)) {
      EXPECT_EQ(collective->kind, plan::CollectiveKind::Copy) << program.steps[position].label;
    }
}

} // namespace
} // namespace allot::test
