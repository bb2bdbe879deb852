// Loops that the caller owns: a `forward` program, and the `backward` one that the compiler makes of it.
#include "codegen/driver/Compile.h"
#include "ir/graph/Text.h"
#include "tests/endtoend/Trainer.h"

namespace allot::test {
namespace {

using namespace selftest;
using testing::ElementsAre;
using testing::HasSubstr;

struct ForwardRun {
  std::shared_ptr<const Activations> activations;
  Outcome outputs;
};

Outcome finished(Session &session) {
  Outcome outcome;
  TensorMap outputs = must(session.finish());
  for (const auto &[name, tensor] : outputs)
    outcome[name] = valuesOf(tensor);
  return outcome;
}

ForwardRun forward(Session &session, const TensorMap &inputs) {
  std::shared_ptr<const Activations> activations = must(session.startForward("forward", inputs));
  return {activations, finished(session)};
}

Outcome backward(Session &session, const ForwardRun &run, const TensorMap &gradients) {
  must(session.startBackward(*run.activations, gradients));
  return finished(session);
}

std::unique_ptr<Session> sessionOf(const Module &module, int deviceCount, Strategy strategy, int64_t batch) {
  return open(
      must(compile(module, {.cluster = clusterOf(deviceCount), .batch = batch, .strategy = strategy})));
}

TEST(OwnLoop, GivesTheGradientsOfTrainingUnderAnyPlacement) {
  constexpr int64_t batch = 5;
  for (uint64_t seed = 1; seed <= 4; ++seed) {
    Example example = must(randomGraph(seed));
    TensorMap data = example.makeData(batch, 1);
    Trainer trainer(
        compilePlan(example.module, Trial{.cluster = clusterOf(1), .batches = {batch}}.options()));
    Outcome expected{{"loss", {trainer.step(data)}}};
    // After one step, the momentum is the gradient.
    for (const plan::Variable &variable : trainer.session->plan().variables)
      if (llvm::StringRef name = variable.signature.name; name.consume_front("optimizer.momentum."))
        expected["grad." + name.str()] = trainer.variable(variable.signature.name);

    Module module = example.module.clone();
    module.graphs.pop_back();
    module.graphs[0].name = "forward";
    module.graphs[0].outputs.erase(module.graphs[0].outputs.begin());
    std::unique_ptr<Session> session = sessionOf(module, 3, {Strategy::Random, seed}, 7);
    ForwardRun run = forward(*session, data);
    // Another run comes between, with other rows and other dropout masks.
    ForwardRun other = forward(*session, example.makeData(7, 2));
    for (int pass = 0; pass < 2; ++pass) {
      Outcome actual = backward(*session, run, {{"grad.loss", tensorOf({}, {1})}});
      actual["loss"] = run.outputs.at("loss");
      EXPECT_EQ(messageOf(compareOutcomes(actual, expected)), "") << "graph " << seed << ", pass " << pass;
    }
  }
}

/// y = x·w·scale and z = x², and each run doubles the scale.
Module scaledProduct() {
  return must(parseModule(R"(
    parameter @w: f32[2,1] = f32[3, 5]
    parameter @fixed: f32[] frozen = f32[1]
    statistic @scale: f32[] = f32[1]
    graph @forward() {
      %x = input {name = "x", requires_grad = 1} : f32[B,2]
      %w = read {name = "w"}
      %scale = read {name = "scale"}
      %fixed = read {name = "fixed"}
      %factor = mul %scale, %fixed
      %spread = broadcast %factor {axes = []} : f32[B,1]
      %product = matmul %x, %w in "linear"
      %y = mul %product, %spread in "linear"
      %z = mul %x, %x in "square"
      %doubled = add %scale, %scale
      %next = assign %doubled {name = "scale"}
      return %y as "y", %z as "z"
    })",
                          "m.ir"));
}

TEST(OwnLoop, KeepsActivationsWhileOtherSizesComeAndGo) {
  std::unique_ptr<Session> session = sessionOf(scaledProduct(), 2, {Strategy::Ddp}, 200);
  ForwardRun first = forward(*session, {{"x", tensorOf({2, 2}, {1, 2, 3, 4})}});
  for (int64_t rows = 3; rows < 200; ++rows)
    forward(*session, {{"x", tensorOf({rows, 2}, std::vector<double>(2 * rows))}});
  EXPECT_EQ(backward(*session, first,
                     {{"grad.y", tensorOf({2, 1}, {1, 10})}, {"grad.z", tensorOf({2, 2}, {1, 0, 0, 1})}}),
            (Outcome{{"grad.w", {31, 42}}, {"grad.x", {5, 5, 30, 58}}}));
}

TEST(OwnLoop, KeepsEachRunsOwnValuesAndDifferentiatesInputs) {
  for (Strategy strategy : {Strategy{Strategy::Single},
                            {Strategy::Ddp},
                            {Strategy::DataParallel},
                            {Strategy::Random, 1},
                            {Strategy::Random, 2}}) {
    std::unique_ptr<Session> session = sessionOf(scaledProduct(), 2, strategy, 3);
    ForwardRun first = forward(*session, {{"x", tensorOf({2, 2}, {1, 2, 3, 4})}});
    ForwardRun second = forward(*session, {{"x", tensorOf({1, 2}, {1, 1})}});
    EXPECT_THAT(first.outputs.at("y"), ElementsAre(13, 29));
    EXPECT_THAT(second.outputs.at("y"), ElementsAre(16));
    EXPECT_EQ(backward(*session, first,
                       {{"grad.y", tensorOf({2, 1}, {1, 10})}, {"grad.z", tensorOf({2, 2}, {1, 0, 0, 1})}}),
              (Outcome{{"grad.w", {31, 42}}, {"grad.x", {5, 5, 30, 58}}}));
    EXPECT_EQ(
        backward(*session, second, {{"grad.y", tensorOf({1, 1}, {1})}, {"grad.z", tensorOf({1, 2}, {0, 0})}}),
        (Outcome{{"grad.w", {2, 2}}, {"grad.x", {6, 10}}}));
  }
}

TEST(OwnLoop, UsesTheMemoryOfFreedActivationsAgain) {
  std::unique_ptr<Session> session = sessionOf(scaledProduct(), 1, {}, 1);
  TensorMap inputs{{"x", tensorOf({1, 2}, {1, 1})}};
  ForwardRun held = forward(*session, inputs);
  for (int step = 0; step < 3; ++step)
    EXPECT_EQ(forward(*session, inputs).activations->arena, 1);
  held = {};
  EXPECT_EQ(forward(*session, inputs).activations->arena, 0);
}

TEST(OwnLoop, NamesMistakes) {
  std::unique_ptr<Session> session = sessionOf(scaledProduct(), 1, {}, 2);
  ForwardRun run = forward(*session, {{"x", tensorOf({1, 2}, {1, 1})}});
  TensorMap ofTwoRows{{"grad.y", tensorOf({2, 1}, {1, 1})}, {"grad.z", tensorOf({2, 2}, {0, 0, 0, 0})}};
  EXPECT_THAT(messageOf(session->startBackward(*run.activations, ofTwoRows)), HasSubstr("with a batch of 1"));
  EXPECT_THAT(messageOf(session->run("backward", ofTwoRows)),
              HasSubstr("needs the activations of a forward run"));
  Module clash = must(parseModule(R"(graph @forward(%x: f32[B]) { return %x as "grad.x" })", "m.ir"));
  EXPECT_THAT(messageOf(compile(clash, {.cluster = clusterOf(1)})),
              HasSubstr("starts as those of gradients do"));
}

} // namespace
} // namespace allot::test
