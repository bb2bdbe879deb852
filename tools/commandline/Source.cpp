#include "tools/commandline/Source.h"

#include "codegen/driver/Compile.h"
#include "frontend/ModelSources.h"
#include "ir/plan/PlanFile.h"
#include "ir/support/Diagnostics.h"
#include "ir/support/Files.h"
#include "passes/training/Recipe.h"
#include "runtime/data/Dataset.h"
#include "runtime/distributed/Launcher.h"
#include "runtime/training/Trainer.h"
#include "tools/commandline/Machine.h"
#include "tools/commandline/Provenance.h"

#include <llvm/Support/FormatVariadic.h>
#include <llvm/Support/Path.h>

#include <cmath>

namespace allot {

static constexpr int64_t defaultBatch = 32;

/// The name counts too, so that a missing or mangled plan is not reported as a bad model.
static bool isPlan(llvm::StringRef path) { return path.ends_with(".allot") || plan::isPlanFile(path); }

/// Flags that only change the value of a control need no new plan, if the plan has that control.
static llvm::Error applyControlFlags(const Flags &flags, llvm::StringRef path, plan::Plan &plan) {
  auto set = [&](llvm::StringRef flag, llvm::StringRef name, double value) -> llvm::Error {
    auto control = std::ranges::find(plan.controls, name, &plan::Control::name);
    if (control == plan.controls.end())
      return usageError(flag, path + " was compiled without it", "compile the model again with this flag");
    control->initial = value;
    return llvm::Error::success();
  };
  for (const RateGlob &rate : flags.rateGlobs)
    ALLOT_TRY(set("--lr-for " + rate.glob, qualified(learningRateInput, rate.glob), rate.learningRate));
  if (flags.clipNorm)
    ALLOT_TRY(set("--clip-norm", clipInput, *flags.clipNorm));
  if (flags.accumulation && *flags.accumulation != accumulationOf(plan))
    ALLOT_TRY(set("--accumulate", lossScaleInput, 1 / static_cast<double>(*flags.accumulation)));
  auto usesPlainRate = [](const plan::Program &program) {
    return llvm::any_of(program.inputs,
                        [](const plan::Input &input) { return input.signature.name == learningRateInput; });
  };
  auto isGroupRate = [](const plan::Control &control) {
    return control.name.starts_with(learningRateInput.str() + ":");
  };
  if (flags.learningRate && llvm::any_of(plan.controls, isGroupRate) &&
      llvm::none_of(plan.programs, usesPlainRate))
    return usageError("--lr", "every parameter of " + path + " is in a group with its own rate",
                      "use --lr-for GROUP=X");
  return llvm::Error::success();
}

static llvm::Expected<plan::Plan> readPlanSource(const Flags &flags) {
  const std::string &path = *llvm::find_if(flags.import.models, isPlan);
  if (flags.import.models.size() > 1)
    return usageError(path, "a plan cannot be chained with other files",
                      "give one plan, or model files only");
  if (!flags.compileFlagsGiven.empty())
    return usageError(flags.compileFlagsGiven.front(), "this was settled when " + path + " was compiled",
                      "leave the flag out, or give the model files in place of the plan");
  ALLOT_ASSIGN(plan::Plan plan, plan::readPlan(path));
  if (flags.batch > plan.maxBatch)
    return usageError("--batch", llvm::formatv("{0} runs batches of at most {1}", path, plan.maxBatch),
                      llvm::formatv("compile the model again with --batch {0}", *flags.batch));
  ALLOT_TRY(applyControlFlags(flags, path, plan));
  return plan;
}

bool isPlanSource(const Flags &flags) { return llvm::any_of(flags.import.models, isPlan); }

llvm::Error refusePlan(const Flags &flags, llvm::StringRef user) {
  if (!isPlanSource(flags))
    return llvm::Error::success();
  return usageError(*llvm::find_if(flags.import.models, isPlan),
                    user + " takes model files, and this is a plan",
                    "give the files that it was compiled from");
}

/// The flags that say how to train, which a recipe replaces.
static std::vector<llvm::StringRef> trainingFlagsGiven(const Flags &flags) {
  std::vector<llvm::StringRef> given;
  for (llvm::StringRef name : {"--loss", "--label-smoothing", "--class-weights", "--optimizer", "--momentum",
                               "--nesterov", "--betas", "--eps", "--weight-decay"})
    if (llvm::is_contained(flags.compileFlagsGiven, name))
      given.push_back(name);
  if (flags.learningRate)
    given.emplace_back("--lr");
  if (!flags.rateGlobs.empty())
    given.emplace_back("--lr-for");
  if (flags.clipNorm)
    given.emplace_back("--clip-norm");
  return given;
}

static llvm::Error checkTrainingFlags(const Flags &flags) {
  std::vector<llvm::StringRef> given = trainingFlagsGiven(flags);
  if (!flags.recipePath.empty() && !given.empty())
    return usageError(given.front(), "the recipe " + flags.recipePath + " settles this", "set it there");
  for (llvm::StringRef name : given) {
    llvm::StringRef setting = name.drop_front(2);
    bool isSetting = setting == "nesterov" || setting == "betas" || setting == "eps" ||
                     (setting == "momentum" && flags.optimizer.momentum != 0);
    if (isSetting && !hasSetting(flags.optimizer, setting))
      return usageError(name, "only " + optimizersWith(setting) + " has this setting",
                        "leave it out, or change --optimizer");
    if (setting == "nesterov" && flags.optimizer.momentum == 0)
      return usageError(name, "there is no momentum", "give --momentum, such as 0.9");
    if ((name == "--label-smoothing" || name == "--class-weights") && flags.loss &&
        !flags.loss->isCrossEntropy())
      return usageError(name, "only cross-entropy has this setting",
                        "leave it out, or use --loss cross-entropy");
  }
  return llvm::Error::success();
}

static Objective objectiveOfFlags(const Flags &flags) {
  OptimizerOptions optimizer = flags.optimizer;
  optimizer.learningRate = flags.learningRate.value_or(optimizer.learningRate);
  Objective objective = objectiveForModel(*flags.loss, optimizer);
  objective.loss.labelSmoothing = flags.labelSmoothing;
  objective.loss.classWeights = flags.classWeights;
  objective.clipNorm = flags.clipNorm;
  for (const RateGlob &rate : flags.rateGlobs) {
    optimizer.learningRate = rate.learningRate;
    objective.groups.push_back({.name = rate.glob, .optimizer = optimizer});
  }
  return objective;
}

llvm::Expected<CompileOptions> compileOptionsOf(const Flags &flags) {
  ALLOT_TRY(checkTrainingFlags(flags));
  CompileOptions options = flags.compile;
  ALLOT_ASSIGN(options.cluster, findCluster(flags.cluster.empty() ? flags.backend : flags.cluster));
  options.batch = flags.batch.value_or(defaultBatch);
  if (flags.loss)
    options.objectives = {objectiveOfFlags(flags)};
  if (!flags.recipePath.empty()) {
    ALLOT_ASSIGN(std::string text, readTextFile(flags.recipePath, "recipe"));
    ALLOT_TRY(readRecipe(text, flags.recipePath, options));
  }
  options.accumulation = flags.accumulation.value_or(options.accumulation);
  return options;
}

static void recordHuggingFaceSources(plan::Plan &plan, const Flags &flags) {
  for (const std::string &argument : flags.import.models) {
    ModelSource source = identifyModel(argument);
    if (source.format == ModelSource::Config)
      plan.metadata[untrainedKey] = "the model of " + llvm::sys::path::filename(source.path).str();
    if (source.isHuggingFace())
      plan.metadata[optionalInputsKey] =
          llvm::join(unimplementedDecoderInputs, " ") + " " + attentionMaskInput;
  }
}

llvm::Expected<plan::Plan> compileWithProvenance(const Module &module, const CompileOptions &options,
                                                 const Flags &flags) {
  ALLOT_ASSIGN(plan::Plan plan, compile(module, options));
  recordProvenance(plan, module, options, flags);
  recordHuggingFaceSources(plan, flags);
  if (llvm::any_of(options.objectives, [](const Objective &objective) {
        return objective.name.empty() && objective.skipsNonFinite;
      }))
    plan.metadata[skipsNonFiniteKey] = "yes";
  return plan;
}

llvm::Expected<plan::Plan> loadPlan(const Flags &flags) {
  if (isPlanSource(flags))
    return readPlanSource(flags);
  ALLOT_ASSIGN(LoadedModel model, loadModel(flags));
  return compileWithProvenance(model.module, model.options, flags);
}

/// A model exported without a symbolic batch runs only its own rows, so `batch` becomes that number. Gives
/// whether the model is such a one.
static llvm::Expected<bool> adoptFixedBatch(const Module &module, const Flags &flags, int64_t &batch) {
  std::vector<Value> inputs = module.graphs.empty() ? std::vector<Value>() : module.graphs.front().inputs();
  llvm::erase_if(inputs, [](Value input) { return input->type.rank() == 0; });
  if (inputs.empty() ||
      llvm::any_of(inputs, [](Value input) { return input->type.elementCount().hasBatch(); }))
    return false;
  Extent rows = inputs.front()->type.dim(0).size;
  batch = rows.isStatic() ? std::max<int64_t>(rows.scale, 1) : 1;
  if (flags.batch.value_or(batch) == batch)
    return true;
  return nodeError(*inputs.front()->origin,
                   llvm::formatv("its shape is fixed at {0}, so it cannot take --batch {1}",
                                 inputs.front()->type.str(), *flags.batch),
                   fixedBatchRemedy);
}

llvm::Expected<LoadedModel> loadModel(const Flags &flags) {
  LoadedModel model;
  ALLOT_ASSIGN(model.options, compileOptionsOf(flags));
  ImportOptions import = flags.import;
  import.batch = flags.batch;
  import.forTraining = flags.loss || !flags.recipePath.empty();
  ALLOT_ASSIGN(model.module, importModels(import));
  ALLOT_ASSIGN(model.isBatchFixed, adoptFixedBatch(model.module, flags, model.options.batch));
  return model;
}

llvm::Error loadVariables(llvm::MutableArrayRef<Variable> variables,
                          llvm::function_ref<llvm::Error(plan::Plan &)> load) {
  plan::Plan plan;
  for (const Variable &variable : variables) {
    plan::Signature signature{variable.name, variable.type.element};
    for (const Dim &dim : variable.type.shape)
      signature.shape.emplace_back(dim.size.scale);
    plan.variables.push_back({.signature = signature,
                              .role = variable.role,
                              .initial = variable.initial,
                              .aliases = variable.aliases});
  }
  ALLOT_TRY(load(plan));
  for (auto [variable, loaded] : llvm::zip_equal(variables, plan.variables))
    variable.initial = loaded.initial;
  return llvm::Error::success();
}

llvm::Expected<plan::Plan> compileModule(const Module &module, const Flags &flags) {
  ALLOT_ASSIGN(CompileOptions options, compileOptionsOf(flags));
  ALLOT_TRY(adoptFixedBatch(module, flags, options.batch).takeError());
  return compileWithProvenance(module, options, flags);
}

llvm::Expected<const plan::Program *> programOf(const plan::Plan &plan, llvm::StringRef name,
                                                const Flags &flags) {
  if (const plan::Program *program = plan.findProgram(name))
    return program;
  return userError(flags.import.models.front(), "the plan has no '" + name + "' program",
                   name == trainProgram ? "compile the model again with --loss"
                                        : "compile the model again; if it draws noise, as `allot inspect` "
                                          "shows, add --keep-noise or save it with allot.save_model");
}

llvm::Expected<Report> reportOf(const plan::Plan &plan, const Flags &flags) {
  if (batchOf(flags, plan) != plan.maxBatch)
    warn(llvm::formatv("--batch: predictions are for the plan's own batch of {0}", plan.maxBatch));
  return parseReport(plan.report, flags.import.models.front());
}

llvm::Expected<LossOptions> lossOf(const plan::Plan &plan, llvm::StringRef file) {
  ALLOT_ASSIGN(Report report, parseReport(plan.report, file));
  ALLOT_ASSIGN(LossOptions loss, parseLoss(report.loss));
  loss.labelSmoothing = plan.labelSmoothing;
  loss.classWeights = plan.classWeights;
  return loss;
}

int64_t accumulationOf(const plan::Plan &plan) {
  for (const plan::Control &control : plan.controls)
    if (control.name == lossScaleInput && control.initial >= 1.0 / INT32_MAX && control.initial <= 1)
      return std::llround(1 / control.initial);
  return 1;
}

int64_t batchOf(const Flags &flags, const plan::Plan &plan) { return flags.batch.value_or(plan.maxBatch); }

llvm::Expected<std::unique_ptr<Session>> openSession(plan::Plan plan, const Flags &flags,
                                                     SessionOptions options) {
  if (!flags.weightsPath.empty())
    ALLOT_TRY(loadWeights(plan, flags.weightsPath, {flags.partialWeights, flags.import.warn}));
  return openLoadedSession(std::move(plan), flags, std::move(options));
}

llvm::Expected<std::unique_ptr<Session>> openLoadedSession(plan::Plan plan, const Flags &flags,
                                                           SessionOptions options) {
  if (flags.learningRate) {
    std::erase_if(plan.controls,
                  [](const plan::Control &control) { return control.name == learningRateInput; });
    plan.controls.push_back({learningRateInput.str(), *flags.learningRate});
  }
  options.backend = flags.backend;
  options.deadlineSeconds = job::deadline();
  options.seed = static_cast<int64_t>(flags.import.seed);
  return Session::open(std::make_shared<const plan::Plan>(std::move(plan)), options);
}

} // namespace allot
