#pragma once

#include "frontend/Import.h"
#include "passes/Options.h"

namespace allot {

/// What a command line says, each value checked on its own. A command reads the flags that it declares.
struct Flags {
  /// `import.models` may instead be one plan.
  ImportOptions import;
  /// Its cluster, batch and learning rate are set from the members below; see `compileOptionsOf`.
  CompileOptions compile;
  /// Empty for this machine.
  std::string cluster;
  std::optional<int64_t> batch;
  std::optional<double> learningRate;
  /// The flags given whose choices a plan has already made.
  std::vector<std::string> compileFlagsGiven;

  std::string dataPath, validationPath, weightsPath, outputPath, logPath;
  std::string backend;
  std::optional<int64_t> epochs, steps;
  bool noShuffle = false, json = false, compare = false, quick = false;

  // For allot-opt.
  std::vector<std::string> passes;
  bool noWeights = false, noOrigins = false, listPasses = false, printPlan = false;
};

} // namespace allot
