#pragma once

#include "passes/Options.h"
#include "tools/selftest/Example.h"

namespace allot::selftest {

/// What a short training run gave, as numbers by name: each step's loss, each variable's change, and then the
/// outputs of inference.
using Outcome = std::map<std::string, std::vector<double>>;

struct Trial {
  /// Such as "cpu:3". The cluster decides the plan, and `backend` what runs it.
  Cluster cluster;
  Strategy strategy;
  /// Empty for the cluster's own.
  std::string backend;
  /// One training step at each. The first is the largest, and inference runs at it.
  std::vector<int64_t> batches = {7, 2, 5};

  /// SGD with momentum on the output "loss".
  CompileOptions options() const;
};

llvm::Expected<Outcome> runTrial(const Example &example, const Trial &trial);
/// The same with a plan that the caller has made of the example.
llvm::Expected<Outcome> runTrial(const Example &example, const Trial &trial, plan::Plan plan);

/// Fails, naming the worst entry, unless the two are equal within the rounding of float32.
llvm::Error compareOutcomes(const Outcome &actual, const Outcome &expected);

std::vector<double> numbersOf(const HostTensor &tensor);

} // namespace allot::selftest
