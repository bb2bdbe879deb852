#pragma once

#include "frontend/Import.h"
#include "passes/Options.h"
#include "tools/commandline/Commands.h"

// The flags that several commands share. A command derives from `Flags` to add its own.
namespace allot {

struct RateGlob {
  std::string glob;
  double learningRate = 0;
};

/// A command's SOURCE, and how to compile and open it. Each value has been checked on its own.
struct Flags {
  /// `import.models` may instead be one plan.
  ImportOptions import;
  /// What the members below also name is set from them; see `compileOptionsOf`.
  CompileOptions compile;
  /// Empty for this machine.
  std::string cluster;
  std::optional<int64_t> batch, accumulation;
  std::optional<LossOptions> loss;
  OptimizerOptions optimizer;
  std::optional<double> learningRate, clipNorm;
  std::vector<RateGlob> rateGlobs;
  double labelSmoothing = 0;
  std::vector<double> classWeights;
  std::string recipePath;
  /// The flags given whose choices a plan has already made.
  std::vector<std::string> compileFlagsGiven;

  std::string weightsPath, backend;
  bool partialWeights = false;
};

/// Model files, as required arguments.
void declareModels(FlagList &list, Flags &flags);
/// A plan or model files, with the flags to compile them.
void declareSource(FlagList &list, Flags &flags);
/// How model files are read.
void declareImportFlags(FlagList &list, Flags &flags);
/// Those, and how a model is trained and placed. A command that declared `--cluster` first keeps its own.
void declareCompileFlags(FlagList &list, Flags &flags);
/// For `--weights`.
Reader readWeightsPath(Flags &flags);
/// `--weights` and `--backend`.
void declareSessionFlags(FlagList &list, Flags &flags);

} // namespace allot
