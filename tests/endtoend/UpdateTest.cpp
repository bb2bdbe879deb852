// Losses, optimizers and assignments against numbers worked out here.
#include "tests/endtoend/Trainer.h"

#include <cmath>

namespace allot::test {
namespace {

/// Its output is the input plus a weight for each column.
Module offsetModel(llvm::StringRef weights = "0.5, -2") {
  return modelFromIr(("parameter @w: f32[2] = f32[" + weights + R"(]
    graph @train(%x: f32[B,2]) {
      %w = read {name = "w"}
      %rows = broadcast %w {axes = [1]} : f32[B,2]
      %y = add %x, %rows
      return %y
    })")
                         .str());
}

TensorMap zerosAgainst(const Values &target) {
  return {{"x", tensorOf({1, 2}, {0, 0})}, {"target", tensorOf({1, 2}, target)}};
}

/// torch.optim's rule for one weight whose gradient is the weight itself, as under mse against zeros.
double afterFiveSteps(const OptimizerOptions &options, double decay, double weight) {
  double mean = 0, square = 0, rate = options.learningRate;
  for (int step = 1; step <= 5; ++step) {
    double gradient = weight;
    if (options.kind == OptimizerOptions::AdamW)
      weight *= 1 - rate * decay;
    else
      gradient += decay * weight;
    if (options.kind == OptimizerOptions::Sgd) {
      mean = options.momentum * mean + gradient;
      weight -= rate * mean;
      continue;
    }
    mean = 0.9 * mean + 0.1 * gradient;
    square = 0.999 * square + 0.001 * gradient * gradient;
    weight -=
        rate * mean / (1 - std::pow(0.9, step)) / (std::sqrt(square / (1 - std::pow(0.999, step))) + 1e-8);
  }
  return weight;
}

TEST(Optimizers, FollowTorchOptimAndItsDefaults) {
  using enum OptimizerOptions::Kind;
  const std::pair<OptimizerOptions, double> cases[] = {{{Sgd, 0.1}, 0},      {{Sgd, 0.1, 0.9, 0.2}, 0.2},
                                                       {{Adam, 0.1}, 0},     {{Adam, 0.1, 0, 0.3}, 0.3},
                                                       {{AdamW, 0.1}, 0.01}, {{AdamW, 0.1, 0, 0.0}, 0}};
  for (const auto &[optimizer, decay] : cases) {
    CompileOptions options = trainingOptions(2, "ddp", 1, "mse");
    optimizerOf(options) = optimizer;
    Trainer trainer(compilePlan(offsetModel(), options));
    EXPECT_THAT(trainer.outcomeOf(std::vector(5, zerosAgainst({0, 0})))["w"],
                isCloseTo({afterFiveSteps(optimizer, decay, 0.5), afterFiveSteps(optimizer, decay, -2)}))
        << "optimizer " << static_cast<int>(optimizer.kind) << ", decay " << decay;
  }
}

struct LossAndGradient {
  double loss;
  Values gradient;
};

LossAndGradient evaluate(llvm::StringRef loss, llvm::StringRef outputs, const Values &target) {
  CompileOptions options = trainingOptions(1, "single", 1, loss);
  optimizerOf(options).momentum = 0.9;
  Trainer trainer(compilePlan(offsetModel(outputs), options));
  double value = trainer.step(zerosAgainst(target));
  return {value, trainer.variable("optimizer.momentum.w")};
}

TEST(Losses, MatchPyTorchAtTheirKinks) {
  LossAndGradient l1 = evaluate("l1", "1, 3", {1, 0});
  EXPECT_EQ(l1.loss, 1.5);
  EXPECT_THAT(l1.gradient, isCloseTo({0, 0.5}));

  LossAndGradient logits = evaluate("bce-logits", "0, -200", {1, 1});
  EXPECT_NEAR(logits.loss, (std::log(2) + 200) / 2, 1e-5);
  EXPECT_THAT(logits.gradient, isCloseTo({-0.25, -0.5}));
}

TEST(Losses, BceIsClampedAtZeroAndOne) {
  LossAndGradient inside = evaluate("bce", "0.25, 1", {1, 1});
  EXPECT_NEAR(inside.loss, std::log(4) / 2, 1e-6);
  EXPECT_THAT(inside.gradient, isCloseTo({-2, 0}));

  LossAndGradient wrong = evaluate("bce", "0, 0", {1, 0});
  EXPECT_EQ(wrong.loss, 50);
  EXPECT_THAT(wrong.gradient, isCloseTo({-0.5e12, 0}, 1e5));
}

TEST(Assignments, TakeEffectAfterEveryRead) {
  Module model = modelFromIr(R"(
    parameter @w: f32[] = f32[1]
    statistic @a: f32[2] = f32[1, 2]
    statistic @b: f32[3] = f32[3, 4, 5]
    statistic @m: f32[2,2] = f32[1, 2, 3, 4]
    graph @train() {
      %w = read {name = "w"}
      %a = read {name = "a"}
      %b = read {name = "b"}
      %m = read {name = "m"}
      %head = slice %b {axis = 0, start = 0, step = 1} : f32[2]
      %padded = pad %a {axis = 0, start = 1, step = 1} : f32[3]
      %turned = transpose %m {perm = [1,0]}
      %0 = assign %head {name = "a"}
      %1 = assign %padded {name = "b"}
      %2 = assign %turned {name = "m"}
      return %w as "loss"
    })");
  Trainer trainer(compilePlan(model, trainingOptions(1, "single", 1, "output:loss")));
  EXPECT_EQ(trainer.step({}), 1);
  EXPECT_EQ(trainer.variable("a"), (Values{3, 4}));
  EXPECT_EQ(trainer.variable("b"), (Values{0, 1, 2}));
  EXPECT_EQ(trainer.variable("m"), (Values{1, 3, 2, 4}));
}

/// With AVX-512 this kernel's masks reach the upper sixteen registers, which LLVM 22.1 has mixed up.
TEST(MaxPool, AddsTheGradientsOfOverlappingWindows) {
  Module model = modelFromIr(R"(
    parameter @p: f32[4,5,6]
    graph @train(%x: f32[B,4,5,6]) {
      %p = read {name = "p"}
      %wide = broadcast %p {axes = [1,2,3]} : f32[B,4,5,6]
      %sum = add %x, %wide
      %y = max_pool %sum {size = [3,3], strides = [2,2], dilations = [1,1], pad_begin = [1,1], pad_end = [1,2]}
      %flat = reshape %y : f32[48B]
      %index = iota {axis = 0} : i64[48B]
      %one = constant {value = i64[1]} : i64[48B]
      %count = add %index, %one
      %angle = cast %count : f32[48B]
      %weight = cos %angle
      %term = mul %flat, %weight
      %loss = reduce %term {kind = "sum", axes = [0]}
      return %loss as "loss"
    })");
  HostTensor x = randomTensor({1, 4, 5, 6}, 1);
  Values pixels = valuesOf(x), expected(pixels.size());
  for (int window = 0; window < 48; ++window) {
    int channel = window / 12, top = (2 * (window / 4 % 3)) - 1, left = (2 * (window % 4)) - 1;
    std::vector<int> covered;
    for (int row = std::max(top, 0); row < std::min(top + 3, 5); ++row)
      for (int column = std::max(left, 0); column < std::min(left + 3, 6); ++column)
        covered.push_back((30 * channel) + (6 * row) + column);
    expected[std::ranges::max(covered, {}, [&](int at) { return pixels[at]; })] -= std::cos(window + 1);
  }
  CompileOptions options = trainingOptions(1, "single", 5, "output:loss");
  optimizerOf(options).learningRate = 1;
  Trainer trainer(compilePlan(model, options));
  trainer.step({{"x", x}});
  EXPECT_THAT(trainer.variable("p"), isCloseTo(expected));
}

} // namespace
} // namespace allot::test
