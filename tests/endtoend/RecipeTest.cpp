// Clipping, accumulation, parameter groups, objectives and variants, against numbers worked out here.
#include "passes/training/Recipe.h"

#include "codegen/driver/Compile.h"
#include "tests/endtoend/Trainer.h"

#include <llvm/Support/FormatVariadic.h>

#include <cmath>

namespace allot::test {
namespace {

using selftest::compareOutcomes;
using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;

/// The loss is a·x + b·y, so the gradients are the inputs.
Module linearLoss() {
  return modelFromIr(R"(
    parameter @a: f32[1] = f32[1]
    parameter @b: f32[2,1] = f32[1, 1]
    graph @train(%x: f32[1], %y: f32[1,2]) {
      %a = read {name = "a"}
      %b = read {name = "b"}
      %ax = mul %a, %x in "first"
      %by = matmul %y, %b in "second"
      %left = reduce %ax {kind = "sum", axes = [0]} in "first"
      %right = reduce %by {kind = "sum", axes = [0,1]} in "second"
      %loss = add %left, %right
      return %loss as "loss"
    })");
}

TensorMap gradients(double a, const Values &b) {
  return {{"x", tensorOf({1}, {a})}, {"y", tensorOf({1, 2}, b)}};
}

CompileOptions plainDescent(int deviceCount = 1) {
  CompileOptions options = trainingOptions(deviceCount, "auto", 1, "output:loss");
  optimizerOf(options).learningRate = 1;
  return options;
}

CompileOptions withRecipe(llvm::StringRef objectives, CompileOptions options = plainDescent()) {
  must(readRecipe((R"({"version": 1, "objectives": [)" + objectives + "]}").str(), "r.json", options));
  return options;
}

TEST(Recipe, CanSkipAStepThatIsNotFinite) {
  CompileOptions options = withRecipe(
      R"({"groups": [{"name": "all", "parameters": ["a", "b"], "lr": 1, "momentum": 0.5, "weight_decay": 1}]})",
      plainDescent(2));
  options.objectives[0].skipsNonFinite = true;
  options.pins = {must(parsePin("a=device:1")), must(parsePin("b=model-parallel"))};
  Trainer trainer(compilePlan(linearLoss(), options));
  EXPECT_TRUE(std::isinf(trainer.step(gradients(1, {0, INFINITY}))));
  EXPECT_THAT(trainer.variable("a"), ElementsAre(1));
  EXPECT_THAT(trainer.variable("optimizer.momentum.b"), ElementsAre(0, 0));
  must(trainer.session->setControl("$weight_decay:all", 2));
  trainer.step(gradients(3, {4, 0}));
  EXPECT_THAT(trainer.variable("a"), ElementsAre(1 - 3 - 2));
  EXPECT_THAT(trainer.variable("b"), ElementsAre(1 - 4 - 2, 1 - 2));
}

TEST(Clipping, CountsReplicatedAndShardedElementsOnce) {
  for (llvm::StringRef home : {"a=data-parallel", "a=device:1"}) {
    CompileOptions options = plainDescent(2);
    options.objectives[0].clipNorm = 1;
    options.pins = {must(parsePin(home)), must(parsePin("b=model-parallel"))};
    Trainer trainer(compilePlan(linearLoss(), options));
    EXPECT_EQ(trainer.session->plan().variables[1].home.state, plan::Distributed::Split);
    EXPECT_THAT(valuesOf(must(trainer.session->run("train", gradients(3, {4, 0}))).at("gradient_norm")),
                ElementsAre(5));
    EXPECT_THAT(trainer.variable("a"), isCloseTo({0.4}));
    EXPECT_THAT(trainer.variable("b"), isCloseTo({0.2, 1}));

    must(trainer.session->setControl("$clip", 10));
    trainer.step(gradients(3, {4, 0}));
    EXPECT_THAT(trainer.variable("b"), isCloseTo({-3.8, 1}));
  }
}

TEST(Accumulation, UpdatesOnceWithTheScaledSumAndThenStartsAgain) {
  CompileOptions options = plainDescent();
  options.accumulation = 2;
  Trainer trainer(compilePlan(linearLoss(), options));
  must(trainer.session->run("accumulate", gradients(2, {4, 6})));
  EXPECT_THAT(trainer.variable("b"), ElementsAre(1, 1));
  trainer.step(gradients(4, {0, 2}));
  EXPECT_THAT(trainer.variable("b"), ElementsAre(-1, -3));

  must(trainer.session->setControl("$loss_scale", 1));
  trainer.step(gradients(0, {1, 1}));
  EXPECT_THAT(trainer.variable("b"), ElementsAre(-2, -4));
  EXPECT_EQ(trainer.session->step(), 3);
  EXPECT_EQ(trainer.session->controls().at("$updates"), 2);
}

TEST(Accumulation, AndClippingEqualOneDeviceUnderRandomPlacements) {
  for (uint64_t seed = 0; seed < 2; ++seed) {
    selftest::Example example = must(selftest::randomGraph(seed));
    auto outcomeOn = [&](int deviceCount) {
      CompileOptions options =
          trainingOptions(deviceCount, "random:" + std::to_string(seed), 5, "output:loss");
      optimizerOf(options) = {.learningRate = 0.05, .momentum = 0.9, .nesterov = true};
      options.objectives[0].clipNorm = 0.5;
      options.accumulation = 2;
      Trainer trainer(compilePlan(example.module, options));
      must(trainer.session->run("accumulate", example.makeData(5, 0)));
      return trainer.outcomeOf({example.makeData(3, 1), example.makeData(5, 2)});
    };
    EXPECT_EQ(messageOf(compareOutcomes(outcomeOn(4), outcomeOn(1))), "") << "seed " << seed;
  }
}

TEST(RateGlobs, GiveMatchingParametersARateThatChangesWithNoRecompile) {
  CompileOptions options = plainDescent();
  for (auto [glob, rate] : {std::pair{"*", 5.0}, {"b", 0.25}, {"a", 0.5}})
    options.objectives[0].groups.push_back({.name = glob, .optimizer = {.learningRate = rate}});
  Trainer trainer(compilePlan(linearLoss(), options));
  trainer.step(gradients(1, {1, 2}));
  EXPECT_THAT(trainer.variable("a"), ElementsAre(0.5));
  EXPECT_THAT(trainer.variable("b"), ElementsAre(0.75, 0.5));
  must(trainer.session->setControl("$lr:b", 0));
  trainer.step(gradients(1, {1, 2}));
  EXPECT_THAT(trainer.variable("b"), ElementsAre(0.75, 0.5));

  EXPECT_THAT(messageOf(trainer.session->setControl("$lr:c", 0)),
              HasSubstr("choose from: $lr, $lr:*, $lr:a"));
  EXPECT_THAT(messageOf(trainer.session->setControl("$lr", NAN)), HasSubstr("give a finite number"));
  options.objectives[0].groups.push_back({.name = "c"});
  EXPECT_THAT(messageOf(compile(linearLoss(), options)), HasSubstr("--lr-for c: no parameter matches"));
}

/// `a` after a step with each gradient, with `settings` for its group.
double afterSteps(llvm::StringRef settings, const Values &steps,
                  llvm::function_ref<void(Session &)> between = {}) {
  Trainer trainer(compilePlan(
      linearLoss(),
      withRecipe((R"({"groups": [{"name": "g", "parameters": ["a"], )" + settings + "}]}").str())));
  for (double gradient : steps) {
    trainer.step(gradients(gradient, {1, 1}));
    if (between)
      between(*trainer.session);
  }
  EXPECT_THAT(trainer.variable("b"), ElementsAre(1, 1));
  return trainer.variable("a")[0];
}

TEST(Recipes, SgdFollowsTorchOptim) {
  EXPECT_EQ(afterSteps(R"("lr": 1, "momentum": 0.5, "dampening": 0.25)", {2, 4}), 1 - 2 - (1 + 3));
  EXPECT_EQ(afterSteps(R"("lr": 1, "momentum": 0.5, "nesterov": true)", {2, 4}), 1 - (2 + 1) - (4 + 2.5));
  EXPECT_EQ(afterSteps(R"("lr": 1, "maximize": true, "weight_decay": 0.5)", {2}), 1 + 2 - 0.5);
  EXPECT_EQ(afterSteps(R"("lr": 1, "momentum": 0.5)", {2, 4},
                       [](Session &session) { must(session.setControl("$momentum:g", 0.25)); }),
            1 - 2 - 4.5);
}

TEST(Recipes, AdamFollowsTorchOptim) {
  // After gradients of 4 and 0, the means are 2 and 1, and the squares 4 and 3.
  llvm::StringRef adam = R"("optimizer": "adam", "lr": 1, "betas": [0.5, 0.75], "eps": 0.5)";
  double first = 1 - (2 / 0.5) / (std::sqrt(4 / 0.25) + 0.5);
  EXPECT_NEAR(afterSteps(adam, {4, 0}), first - (1 / 0.75) / (std::sqrt(3 / 0.4375) + 0.5), 1e-6);
  EXPECT_NEAR(afterSteps(adam.str() + R"(, "amsgrad": true)", {4, 0}),
              first - (1 / 0.75) / (std::sqrt(4 / 0.4375) + 0.5), 1e-6);
  EXPECT_NEAR(afterSteps(R"("optimizer": "adam", "lr": 0.25, "betas": [0, 0])", {4, -8, 2}), 0.75, 1e-6);
}

TEST(Recipes, RmsPropFollowsTorchOptim) {
  // After gradients of 4 and 2, the squares are 4 and 4, and the means 1 and 1.25.
  std::string rmsProp = R"("optimizer": "rmsprop", "lr": 1, "alpha": 0.75, "eps": 0.5)";
  EXPECT_NEAR(afterSteps(rmsProp, {4, 2}), 1 - 1.6 - 0.8, 1e-6);
  EXPECT_NEAR(afterSteps(rmsProp + R"(, "momentum": 0.5)", {4, 2}), 1 - 1.6 - (0.8 + 0.8), 1e-6);
  EXPECT_NEAR(afterSteps(rmsProp + R"(, "centered": true)", {4, 2}),
              1 - 4 / (std::sqrt(3) + 0.5) - 2 / (std::sqrt(2.4375) + 0.5), 1e-6);
}

Module twoPlayers() {
  std::string text = "parameter @d: f32[1] = f32[2]\nparameter @g: f32[1] = f32[3]\n";
  for (llvm::StringRef name : {"train:d", "train:g", "evaluate"})
    text += "graph @\"" + name.str() + R"("(%z: f32[B,1]) {
      %d = read {name = "d"}
      %g = read {name = "g"}
      %dg = mul %d, %g
      %rows = broadcast %dg {axes = [1]} : f32[B,1]
      %scores = mul %z, %rows
      %loss = reduce %scores {kind = "sum", axes = [0,1]}
      return %loss as "loss", %scores as "scores"
    })" + "\n";
  return modelFromIr(text);
}

TEST(Objectives, ShareParametersAndEachUpdatesItsOwn) {
  llvm::StringRef objectives = R"(
    {"name": "d", "keep_outputs": true, "groups": [{"name": "d", "parameters": ["d"], "lr": 0.5}]},
    {"name": "g", "groups": [{"name": "g", "parameters": ["g"], "optimizer": "adam", "lr": 0.25}]})";
  TensorMap data = {{"z", tensorOf({2, 1}, {0.25, 0.75})}};
  for (llvm::StringRef strategy : {"single", "ddp", "dataparallel", "random:1", "random:2"}) {
    Trainer trainer(
        compilePlan(twoPlayers(), withRecipe(objectives, trainingOptions(3, strategy, 2, "mse"))));
    EXPECT_THAT(valuesOf(must(trainer.session->run("train:d", data)).at("scores")), ElementsAre(1.5, 4.5));
    EXPECT_THAT(trainer.variable("d"), ElementsAre(0.5));
    EXPECT_THAT(trainer.variable("g"), ElementsAre(3));
    EXPECT_EQ(must(trainer.session->run("train:g", data)).size(), 1U);
    EXPECT_THAT(trainer.variable("optimizer.exp_avg:g.g"), isCloseTo({0.05}));
    EXPECT_THAT(valuesOf(must(trainer.session->run("evaluate", data)).at("loss")), isCloseTo({0.5 * 2.75}));
    EXPECT_EQ(trainer.session->controls().at("$updates:g"), 1);
  }
}

TEST(Objectives, MustMatchTheModel) {
  EXPECT_THAT(
      messageOf(compile(twoPlayers(),
                        withRecipe(R"({"name": "x", "groups": [{"name": "x", "parameters": ["d"]}]})"))),
      HasSubstr("the recipe's objective 'x': there is no graph 'train:x'"));
  EXPECT_THAT(
      messageOf(compile(twoPlayers(),
                        withRecipe(R"({"name": "d", "groups": [{"name": "x", "parameters": ["e"]}]})"))),
      HasSubstr("the recipe's group 'x': the model has no parameter 'e'"));
  Module clashing = twoPlayers();
  clashing.graphs[0].outputs[1].name = "gradient_norm";
  EXPECT_THAT(messageOf(compile(clashing, withRecipe(R"({"name": "d", "keep_outputs": true,
                                                         "groups": [{"name": "x", "parameters": ["d"]}]})"))),
              HasSubstr("the output 'gradient_norm' has a name that training needs"));
}

TEST(Variants, AreChosenByShapeOverOneSetOfWeightsAndState) {
  std::string text = "parameter @w: f32[] = f32[0]\n";
  for (auto [name, width] : {std::pair{"train", "2"}, {"train#1", "3"}})
    text += llvm::formatv(R"(graph @"{0}"(%x: f32[B,{1}]) {{
      %w = read {{name = "w"}
      %sum = reduce %x {{kind = "sum", axes = [0,1]}
      %loss = mul %sum, %w
      return %loss as "loss"
    })",
                          name, width)
                .str() +
            "\n";
  CompileOptions options = trainingOptions(2, "ddp", 2, "output:loss");
  optimizerOf(options) = {.learningRate = 1, .momentum = 0.5};
  Trainer trainer(compilePlan(modelFromIr(text), options));
  EXPECT_EQ(trainer.session->plan().programs.front().name, "train#1");
  trainer.step({{"x", tensorOf({2, 2}, {1, 1, 1, 1})}});
  trainer.step({{"x", tensorOf({1, 3}, {1, 1, 1})}});
  EXPECT_THAT(trainer.variable("w"), ElementsAre(-4 - (2 + 3)));
  EXPECT_THAT(
      messageOf(trainer.session->run("train", {{"x", tensorOf({1, 1}, {1})}})),
      AllOf(HasSubstr("it was not compiled for 'x' f32[1,1]"), HasSubstr("f32[batch,3], or f32[batch,2]")));
}

/// Its scores are its weights, which start as the logarithms of 1/2, 1/4 and 1/4.
Module fixedScores() {
  return modelFromIr(R"(
    parameter @w: f32[3] = f32[-0.69314718, -1.38629436, -1.38629436]
    graph @train() {
      %w = read {name = "w"}
      %scores = broadcast %w {axes = [1]} : f32[B,3]
      return %scores
    })");
}

TEST(CrossEntropy, SmoothsAndWeighsAsPyTorchDoes) {
  CompileOptions options = trainingOptions(3, "ddp", 3, "cross-entropy");
  lossOf(options).labelSmoothing = 0.3;
  lossOf(options).classWeights = {1, 2, 4};
  // In bits: the labels' own terms are 1·1 and 4·2, and every counted row has 1·1 + 2·2 + 4·2 over all
  // classes.
  double bits = (0.7 * (1 + 8) + 0.1 * 2 * 13) / (1 + 4);
  EXPECT_NEAR(Trainer(compilePlan(fixedScores(), options))
                  .step({{"target", tensorOf({3}, {0, -100, 2}, ElementType::I64)}}),
              bits * std::log(2), 1e-6);
  lossOf(options).classWeights = {1, 2};
  EXPECT_THAT(messageOf(compile(fixedScores(), options)),
              HasSubstr("--class-weights has 2 weights, and the first output is f32[B,3]"));
}

TEST(BadLabels, ChangeNothing) {
  Trainer trainer(compilePlan(fixedScores(), trainingOptions(2, "ddp", 2, "cross-entropy")));
  Values before = trainer.variable("w");
  EXPECT_THAT(messageOf(trainer.session->run("train", {{"target", tensorOf({2}, {1, 3}, ElementType::I64)}})),
              HasSubstr("the loss: label 3 is outside 0 to 2\n"));
  EXPECT_EQ(trainer.variable("w"), before);
  EXPECT_EQ(trainer.session->step(), 0);
}

TEST(BadIndices, ThatTheGraphComputesSayThatTheStepWasTaken) {
  Module model = modelFromIr(R"(
    parameter @w: f32[] = f32[1]
    graph @train(%i: i64[B]) {
      %twice = add %i, %i
      %0 = check_range %twice {min = 0, max = 3, subject = "index", remedy = "lower it"}
      %w = read {name = "w"}
      return %w as "loss"
    })");
  Trainer trainer(compilePlan(model, plainDescent()));
  EXPECT_THAT(messageOf(trainer.session->run("train", {{"i", tensorOf({1}, {2}, ElementType::I64)}})),
              HasSubstr("index 4 is outside 0 to 3, and the step has already changed the variables"));
}

TEST(Tracing, TimesEveryStepOfTheLastRunInOrder) {
  auto session = open(compilePlan(fixedScores(), trainingOptions(2, "ddp", 2, "cross-entropy")),
                      {.backend = backendUnderTest(), .traceSteps = true});
  must(session->run("train", {{"target", tensorOf({2}, {1, 2}, ElementType::I64)}}));
  std::vector<StepSpan> spans = session->takeTrace();
  size_t launches = 0;
  for (const plan::Step &step : session->plan().programs.front().steps)
    launches += step.devices.size();
  EXPECT_EQ(spans.size(), launches);
  EXPECT_TRUE(llvm::any_of(spans, [](const StepSpan &span) { return span.isCommunication; }));
  for (const StepSpan &span : spans)
    EXPECT_THAT(span.beginSeconds, AllOf(testing::Ge(0), testing::Le(span.endSeconds)));
  EXPECT_GT(spans.back().endSeconds, 0);
  EXPECT_TRUE(session->takeTrace().empty());
}

} // namespace
} // namespace allot::test
