#include "ir/graph/Vjp.h"

#include "codegen/driver/Compile.h"
#include "ir/graph/Op.h"
#include "tests/runtime/Tensors.h"

#include <gmock/gmock.h>

namespace allot::test {
namespace {

/// The derivative of `y` with respect to the graph's one input, element by element.
Value derivative(Graph &graph, Value y) {
  Value ones = Builder(graph).splatLike(y, 1), slope = nullptr;
  std::vector<bool> isActive;
  for (const auto &node : graph.nodes)
    isActive.push_back(node->id == 0 ||
                       llvm::any_of(node->inputs, [&](Value input) { return isActive[input->id]; }));
  must(vjp(graph, Cotangent{y, ones}, isActive, [&](const Cotangent &leaf) { slope = leaf.gradient; }));
  return slope;
}

TEST(Vjp, CanBeAppliedToItsOwnResult) {
  Module module;
  Graph &graph = module.graphs.emplace_back(Graph{.name = "infer"});
  Builder b(graph);
  Value x = b.input("x", {ElementType::F32, {2}});
  Value first = derivative(graph, b.mul(b.mul(x, x), x));
  graph.outputs = {{"first", first}, {"second", derivative(graph, first)}};
  TensorMap outputs = must(open(must(compile(module, {.cluster = must(parseCluster("cpu:1"))})))
                               ->run("infer", {{"x", tensorOf({2}, {2, -3})}}));
  EXPECT_THAT(valuesOf(outputs["first"]), testing::ElementsAre(12, 27));
  EXPECT_THAT(valuesOf(outputs["second"]), testing::ElementsAre(12, -18));
}

} // namespace
} // namespace allot::test
