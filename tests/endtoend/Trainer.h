#pragma once

#include "runtime/executor/Session.h"
#include "tests/endtoend/Support.h"
#include "tests/runtime/Tensors.h"
#include "tests/support/Objectives.h"

#include <gmock/gmock.h>

namespace allot::test {

/// Textual IR. Its graph @train also serves for inference, unless there is an @infer.
Module modelFromIr(llvm::StringRef text);
/// A layer description, after its version line.
Module modelFromLayers(llvm::StringRef text);

CompileOptions trainingOptions(int deviceCount, llvm::StringRef strategy, int64_t batch,
                               llvm::StringRef loss);

plan::Plan compilePlan(const Module &module, const CompileOptions &options);
/// For a module whose placement the test has made: only the passes after `place` run.
plan::Plan lowerPlaced(Module module, const CompileOptions &options);

using Values = std::vector<double>;

/// A session on the backend under test, in plain numbers.
class Trainer {
public:
  explicit Trainer(plan::Plan plan);

  /// Gives the loss.
  double step(const TensorMap &data) const;
  Values infer(const TensorMap &data, const std::string &output) const;
  Values variable(llvm::StringRef name) const;
  /// The loss of a step on each batch, and then every weight.
  selftest::Outcome outcomeOf(llvm::ArrayRef<TensorMap> batches) const;

  std::unique_ptr<Session> session;
};

inline auto isCloseTo(const Values &expected, double tolerance = 1e-6) {
  return testing::Pointwise(testing::DoubleNear(tolerance), expected);
}

} // namespace allot::test
