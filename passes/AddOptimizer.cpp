// The updates follow torch.optim. Each runs at its parameter's home, where its state also lives.
#include "ir/graph/Builder.h"
#include "passes/Passes.h"

#include <cmath>

namespace allot {
namespace {

constexpr double beta1 = 0.9, beta2 = 0.999, adamEpsilon = 1e-8, adamWDefaultDecay = 1e-2;

class Updater {
public:
  Updater(Module &module, Graph &graph, const OptimizerOptions &options)
      : module(module), b(graph), options(options),
        decay(options.weightDecay.value_or(options.kind == OptimizerOptions::AdamW ? adamWDefaultDecay : 0)) {
  }

  /// `parameter` is a copy, because adding state moves the module's variables.
  llvm::Error update(const Variable &parameter, Value gradient) {
    b.deriveFrom(*gradient);
    Value weight = b.read(parameter);
    Scalars scalars = scalarsOn(parameter.group);
    if (decay != 0 && options.kind == OptimizerOptions::AdamW)
      weight = b.mul(weight, b.sub(b.splatLike(scalars.rate, 1), b.scale(scalars.rate, decay)));
    else if (decay != 0)
      gradient = b.add(gradient, b.scale(weight, decay));

    Value change = nullptr;
    if (options.kind == OptimizerOptions::Sgd) {
      Value direction =
          options.momentum == 0 ? gradient : accumulate(parameter, "momentum", options.momentum, gradient);
      change = b.mul(direction, scalars.rate);
    } else {
      Value mean = accumulate(parameter, "exp_avg", beta1, b.scale(gradient, 1 - beta1));
      Value square =
          accumulate(parameter, "exp_avg_sq", beta2, b.scale(b.mul(gradient, gradient), 1 - beta2));
      Value spread = b.mul(b.apply(ScalarOp::Sqrt, square), scalars.spreadCorrection);
      change = b.div(b.mul(mean, scalars.correctedRate), b.apply(ScalarOp::Add, spread, adamEpsilon));
    }
    b.assign(parameter, b.sub(weight, change));
    return b.takeError();
  }

private:
  /// What all updates on one group share.
  struct Scalars {
    DeviceGroup group;
    Value rate = nullptr, correctedRate = nullptr, spreadCorrection = nullptr;
  };

  Scalars scalarsOn(const DeviceGroup &group) {
    for (const Scalars &scalars : known)
      if (scalars.group == group)
        return scalars;
    Scalars scalars{group, b.controlInput(learningRateInput)};
    if (options.kind != OptimizerOptions::Sgd) {
      // In f32, 1 - 0.999^t would lose half its digits in the first steps.
      Value step = b.apply(ScalarOp::Add, b.cast(b.controlInput(stepInput), ElementType::F64), 1);
      auto inverseBias = [&](double beta) {
        Value one = b.splatLike(step, 1);
        return b.cast(b.div(one, b.sub(one, b.apply(ScalarOp::Exp, b.scale(step, std::log(beta))))),
                      ElementType::F32);
      };
      scalars.correctedRate = b.mul(scalars.rate, inverseBias(beta1));
      scalars.spreadCorrection = b.apply(ScalarOp::Sqrt, inverseBias(beta2));
    }
    return known.emplace_back(std::move(scalars));
  }

  /// state = `retained` · state + `term`, from zeros.
  Value accumulate(const Variable &parameter, llvm::StringRef kind, double retained, Value term) {
    std::string name = ("optimizer." + kind + "." + parameter.name).str();
    if (module.findVariable(name))
      return b.fail("the model has a tensor named '" + name + "', which the optimizer needs for its state",
                    "rename the tensor");
    const Variable &state = module.addVariable({.name = name,
                                                .type = parameter.type,
                                                .role = VariableRole::OptimizerState,
                                                .group = parameter.group});
    Value next = b.add(b.scale(b.read(state), retained), term);
    b.assign(state, next);
    return next;
  }

  Module &module;
  Builder b;
  const OptimizerOptions &options;
  double decay;
  std::vector<Scalars> known;
};

} // namespace

llvm::Error addOptimizer(Module &module, const CompileOptions &options) {
  ALLOT_ASSIGN(Graph * train, findTrainGraph(module));
  Graph &graph = *train;
  Updater updater(module, graph, options.optimizer);
  std::vector<GraphOutput> kept;
  for (const GraphOutput &output : graph.outputs) {
    llvm::StringRef name = output.name;
    if (const Variable *parameter = name.consume_front(gradientPrefix) ? module.findVariable(name) : nullptr)
      ALLOT_TRY(updater.update(Variable(*parameter), output.value));
    else
      kept.push_back(output);
  }
  graph.outputs = std::move(kept);
  return llvm::Error::success();
}

} // namespace allot
