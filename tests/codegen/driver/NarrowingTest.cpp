// A pin, a strategy or a cap only narrows the search, so none may find a plan that `auto` misses.
#include "codegen/driver/Predict.h"
#include "tests/codegen/driver/Models.h"

#include <gmock/gmock.h>
#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/Process.h>

#include <random>

namespace allot::test {
namespace {

class Draws {
public:
  explicit Draws(int seed) : engine(seed) {}
  template <class T> T among(std::initializer_list<T> values) {
    return values.begin()[engine() % values.size()];
  }

private:
  std::mt19937_64 engine;
};

/// Convolutions or linear layers of very different weights and work, in the modules "front" and "back".
Module randomNetwork(int seed) {
  return modelOf([&](Builder &b, const ParameterMaker &parameter) {
    Draws draw(seed);
    int64_t side = draw.among({1, 1, 8, 32}), width = draw.among({64, 512});
    Value x = b.input("x", {ElementType::F32, {Extent::batch(), width, side, side}});
    for (int layer = 0; side > 1 && layer < 2; ++layer) {
      std::string name = "front." + std::to_string(layer);
      b.setOrigin({.module = name});
      int64_t channels = layer == 0 ? draw.among({64, 256}) : 16;
      Value filter = parameter(name + ".weight", {channels, std::exchange(width, channels), 3, 3});
      x = b.apply(ScalarOp::Max, b.conv(x, filter, {{1, 1}, {1, 1}, {1, 1}, {1, 1}}), 0);
    }
    x = b.reshape(x, {Extent::batch(), width * side * side});
    for (int layer = side > 1 ? 2 : 0; layer < 4; ++layer) {
      std::string name = (layer < 2 ? "front." : "back.") + std::to_string(layer);
      b.setOrigin({.module = name});
      Value y =
          b.matmul(x, parameter(name + ".weight", {x->type.dim(1), draw.among<int64_t>({256, 2048, 8192})}));
      x = y->type == x->type ? b.add(x, b.apply(ScalarOp::Tanh, y)) : b.apply(ScalarOp::Tanh, y);
    }
    return x;
  });
}

int seedCount() {
  int count = 10;
  if (std::optional<std::string> given = llvm::sys::Process::GetEnv("ALLOT_RANDOM_SEARCHES"))
    llvm::to_integer(*given, count);
  return count;
}

class Narrowing : public testing::TestWithParam<int> {};

TEST_P(Narrowing, NeverBeatsAutoByMoreThanTwoPercent) {
  Draws draw(1000 + GetParam());
  bool isTransformer = GetParam() % 5 == 4;
  Module model = isTransformer ? languageModel({.vocabulary = draw.among({512, 32000}),
                                                .length = draw.among({64, 1024}),
                                                .width = draw.among({256, 2048}),
                                                .heads = 8,
                                                .layers = 1})
                               : randomNetwork(GetParam());
  const char *machine =
      draw.among({"2xrtx4090:pcie3-nop2p", "4xrtx2080ti:pcie3-nop2p", "4xa100-80gb:nvswitch",
                  "2x2xv100:nvlink:eth10", "2xrtx4090+2xt4:pcie4", "4xh100-sxm:nvswitch"});
  CompileOptions free = trainingOn(machine, draw.among({1, 8, 64, 512}));
  if (draw.among({true, false, false}))
    free.objectives.clear();
  if (llvm::StringRef(machine).contains("100-") && draw.among({true, false}))
    free.precision = plan::Precision::Bf16;
  Report best = must(predict(model, free));
  ASSERT_TRUE(best.fits());

  auto expectNoFaster = [&](const std::string &how, llvm::function_ref<void(CompileOptions &)> narrow) {
    CompileOptions options = free;
    narrow(options);
    Report narrowed = must(predict(model, options));
    EXPECT_TRUE(!narrowed.fits() || best.stepMs <= 1.02 * narrowed.stepMs)
        << "auto takes " << best.stepMs << " ms at a batch of " << free.batch << " on " << machine << ", and "
        << how << " takes " << narrowed.stepMs;
  };
  std::vector<std::string> strategies = {"fsdp", "data=2", "tensor=2", "pipeline=2"};
  if (free.cluster.size() == 4)
    llvm::append_values(strategies, "data=4", "tensor=4", "data=2,tensor=2", "data=2,pipeline=2");
  for (const std::string &strategy : strategies)
    expectNoFaster(strategy,
                   [&](CompileOptions &options) { options.strategy = must(parseStrategy(strategy)); });
  for (std::string part : {"*", isTransformer ? "blocks" : "front", isTransformer ? "head" : "back"})
    for (const char *placement : {"=device:0", "=data-parallel", "=model-parallel"})
      expectNoFaster(part + placement,
                     [&](CompileOptions &options) { options.pins = {must(parsePin(part + placement))}; });
  for (int percent : {90, 60})
    expectNoFaster("a cap at " + std::to_string(percent) + "%", [&](CompileOptions &options) {
      options.memoryCapBytes = best.fullest().peakBytes * percent / 100;
    });
}

INSTANTIATE_TEST_SUITE_P(, Narrowing, testing::Range(0, seedCount()));

} // namespace
} // namespace allot::test
