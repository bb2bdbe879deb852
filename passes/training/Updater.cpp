#include "passes/training/Updater.h"

#include "passes/training/Optimizers.h"

namespace allot {

Variable Updater::stateOf(const Variable &parameter, llvm::StringRef kind) {
  Variable state{.name = "optimizer." + qualified(kind, objective) + "." + parameter.name,
                 .type = parameter.type,
                 .role = VariableRole::OptimizerState,
                 .group = parameter.group};
  if (const Variable *existing = module.findVariable(state.name); !existing)
    module.addVariable(state);
  else if (existing->role != state.role || existing->type != state.type || existing->group != state.group)
    b.fail("the model has a tensor named '" + state.name + "', which the optimizer needs for its state",
           "rename the tensor");
  return state;
}

class Updater::Context final : public UpdateContext {
public:
  Context(Updater &updater, const Variable &parameter, const ParameterGroup &group, Value condition)
      : UpdateContext(updater.b, group.optimizer), updater(updater), parameter(parameter), group(group),
        condition(condition) {}

  Value learningRate() override { return b.controlInput(qualified(learningRateInput, group.name)); }
  Value momentumControl() override { return ownControl(momentumInput); }
  Value updateCount() override {
    return b.controlInput(qualified(updatesInput, group.hasOwnControls ? group.name : updater.objective));
  }
  Value advance(llvm::StringRef kind, llvm::function_ref<Value(Value)> next) override {
    Variable state = updater.stateOf(parameter, kind);
    Value value = next(b.read(state));
    assign(state, value);
    return value;
  }
  Value shared(llvm::StringRef name, llvm::function_ref<Value()> make) override {
    Value &scalar = updater.sharedScalars[{&group, b.group().str(), name.str()}];
    if (!scalar)
      scalar = make();
    return scalar;
  }

  Value ownControl(llvm::StringRef name) const {
    return group.hasOwnControls ? b.controlInput(qualified(name, group.name)) : nullptr;
  }
  void assign(const Variable &variable, Value value) const {
    b.assign(variable, condition ? b.select(condition, value, b.read(variable)) : value);
  }

private:
  Updater &updater;
  const Variable &parameter;
  const ParameterGroup &group;
  Value condition;
};

void Updater::update(const Variable &parameter, Value gradient, const ParameterGroup &group,
                     Value condition) {
  const OptimizerDef &optimizer = definitionOf(group.optimizer);
  Context context(*this, parameter, group, condition);
  b.deriveFrom(*gradient);
  Value weight = b.read(parameter), rate = context.learningRate();
  // This changes no result. It keeps the new state from being computed, and stored, while the norm is taken.
  if (condition)
    gradient = b.mask(condition, gradient);
  if (group.optimizer.maximize)
    gradient = b.apply(ScalarOp::Neg, gradient);
  if (double fixed = weightDecayOf(group.optimizer); fixed != 0) {
    Value decay = group.hasOwnControls ? context.ownControl(weightDecayInput) : b.splatLike(rate, fixed);
    if (optimizer.decouplesDecay)
      weight = b.mul(weight, context.shared("kept", [&] {
        Value lost = b.mul(rate, decay);
        return b.sub(b.splatLike(rate, 1), lost);
      }));
    else
      gradient = b.add(gradient, b.mul(weight, decay));
  }
  context.assign(parameter, b.sub(weight, optimizer.change(context, gradient)));
}

} // namespace allot
