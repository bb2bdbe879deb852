// Turns the gradients that a graph returns into updates: accumulated, then clipped, then applied.
#include "ir/support/ProgramName.h"
#include "passes/Passes.h"
#include "passes/training/GradientNorm.h"
#include "passes/training/Objectives.h"
#include "passes/training/Updater.h"

#include <cmath>

namespace allot {
namespace {

struct ParameterGradients {
  /// Copies, because adding state moves the module's variables.
  std::vector<Variable> parameters;
  std::vector<Value> values;
};

ParameterGradients takeGradients(const Module &module, Graph &graph) {
  ParameterGradients gradients;
  std::vector<GraphOutput> kept;
  for (const GraphOutput &output : graph.outputs) {
    llvm::StringRef name = output.name;
    if (const Variable *parameter =
            name.consume_front(gradientPrefix) ? module.findVariable(name) : nullptr) {
      gradients.parameters.push_back(*parameter);
      gradients.values.push_back(output.value);
    } else {
      kept.push_back(output);
    }
  }
  graph.outputs = std::move(kept);
  return gradients;
}

/// Adds the stored sums to the gradients. They then hold the result, or zeros if it is about to be applied.
void addStoredSums(Builder &b, Updater &updater, ParameterGradients &gradients, bool clears) {
  for (auto [parameter, gradient] : llvm::zip_equal(gradients.parameters, gradients.values)) {
    b.deriveFrom(*gradient);
    Variable stored = updater.stateOf(parameter, "gradient");
    Value term = b.mul(gradient, b.controlInput(lossScaleInput));
    gradient = b.add(b.read(stored), term);
    b.assign(stored, clears ? b.splatLike(gradient, 0) : gradient);
  }
}

llvm::Expected<Graph> makeAccumulating(Module &module, Graph &train, const Objective &objective) {
  Module holder;
  holder.graphs.push_back(std::move(train));
  train = std::move(holder.clone().graphs.front());
  Graph &graph = holder.graphs.front();
  graph.name = ProgramName{ProgramName::Accumulate, objective.name,
                           llvm::StringRef(graph.name).split('#').second.str()}
                   .str();
  ParameterGradients gradients = takeGradients(module, graph);
  Builder b(graph);
  Updater updater(module, b, objective.name);
  addStoredSums(b, updater, gradients, /*clears=*/false);
  ALLOT_TRY(b.takeError());
  return std::move(graph);
}

/// As `clip_grad_norm_` does.
Value clipped(Builder &b, Value gradient, Value norm, Value limit) {
  constexpr double normEpsilon = 1e-6;
  Value ratio = b.div(limit, b.apply(ScalarOp::Add, norm, normEpsilon));
  return b.mul(gradient, b.apply(ScalarOp::Min, ratio, 1));
}

/// On the builder's group, which `norm` is on.
Value areFinite(Builder &b, Value loss, Value norm) {
  auto isFinite = [&](Value x) { return b.apply(ScalarOp::Less, b.apply(ScalarOp::Abs, x), HUGE_VAL); };
  Value lossHere = convert(b, loss, Layout::replicated(loss->group), Layout::replicated(norm->group));
  return b.apply(ScalarOp::And, {isFinite(lossHere), isFinite(norm)});
}

llvm::Error addUpdates(Module &module, Graph &graph, const Objective &objective, bool accumulates) {
  ParameterGradients gradients = takeGradients(module, graph);
  Builder b(graph);
  Updater updater(module, b, objective.name);
  if (accumulates)
    addStoredSums(b, updater, gradients, /*clears=*/true);
  std::optional<GradientNorm> norm;
  if ((objective.clipNorm || objective.skipsNonFinite) && !gradients.values.empty())
    graph.outputs.push_back(
        {gradientNormOutput.str(), norm.emplace(b, gradients.values).on(gradients.values.back()->group)});
  llvm::StringMap<const ParameterGroup *> groups = groupsByParameter(objective);
  for (auto [parameter, gradient] : llvm::zip_equal(gradients.parameters, gradients.values)) {
    const ParameterGroup *group = groups.lookup(parameter.name);
    if (!group)
      continue;
    b.deriveFrom(*gradient);
    Value normHere = norm ? norm->on(gradient->group) : nullptr;
    if (objective.clipNorm)
      gradient = clipped(b, gradient, normHere, b.controlInput(qualified(clipInput, objective.name)));
    updater.update(parameter, gradient, *group,
                   objective.skipsNonFinite ? areFinite(b, graph.outputs.front().value, normHere) : nullptr);
  }
  return b.takeError();
}

} // namespace

llvm::Error addOptimizer(Module &module, const CompileOptions &options) {
  ALLOT_ASSIGN(std::vector<Graph *> graphs, findTrainGraphs(module));
  bool accumulates = options.accumulation > 1;
  std::vector<Graph> accumulating;
  for (Graph *graph : graphs) {
    ALLOT_ASSIGN(Objective objective, objectiveOf(module, *graph, options));
    if (accumulates) {
      ALLOT_ASSIGN(accumulating.emplace_back(), makeAccumulating(module, *graph, objective));
    }
    ALLOT_TRY(addUpdates(module, *graph, objective, accumulates));
  }
  std::ranges::move(accumulating, std::back_inserter(module.graphs));
  return llvm::Error::success();
}

} // namespace allot
