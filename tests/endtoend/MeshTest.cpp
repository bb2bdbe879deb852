// Degrees, sharding and stages change speed and memory, never the result.
#include "codegen/driver/Compile.h"
#include "codegen/report/Report.h"
#include "tests/endtoend/Support.h"
#include "tests/support/Transformer.h"

#include <gmock/gmock.h>

namespace allot::test {
namespace {

using namespace selftest;

void expectTheOneDeviceResult(const Example &example, llvm::StringRef strategy, int deviceCount) {
  Trial trial{clusterOf(deviceCount), must(parseStrategy(strategy)), backendUnderTest()};
  Outcome expected = must(runTrial(example, {.cluster = clusterOf(1), .backend = backendUnderTest()}));
  EXPECT_EQ(messageOf(compareOutcomes(must(runTrial(example, trial)), expected)), "") << strategy.str();
}

TEST(Degrees, TrainATiedTransformerAsOneDeviceDoes) {
  ExampleMaker maker(1);
  Value tokens = maker.input({Extent::batch(), 4}, {0, 11}, ElementType::I64);
  Example example =
      must(maker.finish(Transformer{.vocabulary = 11, .length = 4, .width = 6, .heads = 2, .layers = 2}.build(
          maker.builder(), tokens,
          [&](const std::string &, const Shape &shape) { return maker.parameter(shape, {-0.4, 0.4}); })));
  expectTheOneDeviceResult(example, "fsdp", 3);
  expectTheOneDeviceResult(example, "data=2,tensor=2,pipeline=2", 8);
}

TEST(Degrees, PlaceAnyGraph) {
  constexpr std::array strategies{"data=2,tensor=2", "tensor=3", "data=2,pipeline=2", "fsdp",
                                  "tensor=2,pipeline=2"};
  for (auto [seed, strategy] : llvm::enumerate(strategies))
    expectTheOneDeviceResult(must(randomGraph(seed + 1)), strategy, 4);
}

} // namespace
} // namespace allot::test
