// --precision bf16: what is rounded, and what is not.
#include "codegen/driver/Compile.h"
#include "ir/plan/Views.h"
#include "tests/endtoend/Plans.h"
#include "tests/support/Transformer.h"

#include <cmath>

namespace allot::test {
namespace {

using testing::Each;
using testing::ElementsAre;

/// The loss is the sum of x · w, where x has `width` columns and w starts as ones.
Trainer sumOfProducts(int width, const CompileOptions &options) {
  std::string size = std::to_string(width);
  Trainer trainer(compilePlan(modelFromIr("parameter @w: f32[" + size +
                                          ",1]\n"
                                          "graph @train(%x: f32[B," +
                                          size +
                                          "]) {\n"
                                          "  %w = read {name = \"w\"}\n"
                                          "  %y = matmul %x, %w\n"
                                          "  %loss = reduce %y {axes = [0,1], kind = \"sum\"}\n"
                                          "  return %loss as \"loss\", %y as \"y\"\n}"),
                              inBf16(options)));
  must(trainer.session->writeVariable("w", tensorOf({width, 1}, Values(width, 1))));
  return trainer;
}

TEST(Bf16, RoundsOperandsToEven) {
  Trainer trainer = sumOfProducts(2, trainingOptions(1, "single", 3, "output:loss"));
  EXPECT_THAT(trainer.infer({{"x", tensorOf({2, 2}, {1 + 0x1p-8, 0, 0, 1 + 0x3p-8})}}, "y"),
              ElementsAre(1, 1 + 0x1p-6));
  EXPECT_THAT(trainer.infer({{"x", tensorOf({1, 2}, {NAN, 0})}}, "y"), ElementsAre(testing::IsNan()));
}

// In bf16, 256 + 1 is 256.
TEST(Bf16, SumsProductsAndLossesInF32) {
  Trainer wide = sumOfProducts(1024, trainingOptions(1, "single", 1, "output:loss"));
  EXPECT_EQ(wide.step({{"x", tensorOf({1, 1024}, Values(1024, 1))}}), 1024);
  Trainer tall = sumOfProducts(2, trainingOptions(2, "ddp", 1001, "output:loss"));
  EXPECT_EQ(tall.step({{"x", tensorOf({1001, 2}, Values(2002, 1))}}), 2002);
}

TEST(Bf16, KeepsUpdatesTooSmallForBf16) {
  CompileOptions options = trainingOptions(2, "ddp", 2, "output:loss");
  optimizerOf(options).learningRate = 0x1p-20;
  Trainer trainer = sumOfProducts(3, options);
  for (int step = 0; step < 4; ++step)
    trainer.step({{"x", tensorOf({2, 3}, Values(6, 1))}});
  EXPECT_THAT(trainer.variable("w"), Each(1 - 0x1p-17));
}

// A fixed filter on the input sees no parameter, and so stays in F32 beside a trained one of its shape.
TEST(Bf16, KeepsApartCallsOfOneShapeInBothTypes) {
  Module module = modelFromIr(R"(
    buffer @fixed: f32[1,1,2] = f32[1.0,1.0]
    parameter @trained: f32[1,1,2] = f32[1.0,1.0]
    graph @train(%x: f32[B,1,2]) {
      %fixed = read {name = "fixed"}
      %trained = read {name = "trained"}
      %a = conv %x, %fixed {strides = [1], dilations = [1], pad_begin = [0], pad_end = [0]}
      %b = conv %x, %trained {strides = [1], dilations = [1], pad_begin = [0], pad_end = [0]}
      return %b as "rounded", %a as "exact"
    })");
  Trainer trainer(compilePlan(module, inBf16(trainingOptions(1, "single", 1, "mse"))));
  TensorMap data = {{"x", tensorOf({1, 1, 2}, {1 + 0x1p-10, 2})}};
  EXPECT_THAT(trainer.infer(data, "exact"), ElementsAre(3 + 0x1p-10));
  EXPECT_THAT(trainer.infer(data, "rounded"), ElementsAre(3));
}

const char *const network = R"(
  input { name: "image" shape: [3, 8, 8] }
  layer { name: "conv" conv { out: 12 kernel: 3 padding: 1 } }
  layer { batch_norm {} }
  layer { tanh {} }
  layer { conv { out: 8 kernel: 3 stride: 2 } }
  layer { tanh {} }
  layer { flatten {} }
  layer { linear { out: 24 } }
  layer { tanh {} }
  layer { linear { out: 5 } }
  output { name: "y" })";

TEST(Bf16, MultipliesAndSendsGradientsInBf16) {
  plan::Plan plan = compilePlan(modelFromLayers(network), inBf16(trainingOptions(3, "ddp", 6, "mse")));
  const plan::Program &program = plan.programs.front();
  int callCount = 0, biasCount = 0;
  int64_t sentCount = 0, parameterCount = 0;
  for (const plan::Step &step : program.steps) {
    const auto *matmul = std::get_if<plan::Matmul>(&step.work);
    const auto *conv = std::get_if<plan::Convolution>(&step.work);
    if (matmul || conv) {
      ++callCount;
      biasCount += (matmul ? matmul->epilogue : conv->epilogue).bias.has_value();
      EXPECT_EQ(plan.buffer(program, (matmul ? matmul->result : conv->output).buffer).type,
                ElementType::BF16);
    } else if (const auto *collective = std::get_if<plan::Collective>(&step.work)) {
      for (const plan::Conversion &conversion : collective->conversions)
        sentCount += plan.buffer(program, conversion.to.buffer).type == ElementType::BF16;
    }
  }
  for (const plan::Variable &variable : plan.variables)
    parameterCount += variable.role == VariableRole::Parameter;
  EXPECT_EQ(callCount, 4 * 3 - 1);
  EXPECT_EQ(biasCount, 4);
  EXPECT_EQ(sentCount, parameterCount);
}

TEST(Bf16, TheUpdateWritesTheRoundedWeightsAndWritesFromOutsideReachThem) {
  for (auto [devices, strategy] : {std::pair(1, "single"), {2, "dataparallel"}, {3, "random:2"}}) {
    SCOPED_TRACE(strategy);
    CompileOptions options = trainingOptions(devices, strategy, 1, "output:loss");
    optimizerOf(options).learningRate = 0.25;
    Trainer trainer = sumOfProducts(4, options);
    TensorMap data = {{"x", tensorOf({1, 4}, Values(4, 1))}};
    EXPECT_EQ(trainer.step(data), 4);
    EXPECT_EQ(trainer.step(data), 3);
    EXPECT_THAT(trainer.infer(data, "y"), ElementsAre(2));
    must(trainer.session->writeVariable("w", tensorOf({4, 1}, Values(4, 2))));
    EXPECT_EQ(trainer.step(data), 8);
    must(trainer.session->writeVariable("w", tensorOf({4, 1}, Values(4, 3))));
    EXPECT_THAT(trainer.infer(data, "y"), ElementsAre(12));

    const plan::Plan &plan = trainer.session->plan();
    ASSERT_THAT(plan.variables, testing::SizeIs(1));
    EXPECT_EQ(llvm::count_if(stepsOf<plan::Kernel>(plan),
                             [&](const plan::Kernel &kernel) {
                               return llvm::any_of(kernel.operands, [&](const plan::KernelOperand &operand) {
                                 return operand.buffer == plan.variables[0].home.buffer;
                               });
                             }),
              1);
    for (const plan::Collective &collective : stepsOf<plan::Collective>(plan))
      if (collective.movesParameters) {
        EXPECT_EQ(plan.buffer(plan.programs.front(), collective.conversions[0].to.buffer).type,
                  ElementType::BF16);
      }
  }
}

TEST(Bf16, StoresActivationsAndTheirGradientsInBf16) {
  Module module = modelFromLayers(R"(
    input { name: "image" shape: [8, 8, 8] }
    layer { name: "stem" conv { out: 8 kernel: 3 padding: 1 } }
    layer { batch_norm {} }
    layer { relu {} }
    layer { name: "pooled" max_pool { kernel: 3 stride: 1 padding: 1 } }
    layer { conv { out: 8 kernel: 1 } }
    layer { name: "branch" batch_norm {} }
    layer { from: ["pooled", "branch"] add {} }
    layer { relu {} }
    layer { flatten {} }
    layer { linear { out: 2 } }
    output { name: "y" })");
  std::vector<ElementType> types = largeTemporariesOf(
      compilePlan(module, inBf16(trainingOptions(1, "single", 16, "mse"))), 16 * 8 * 8 * 8);
  EXPECT_THAT(types, Each(testing::AnyOf(ElementType::BF16, ElementType::U8)));
  EXPECT_GE(types.size(), 10U);
}

Module withHalfWeights(const std::string &type) {
  return withRandomWeights(modelFromIr("parameter @w: " + type + R"([4,4]
    parameter @scale: )" + type + R"([4]
    graph @train(%x: f32[B,4]) {
      %w = read {name = "w"}
      %wide = cast %w : f32[4,4]
      %product = matmul %x, %wide
      %scale = read {name = "scale"}
      %factor = cast %scale : f32[4]
      %spread = broadcast %factor {axes = [1]} : f32[B,4]
      %y = mul %product, %spread
      return %y as "y"
    })"),
                           0.5);
}

TEST(HalfWeights, StayAtTwoBytesUnlessTheyAreTrained) {
  TensorMap data = {{"x", randomTensor({3, 4}, 1)}, {"target", randomTensor({3, 4}, 2)}};
  CompileOptions training = trainingOptions(1, "single", 3, "mse"), inference = training;
  inference.objectives.clear();
  Trainer reference(compilePlan(withHalfWeights("f32"), training));
  Values expected = reference.infer(data, "y");
  selftest::Outcome trained = reference.outcomeOf(data);
  for (ElementType type : {ElementType::BF16, ElementType::F16}) {
    Module module = withHalfWeights(nameOf(type).str());
    for (const CompileOptions &options : {inference, inBf16(inference)}) {
      Trainer trainer(compilePlan(module, options));
      EXPECT_THAT(
          trainer.session->plan().store.buffers,
          ElementsAre(testing::Field(&plan::Buffer::type, type), testing::Field(&plan::Buffer::type, type)));
      EXPECT_EQ(trainer.infer(data, "y"), expected);
    }
    EXPECT_EQ(Trainer(compilePlan(module, training)).outcomeOf(data), trained);
  }
  training.freezeGlobs = {"w"};
  plan::Plan tuning = compilePlan(withHalfWeights("bf16"), inBf16(training));
  EXPECT_EQ(tuning.variables[0].signature.type, ElementType::BF16);
  EXPECT_EQ(tuning.variables[1].signature.type, ElementType::F32);
}

// One rounding is up to 2⁻⁸, and a gradient passes through about a dozen.
TEST(Bf16, TrainsAsF32DoesUnderAnyPlacement) {
  Module module = modelFromLayers(network);
  std::vector<TensorMap> batches;
  for (int64_t rows : {7, 2})
    batches.push_back(
        {{"image", randomTensor({rows, 3, 8, 8}, rows)}, {"target", randomTensor({rows, 5}, 1)}});
  Trainer reference(compilePlan(module, trainingOptions(1, "single", 7, "mse")));
  selftest::Outcome start = reference.outcomeOf({}), expected = reference.outcomeOf(batches);
  for (auto [devices, strategy] : {std::pair(1, "single"),
                                   {3, "ddp"},
                                   {2, "dataparallel"},
                                   {2, "auto"},
                                   {4, "random:1"},
                                   {3, "random:2"},
                                   {6, "random:3"},
                                   {4, "random:4"}}) {
    SCOPED_TRACE(strategy);
    Trainer trainer(compilePlan(module, inBf16(trainingOptions(devices, strategy, 7, "mse"))));
    selftest::Outcome actual = trainer.outcomeOf(batches);
    EXPECT_THAT(errorOfChanges(actual, expected, start),
                testing::AllOf(testing::Gt(0x1p-14), testing::Lt(0x1p-6)));
    EXPECT_THAT(actual["losses"], isCloseTo(expected["losses"], 0x1p-7 * expected["losses"][0]));
    EXPECT_THAT(trainer.infer(batches[0], "y"), isCloseTo(reference.infer(batches[0], "y"), 0x1p-6));
  }
}

TEST(Bf16, TrainsATransformerWhoseShardedWeightsAreGatheredInBf16) {
  selftest::ExampleMaker maker(1);
  Value tokens = maker.input({Extent::batch(), 4}, {0, 11}, ElementType::I64);
  selftest::Example example = must(
      maker.finish(Transformer{.vocabulary = 11, .length = 4, .width = 16, .heads = 2, .layers = 2}.build(
          maker.builder(), tokens, [&](const std::string &, const allot::Shape &shape) {
            return maker.parameter(shape, {-0.2, 0.2});
          })));
  std::vector<TensorMap> batches = {example.makeData(4, 1), example.makeData(1, 2)};
  CompileOptions options = trainingOptions(1, "single", 4, "output:loss");
  optimizerOf(options).learningRate = 1e-3;
  Trainer reference(compilePlan(example.module, options));
  selftest::Outcome start = reference.outcomeOf({}), expected = reference.outcomeOf(batches);

  options.cluster = clusterOf(2, /*describesGpus=*/true);
  options.strategy = must(parseStrategy("data=2"));
  options.sharding = Sharding::Full;
  options.recomputation = Recomputation::Full;
  plan::Plan plan = compilePlan(example.module, inBf16(options));
  auto typeOf = [&](plan::BufferId id) { return plan.buffer(plan.programs.front(), id).type; };
  EXPECT_THAT(stepsOf<plan::Call>(plan), testing::SizeIs(2 * 3));
  for (const plan::Call &attention : stepsOf<plan::Call>(plan))
    EXPECT_EQ(typeOf(attention.results.front().buffer), ElementType::BF16);
  // Only the embedding, which a lookup reads as well, is needed in F32.
  int halfCount = 0;
  for (const plan::Collective &collective : stepsOf<plan::Collective>(plan))
    for (const plan::Conversion &conversion : collective.conversions)
      if (collective.movesParameters && plan::elementCount(conversion.to.extents) != int64_t{11} * 16) {
        EXPECT_EQ(typeOf(conversion.to.buffer), ElementType::BF16);
        ++halfCount;
      }
  EXPECT_GE(halfCount, 2 * 4);
  EXPECT_LT(errorOfChanges(Trainer(std::move(plan)).outcomeOf(batches), expected, start), 0x1p-6);

  options.strategy = must(parseStrategy("pipeline=2"));
  options.sharding = Sharding::None;
  options.microBatch = 3;
  Trainer staged(compilePlan(example.module, inBf16(options)));
  EXPECT_LT(errorOfChanges(staged.outcomeOf(batches), expected, start), 0x1p-6);
}

std::vector<ElementType> typesBetweenStages(const plan::Plan &plan) {
  std::vector<ElementType> sent;
  for (const plan::Collective &collective : stepsOf<plan::Collective>(plan))
    for (const plan::Conversion &conversion : collective.conversions)
      if (collective.kind == plan::CollectiveKind::Copy && conversion.to.extents.size() == 2)
        sent.push_back(plan.buffer(plan.programs.front(), conversion.to.buffer).type);
  return sent;
}

/// Two residual layers on rows of the f32[11,8] `%table`, which `lines` make from `parameters`.
Module residualLayersOn(const std::string &parameters, const std::string &lines) {
  std::string text = parameters + R"(
    parameter @first: f32[8,8]
    parameter @second: f32[8,8]
    graph @train(%tokens: i64[B]) {
      )" + lines + R"(
      %rows = broadcast %tokens {axes = [0]} : i64[B,8]
      %x = gather %table, %rows {axis = 0}
      %first = read {name = "first"}
      %h = matmul %x, %first
      %y = add %x, %h
      %second = read {name = "second"}
      %g = matmul %y, %second
      %z = add %y, %g
      return %z as "z"
    })";
  return withRandomWeights(modelFromIr(text), 0.5);
}

plan::Plan inTwoBf16Stages(const Module &module) {
  CompileOptions options = inBf16(trainingOptions(2, "pipeline=2", 4, "mse"));
  options.microBatch = 2;
  return compilePlan(module, options);
}

TEST(Bf16, SendsTheResidualStreamInTheTypeOfTheEmbedding) {
  for (ElementType type : {ElementType::F32, ElementType::BF16}) {
    Module module = residualLayersOn("parameter @table: " + nameOf(type).str() + "[11,8]", R"(
      %stored = read {name = "table"}
      %table = cast %stored : f32[11,8])");
    std::vector<TensorMap> batches = {
        {{"tokens", tensorOf({4}, {3, 0, 10, 3}, ElementType::I64)}, {"target", randomTensor({4, 8}, 1)}}};
    Trainer reference(compilePlan(module, trainingOptions(1, "single", 4, "mse")));
    selftest::Outcome start = reference.outcomeOf({}), expected = reference.outcomeOf(batches);

    plan::Plan plan = inTwoBf16Stages(module);
    EXPECT_THAT(typesBetweenStages(plan), ElementsAre(type, type));
    EXPECT_LT(errorOfChanges(Trainer(std::move(plan)).outcomeOf(batches), expected, start), 0x1p-6);
  }
}

TEST(Bf16, DoesNotRoundAFloat32TableThatIsJoinedToABf16One) {
  Module module = residualLayersOn("parameter @old: bf16[5,8]\nparameter @new: f32[6,8]", R"(
      %old = read {name = "old"}
      %wide = cast %old : f32[5,8]
      %new = read {name = "new"}
      %table = concat %wide, %new {axis = 0})");
  EXPECT_THAT(typesBetweenStages(inTwoBf16Stages(module)), ElementsAre(ElementType::F32, ElementType::F32));
}

TEST(Bf16, TakesRandomNetworks) {
  Values errors;
  auto expectNearF32 = [&](const selftest::Example &example, const std::string &strategy) {
    TensorMap data = example.makeData(5, 0);
    CompileOptions options = trainingOptions(3, strategy, 5, "output:loss");
    Trainer mixed(compilePlan(example.module, inBf16(options))), strict(compilePlan(example.module, options));
    Values expected = strict.infer(data, "result");
    double largest = std::abs(std::ranges::max(expected, {}, [](double value) { return std::abs(value); }));
    EXPECT_THAT(mixed.infer(data, "result"), isCloseTo(expected, 0x1p-4 * largest));
    // An error of 2⁻⁸ in a few roundings can still move a ReLU or a maximum across its kink.
    selftest::Outcome start = strict.outcomeOf({});
    errors.push_back(errorOfChanges(mixed.outcomeOf(data), strict.outcomeOf(data), start));
    EXPECT_LT(errors.back(), 0x1p-3);
  };
  for (int seed = 0; seed < countFromEnvironment("ALLOT_RANDOM_GRAPHS", 6); ++seed) {
    SCOPED_TRACE(seed);
    expectNearF32(must(selftest::randomGraph(seed)), "random:" + std::to_string(seed));
  }
  // Most networks meet no kink.
  llvm::sort(errors);
  EXPECT_LT(errors[errors.size() / 2], 0x1p-6);
}

} // namespace
} // namespace allot::test
