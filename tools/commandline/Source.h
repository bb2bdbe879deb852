#pragma once

#include "codegen/report/Report.h"
#include "runtime/weights/Weights.h"
#include "tools/commandline/Flags.h"

// A command's SOURCE: a plan, or model files and the flags to compile them with.
namespace allot {

bool isPlanSource(const Flags &flags);

/// A usage error if the source is a plan. `user` names what needs model files.
llvm::Error refusePlan(const Flags &flags, llvm::StringRef user);

/// Checks the compile flags against each other, and finds the cluster.
llvm::Expected<CompileOptions> compileOptionsOf(const Flags &flags);

/// Reads the plan, or imports and compiles the models.
llvm::Expected<plan::Plan> loadPlan(const Flags &flags);

/// Imported model files, and what `loadPlan` compiles them with.
struct LoadedModel {
  Module module;
  CompileOptions options;
  /// Whether it runs only the batch of `options`.
  bool isBatchFixed = false;
};
llvm::Expected<LoadedModel> loadModel(const Flags &flags);

/// Weights are matched to a plan, so this gives `load` one of nothing but these variables, and takes their
/// values from it.
llvm::Error loadVariables(llvm::MutableArrayRef<Variable> variables,
                          llvm::function_ref<llvm::Error(plan::Plan &)> load);

/// Compiles, and notes in the plan's metadata what the model came with.
llvm::Expected<plan::Plan> compileWithProvenance(const Module &module, const CompileOptions &options,
                                                 const Flags &flags);
/// The same, with the options that the flags give.
llvm::Expected<plan::Plan> compileModule(const Module &module, const Flags &flags);

llvm::Expected<const plan::Program *> programOf(const plan::Plan &plan, llvm::StringRef name,
                                                const Flags &flags);

/// Warns if the predictions are for another batch than `--batch`.
llvm::Expected<Report> reportOf(const plan::Plan &plan, const Flags &flags);

/// The loss that a plan with a training program was compiled with. `file` is for messages.
llvm::Expected<LossOptions> lossOf(const plan::Plan &plan, llvm::StringRef file);

/// The batches in each update, which `loadPlan` has taken from `--accumulate` if it was given.
int64_t accumulationOf(const plan::Plan &plan);

/// The rows in a full batch: `--batch`, or the plan's.
int64_t batchOf(const Flags &flags, const plan::Plan &plan);

/// Applies `--weights`, `--backend`, `--seed` and `--lr`.
llvm::Expected<std::unique_ptr<Session>> openSession(plan::Plan plan, const Flags &flags,
                                                     SessionOptions options = {});

/// The same, for a plan that has been given its weights.
llvm::Expected<std::unique_ptr<Session>> openLoadedSession(plan::Plan plan, const Flags &flags,
                                                           SessionOptions options = {});

} // namespace allot
