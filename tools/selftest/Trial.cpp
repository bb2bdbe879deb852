#include "tools/selftest/Trial.h"

#include "codegen/driver/Compile.h"
#include "runtime/executor/Session.h"

#include <llvm/Support/FormatVariadic.h>

#include <cmath>

namespace allot::selftest {

CompileOptions Trial::options() const {
  return {.cluster = cluster,
          .batch = batches.front(),
          .objectives = {objectiveForModel({LossOptions::Output, "loss"},
                                           {.learningRate = 0.05, .momentum = 0.9})},
          .strategy = strategy};
}

std::vector<double> numbersOf(const HostTensor &tensor) {
  std::vector<double> numbers(tensor.elementCount());
  for (auto [position, number] : llvm::enumerate(numbers))
    number = tensor.at(static_cast<int64_t>(position)).toReal();
  return numbers;
}

llvm::Expected<Outcome> runTrial(const Example &example, const Trial &trial) {
  ALLOT_ASSIGN(plan::Plan plan, compile(example.module, trial.options()));
  return runTrial(example, trial, std::move(plan));
}

llvm::Expected<Outcome> runTrial(const Example &example, const Trial &trial, plan::Plan plan) {
  ALLOT_ASSIGN(auto session,
               Session::open(std::make_shared<plan::Plan>(std::move(plan)), {.backend = trial.backend}));
  Outcome outcome;
  for (auto [step, batch] : llvm::enumerate(trial.batches)) {
    ALLOT_ASSIGN(TensorMap outputs, session->run(trainProgram, example.makeData(batch, step)));
    outcome["loss of step " + std::to_string(step)] = numbersOf(outputs["loss"]);
  }
  for (const Variable &variable : example.module.variables()) {
    ALLOT_ASSIGN(HostTensor value, session->readVariable(variable.name));
    std::vector<double> &change = outcome["change in " + variable.name] = numbersOf(value);
    for (int64_t i = 0; !variable.initial.empty() && i < std::ssize(change); ++i)
      change[i] -= Literal{variable.type.element, variable.initial}.at(i).real;
  }
  ALLOT_ASSIGN(TensorMap outputs,
               session->run(inferProgram, example.makeData(trial.batches.front(), trial.batches.size())));
  for (const auto &[name, tensor] : outputs)
    outcome["output " + name] = numbersOf(tensor);
  return outcome;
}

llvm::Error compareOutcomes(const Outcome &actual, const Outcome &expected) {
  // The floor is a few roundings of the numbers near 1 that a small change or loss is the difference of.
  constexpr double relativeTolerance = 1e-4, absoluteTolerance = 2e-6;
  for (const auto &[name, wanted] : expected) {
    auto found = actual.find(name);
    if (found == actual.end() || found->second.size() != wanted.size())
      return userError(name, "it is missing, or has another size", "");
    double scale = 0;
    for (double number : wanted)
      scale = std::max(scale, std::abs(number));
    for (auto [position, got, want] : llvm::enumerate(found->second, wanted))
      if (double error = std::abs(got - want);
          std::isnan(error) || error > relativeTolerance * scale + absoluteTolerance)
        return userError(name, llvm::formatv("element {0} is {1:E7}, not {2:E7}", position, got, want), "");
  }
  return llvm::Error::success();
}

} // namespace allot::selftest
