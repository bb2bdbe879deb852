#include "codegen/driver/Compile.h"
#include "runtime/executor/Session.h"
#include "tests/endtoend/GraphInterpreter.h"
#include "tests/endtoend/Support.h"

#include <gtest/gtest.h>

namespace allot::test {
namespace {

using namespace selftest;

constexpr int64_t opBatch = 3;

Numbers numbersFor(const Example &example, const TensorMap &data) {
  Numbers numbers;
  for (const auto &[name, tensor] : data)
    numbers[name] = numbersOf(tensor);
  for (const Variable &variable : example.module.variables()) {
    int64_t count = variable.type.elementCount().scale;
    numbers[variable.name] = variable.initial.empty()
                                 ? std::vector<double>(count)
                                 : numbersOf({variable.type.element, {count}, variable.initial});
  }
  return numbers;
}

/// Central differences of the reference, which has the digits for a step far too small to cross a kink.
std::vector<double> finiteDifferences(const Graph &graph, Numbers numbers, const std::string &parameter) {
  constexpr double step = 1e-7;
  std::vector<double> slopes;
  for (double &weight : numbers.at(parameter)) {
    auto lossAt = [&, centre = weight](double offset) {
      weight = centre + offset;
      double loss = interpret(graph, numbers, opBatch).at("loss").front();
      weight = centre;
      return loss;
    };
    slopes.push_back((lossAt(step) - lossAt(-step)) / (2 * step));
  }
  return slopes;
}

class OpTable : public testing::TestWithParam<OpCase> {};

TEST_P(OpTable, MeetsTheReferenceAndFiniteDifferences) {
  Example example = must(GetParam().example());
  TensorMap data = example.makeData(opBatch, 5);
  Numbers given = numbersFor(example, data);
  const Graph &graph = example.module.graphs.front();
  Outcome expected = interpret(graph, given, opBatch), actual;

  CompileOptions options = Trial{.cluster = clusterOf(1), .batches = {opBatch}}.options();
  auto plan = std::make_shared<plan::Plan>(must(compile(example.module, options)));
  std::unique_ptr<Session> session = must(Session::open(plan, {.backend = backendUnderTest()}));
  for (const auto &[name, tensor] : must(session->run(inferProgram, data)))
    actual[name] = numbersOf(tensor);

  // After one step, the momentum is the gradient. A parameter outside the loss has none.
  must(session->run(trainProgram, data));
  for (const Variable &parameter : example.module.variables()) {
    std::vector<double> &slopes = expected[parameter.name] = finiteDifferences(graph, given, parameter.name);
    std::string momentum = "optimizer.momentum." + parameter.name;
    bool isTrained = llvm::any_of(
        plan->variables, [&](const plan::Variable &variable) { return variable.signature.name == momentum; });
    actual[parameter.name] =
        isTrained ? numbersOf(must(session->readVariable(momentum))) : std::vector<double>(slopes.size());
  }
  EXPECT_EQ(messageOf(compareOutcomes(actual, expected)), "");
}

TEST_P(OpTable, GivesTheOneDeviceResultWhenPlacedAtRandom) {
  Example example = must(GetParam().example());
  Trial trial{.cluster = clusterOf(1), .backend = backendUnderTest(), .batches = {4, 2}};
  Outcome expected = must(runTrial(example, trial));
  for (int seed = 0; seed < countFromEnvironment("ALLOT_PLACEMENTS_PER_OP", 1); ++seed) {
    trial.cluster = clusterOf(3);
    trial.strategy = {Strategy::Random, GetParam().name.size() + 100 * seed};
    EXPECT_EQ(messageOf(compareOutcomes(must(runTrial(example, trial)), expected)), "")
        << nameOf(trial.strategy);
  }
}

INSTANTIATE_TEST_SUITE_P(, OpTable, testing::ValuesIn(opTable()),
                         [](const auto &info) { return info.param.name.str(); });

} // namespace
} // namespace allot::test
