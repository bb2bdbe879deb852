#include "passes/training/Optimizers.h"

namespace allot {
namespace {

Value wide(Builder &b, double value) { return b.splat(Scalar::fromReal(ElementType::F64, value)); }
Value narrowed(Builder &b, Value value) { return b.cast(value, ElementType::F32); }

Value momentumOf(UpdateContext &u, double fixed) {
  Value control = u.momentumControl();
  return control ? control : u.b.splat(Scalar::fromReal(ElementType::F32, fixed));
}

/// retained · old + (1 - retained) · term
Value movingAverage(UpdateContext &u, llvm::StringRef kind, double retained, Value term) {
  return u.advance(kind, [&](Value old) {
    Value admitted = u.b.scale(term, 1 - retained);
    return u.b.add(u.b.scale(old, retained), admitted);
  });
}

struct Sgd {
  static constexpr llvm::StringLiteral settings[] = {"momentum", "dampening", "nesterov"};
  static std::optional<double> momentum(const OptimizerOptions &options) {
    return options.momentum != 0 ? std::optional(options.momentum) : std::nullopt;
  }
  static int stateCount(const OptimizerOptions &options) { return options.momentum != 0; }
  static Value change(UpdateContext &u, Value gradient) {
    Builder &b = u.b;
    if (u.options.momentum == 0)
      return b.mul(gradient, u.learningRate());
    Value retained = momentumOf(u, u.options.momentum), term = gradient;
    if (u.options.dampening != 0)
      term = b.mul(gradient, u.shared("admitted", [&] {
        // The first gradient is taken whole.
        Value isFirst = b.apply(ScalarOp::Equal, u.updateCount(), 0);
        return b.select(isFirst, b.splatLike(retained, 1), b.splatLike(retained, 1 - u.options.dampening));
      }));
    Value direction = u.advance("momentum", [&](Value old) { return b.add(b.mul(old, retained), term); });
    if (u.options.nesterov)
      direction = b.add(gradient, b.mul(direction, retained));
    return b.mul(direction, u.learningRate());
  }
};

struct Adam {
  static constexpr llvm::StringLiteral settings[] = {"betas", "eps", "amsgrad"};
  static std::optional<double> momentum(const OptimizerOptions &options) { return options.beta1; }
  static int stateCount(const OptimizerOptions &options) { return 2 + options.amsgrad; }
  static Value change(UpdateContext &u, Value gradient) {
    Builder &b = u.b;
    // In f32, 1 - 0.999^t would lose half its digits in the first steps.
    auto beta1 = [&] {
      return u.momentumControl() ? b.cast(u.momentumControl(), ElementType::F64) : wide(b, u.options.beta1);
    };
    auto inverseBias = [&](Value beta) {
      Value count = b.apply(ScalarOp::Add, b.cast(u.updateCount(), ElementType::F64), 1);
      Value power = b.apply(ScalarOp::Exp, b.mul(count, b.apply(ScalarOp::Log, beta)));
      Value one = wide(b, 1);
      return narrowed(b, b.div(one, b.sub(one, power)));
    };
    Value admitted = u.shared("admitted", [&] {
      Value one = wide(b, 1);
      return u.momentumControl() ? narrowed(b, b.sub(one, beta1()))
                                 : b.splat(Scalar::fromReal(ElementType::F32, 1 - u.options.beta1));
    });
    Value rate = u.shared("rate", [&] {
      Value correction = inverseBias(beta1());
      return b.mul(u.learningRate(), correction);
    });
    Value spreadCorrection =
        u.shared("spread", [&] { return b.apply(ScalarOp::Sqrt, inverseBias(wide(b, u.options.beta2))); });

    Value mean = u.advance("exp_avg", [&](Value old) {
      Value term = b.mul(gradient, admitted);
      return b.add(b.mul(old, momentumOf(u, u.options.beta1)), term);
    });
    Value square = movingAverage(u, "exp_avg_sq", u.options.beta2, b.mul(gradient, gradient));
    if (u.options.amsgrad)
      square = u.advance("max_exp_avg_sq", [&](Value old) { return b.apply(ScalarOp::Max, {old, square}); });
    Value spread = b.mul(b.apply(ScalarOp::Sqrt, square), spreadCorrection);
    Value numerator = b.mul(mean, rate);
    return b.div(numerator, b.apply(ScalarOp::Add, spread, u.options.epsilon));
  }
};

struct RmsProp {
  static constexpr llvm::StringLiteral settings[] = {"momentum", "alpha", "eps", "centered"};
  static std::optional<double> momentum(const OptimizerOptions &options) { return Sgd::momentum(options); }
  static int stateCount(const OptimizerOptions &options) {
    return 1 + options.centered + (options.momentum != 0);
  }
  static Value change(UpdateContext &u, Value gradient) {
    Builder &b = u.b;
    Value square = movingAverage(u, "square_avg", u.options.alpha, b.mul(gradient, gradient));
    if (u.options.centered) {
      Value mean = movingAverage(u, "grad_avg", u.options.alpha, gradient);
      square = b.sub(square, b.mul(mean, mean));
    }
    Value spread = b.apply(ScalarOp::Add, b.apply(ScalarOp::Sqrt, square), u.options.epsilon);
    return Sgd::change(u, b.div(gradient, spread));
  }
};

template <class Rule>
constexpr OptimizerDef define(OptimizerOptions::Kind kind, llvm::StringLiteral name,
                              bool decouplesDecay = false, double defaultDecay = 0) {
  return {kind,         name,           Rule::settings,   decouplesDecay,
          defaultDecay, Rule::momentum, Rule::stateCount, Rule::change};
}

constexpr OptimizerDef optimizers[] = {
    define<Sgd>(OptimizerOptions::Sgd, "sgd"),
    define<Adam>(OptimizerOptions::Adam, "adam"),
    define<Adam>(OptimizerOptions::AdamW, "adamw", /*decouplesDecay=*/true, /*defaultDecay=*/1e-2),
    define<RmsProp>(OptimizerOptions::RmsProp, "rmsprop"),
};

template <auto... Members> OptimizerSetting::Values getMembers(const OptimizerOptions &options) {
  return {static_cast<double>(options.*Members)...};
}
template <auto... Members> void setMembers(OptimizerOptions &options, llvm::ArrayRef<double> values) {
  ((options.*Members = values.consume_front()), ...);
}

template <auto... Members>
constexpr OptimizerSetting numbers(llvm::StringLiteral key, llvm::StringLiteral words,
                                   double below = HUGE_VAL) {
  return {key, words, sizeof...(Members), below, getMembers<Members...>, setMembers<Members...>};
}
template <auto Member>
constexpr OptimizerSetting truth(llvm::StringLiteral key, llvm::StringLiteral words,
                                 bool isOfEveryOptimizer = false) {
  return {key, words, 0, HUGE_VAL, getMembers<Member>, setMembers<Member>, isOfEveryOptimizer};
}

constexpr OptimizerSetting settings[] = {
    numbers<&OptimizerOptions::momentum>("momentum", "--momentum"),
    truth<&OptimizerOptions::nesterov>("nesterov", "--nesterov"),
    numbers<&OptimizerOptions::beta1, &OptimizerOptions::beta2>("betas", "--betas", /*below=*/1),
    numbers<&OptimizerOptions::epsilon>("eps", "--eps"),
    {.key = "weight_decay",
     .words = "--weight-decay",
     .numberCount = 1,
     .get = [](const OptimizerOptions &options) { return OptimizerSetting::Values{weightDecayOf(options)}; },
     .set = setMembers<&OptimizerOptions::weightDecay>,
     .isOfEveryOptimizer = true},
    numbers<&OptimizerOptions::dampening>("dampening", "with dampening"),
    truth<&OptimizerOptions::amsgrad>("amsgrad", "with amsgrad"),
    numbers<&OptimizerOptions::alpha>("alpha", "with alpha", /*below=*/1),
    truth<&OptimizerOptions::centered>("centered", "with centered"),
    truth<&OptimizerOptions::maximize>("maximize", "with maximize", /*isOfEveryOptimizer=*/true),
};

} // namespace

llvm::ArrayRef<OptimizerSetting> allOptimizerSettings() { return settings; }
llvm::ArrayRef<OptimizerDef> allOptimizers() { return optimizers; }

const OptimizerDef &definitionOf(const OptimizerOptions &options) {
  return *std::ranges::find(optimizers, options.kind, &OptimizerDef::kind);
}

double weightDecayOf(const OptimizerOptions &options) {
  return options.weightDecay.value_or(definitionOf(options).defaultDecay);
}

} // namespace allot
