#pragma once

#include "ir/graph/Builder.h"
#include "passes/Options.h"

#include <cmath>

namespace allot {

/// What an optimizer's rule is written against: the update of one parameter, at its home. Scalars are F32.
class UpdateContext {
public:
  UpdateContext(Builder &b, const OptimizerOptions &options) : b(b), options(options) {}
  virtual ~UpdateContext() = default;

  Builder &b;
  const OptimizerOptions &options;

  virtual Value learningRate() = 0;
  /// The run-time value of `OptimizerDef::momentum`, or null if it is fixed.
  virtual Value momentumControl() = 0;
  /// The updates before this one, as I64.
  virtual Value updateCount() = 0;
  /// Replaces the parameter's state of that kind, which starts as zeros, and gives the new value.
  virtual Value advance(llvm::StringRef kind, llvm::function_ref<Value(Value old)> next) = 0;
  /// A scalar that is made once for all the parameters of a group that have the same devices.
  virtual Value shared(llvm::StringRef name, llvm::function_ref<Value()> make) = 0;
};

/// All that is known about an optimizer, as torch.optim defines it.
struct OptimizerDef {
  OptimizerOptions::Kind kind;
  llvm::StringLiteral name;
  /// The keys of a recipe that it reads, besides those of every optimizer.
  llvm::ArrayRef<llvm::StringLiteral> settings;
  /// Whether weight decay shrinks the weight itself, and is not added to the gradient.
  bool decouplesDecay = false;
  double defaultDecay = 0;
  /// The setting that a group's control `$momentum` stands for; nothing if it has none.
  std::optional<double> (*momentum)(const OptimizerOptions &);
  /// How many tensors of the parameter's size it keeps.
  int (*stateCount)(const OptimizerOptions &);
  /// What to subtract from the weight.
  Value (*change)(UpdateContext &, Value gradient);
};

/// A setting of some optimizer, other than the rate: a truth value, or one or two numbers that are not
/// negative.
struct OptimizerSetting {
  using Values = llvm::SmallVector<double, 2>;

  /// In a recipe.
  llvm::StringLiteral key;
  /// What goes before its values where a checkpoint records it.
  llvm::StringLiteral words;
  /// How many numbers it takes; 0 for a truth value, which is then held as 0 or 1.
  int numberCount = 0;
  double below = HUGE_VAL;
  Values (*get)(const OptimizerOptions &);
  void (*set)(OptimizerOptions &, llvm::ArrayRef<double>);
  bool isOfEveryOptimizer = false;

  bool differsFromDefault(const OptimizerOptions &options) const {
    return get(options) != get({options.kind});
  }
};

/// In the order in which checkpoints record them.
llvm::ArrayRef<OptimizerSetting> allOptimizerSettings();
llvm::ArrayRef<OptimizerDef> allOptimizers();
const OptimizerDef &definitionOf(const OptimizerOptions &options);
double weightDecayOf(const OptimizerOptions &options);

} // namespace allot
