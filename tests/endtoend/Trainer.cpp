#include "tests/endtoend/Trainer.h"

#include "codegen/driver/Compile.h"
#include "codegen/lower/Lower.h"
#include "frontend/Import.h"
#include "ir/graph/Text.h"
#include "ir/support/Files.h"
#include "passes/Pipeline.h"
#include "passes/training/Objectives.h"

#include <llvm/Support/FileUtilities.h>

namespace allot::test {

Module modelFromIr(llvm::StringRef text) {
  Module module = must(parseModule(text, "model.ir"));
  if (!module.findGraph(inferProgram))
    module.graphs.emplace_back(std::move(module.clone().graphs.front())).name = inferProgram;
  return module;
}

Module modelFromLayers(llvm::StringRef text) {
  llvm::SmallString<128> path;
  must(llvm::errorCodeToError(llvm::sys::fs::createTemporaryFile("model", "pbtxt", path)));
  llvm::FileRemover remover(path);
  must(writeFileAtomically(path, [&](llvm::raw_ostream &stream) {
    stream << "version: 1\n" << text;
    return llvm::Error::success();
  }));
  return must(importModels({.models = {path.str().str()}}));
}

CompileOptions trainingOptions(int deviceCount, llvm::StringRef strategy, int64_t batch,
                               llvm::StringRef loss) {
  return {.cluster = clusterOf(deviceCount),
          .batch = batch,
          .objectives = {objectiveForModel(must(parseLoss(loss)), {.learningRate = 0.1})},
          .strategy = must(parseStrategy(strategy))};
}

plan::Plan compilePlan(const Module &module, const CompileOptions &options) {
  return must(compile(module, options));
}

plan::Plan lowerPlaced(Module module, const CompileOptions &options) {
  must(runPasses(module, {"partition", "differentiate", "add-optimizer", "simplify"}, options));
  plan::Plan plan = must(lower(module, options));
  plan.controls = must(initialControls(module, options));
  return plan;
}

Trainer::Trainer(plan::Plan plan) : session(open(std::move(plan), {.backend = backendUnderTest()})) {}

double Trainer::step(const TensorMap &data) const {
  return valuesOf(must(session->run(trainProgram, data)).at("loss")).at(0);
}

Values Trainer::infer(const TensorMap &data, const std::string &output) const {
  return valuesOf(must(session->run(inferProgram, data)).at(output));
}

Values Trainer::variable(llvm::StringRef name) const { return valuesOf(must(session->readVariable(name))); }

selftest::Outcome Trainer::outcomeOf(llvm::ArrayRef<TensorMap> batches) const {
  selftest::Outcome outcome;
  for (const TensorMap &data : batches)
    outcome["losses"].push_back(step(data));
  for (const plan::Variable &stored : session->plan().variables)
    if (isWeight(stored.role))
      outcome[stored.signature.name] = variable(stored.signature.name);
  return outcome;
}

} // namespace allot::test
