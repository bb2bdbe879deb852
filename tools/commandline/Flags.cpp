#include "tools/commandline/Flags.h"

#include "frontend/Dimensions.h"
#include "ir/support/Diagnostics.h"
#include "ir/support/Files.h"
#include "ir/support/Units.h"
#include "runtime/distributed/Launcher.h"
#include "tools/commandline/Source.h"

#include <llvm/Support/SaveAndRestore.h>

#include <cmath>

namespace allot {
namespace {

using llvm::Error;
using llvm::StringRef;

/// Declares flags whose choices a plan has already made, under one heading.
class CompileFlags {
public:
  CompileFlags(FlagList &list, Flags &flags, std::string group)
      : list(list), given(flags.compileFlagsGiven), heading(list.group, std::move(group)) {}

  void value(const std::string &name, std::string valueName, std::string help, Reader read) {
    list.value(name, std::move(valueName), std::move(help), noted(name, std::move(read)));
  }
  void toggle(const std::string &name, std::string help, bool &target, bool value = true) {
    list.toggle(name, std::move(help), noted(name, [&target, value](StringRef) {
                  target = value;
                  return Error::success();
                }));
  }

private:
  Reader noted(const std::string &name, Reader read) {
    return [&given = given, name, read = std::move(read)](StringRef text) {
      given.push_back(name);
      return read(text);
    };
  }

  FlagList &list;
  std::vector<std::string> &given;
  llvm::SaveAndRestore<std::string> heading;
};

llvm::Expected<std::vector<double>> parseRates(StringRef flag, StringRef text) {
  std::vector<double> values;
  for (StringRef item : llvm::split(text, ',')) {
    ALLOT_ASSIGN(values.emplace_back(), parseRate(flag, item.trim()));
  }
  return values;
}

Error readInputValue(ImportOptions &options, StringRef text) {
  auto [name, list] = text.rsplit('=');
  std::vector<double> values;
  for (StringRef item : llvm::split(list, ',')) {
    item = item.trim();
    double &value = values.emplace_back(item.equals_insensitive("true"));
    bool isTruthValue = value != 0 || item.equals_insensitive("false");
    if (name.empty() || !(isTruthValue || (!item.getAsDouble(value) && std::isfinite(value))))
      return badValue("--set", text, "INPUT=VALUE, such as rate=16000, size=480,640 or use_cache=false");
  }
  options.setValues[name.str()] = std::move(values);
  return Error::success();
}

/// Reads the name of an enumerator up to `last`, or `auto`, which leaves the choice to the search.
template <class Choice> Reader readSearched(StringRef flag, std::optional<Choice> &target, Choice last) {
  std::vector<std::pair<StringRef, std::optional<Choice>>> choices = {{"auto", std::nullopt}};
  for (int index = 0; index <= static_cast<int>(last); ++index)
    choices.emplace_back(nameOf(static_cast<Choice>(index)), static_cast<Choice>(index));
  return readChoice(flag, target, std::move(choices));
}

void declareLossFlags(FlagList &list, Flags &flags) {
  CompileFlags settled(list, flags, "Training");
  settled.value(
      "--loss", "L",
      "cross-entropy, next-token, mse, l1, bce, bce-logits or output:NAME; without it, inference only",
      readParsed(flags.loss, parseLoss));
  settled.value("--label-smoothing", "X", "For cross-entropy (default 0)", [&flags](StringRef text) -> Error {
    ALLOT_ASSIGN(flags.labelSmoothing, parseRate("--label-smoothing", text));
    return flags.labelSmoothing <= 1 ? Error::success()
                                     : badValue("--label-smoothing", text, "a number from 0 to 1");
  });
  settled.value("--class-weights", "A,B,...", "For cross-entropy: one weight for each class",
                [&flags](StringRef text) -> Error {
                  ALLOT_ASSIGN(flags.classWeights, parseRates("--class-weights", text));
                  return Error::success();
                });
  settled.value("--freeze", "GLOB", "Leave matching parameters untrained",
                readList(flags.compile.freezeGlobs));
  settled.value("--recipe", "FILE",
                "Objectives and parameter groups (JSON), in place of --loss and --optimizer",
                readText(flags.recipePath));
}

void declareOptimizerFlags(FlagList &list, Flags &flags) {
  OptimizerOptions &optimizer = flags.optimizer;
  CompileFlags settled(list, flags, "Training");
  settled.value("--optimizer", "O", optimizersWith() + " (default sgd)",
                readParsed(optimizer.kind, parseOptimizer));
  list.value("--lr", "X", "The learning rate (default 0.001, or the plan's)",
             readRate("--lr", flags.learningRate));
  list.value("--lr-for", "GLOB=X", "Another rate for matching parameters",
             [&rates = flags.rateGlobs](StringRef text) -> Error {
               auto [glob, rate] = text.rsplit('=');
               if (glob.empty() || rate.empty())
                 return badValue("--lr-for", text, "GLOB=X, such as 'features.*=1e-4'");
               ALLOT_ASSIGN(double value, parseRate("--lr-for", rate));
               rates.push_back({glob.str(), value});
               return Error::success();
             });
  settled.value("--momentum", "X", "For " + optimizersWith("momentum") + " (default 0)",
                readRate("--momentum", optimizer.momentum));
  settled.toggle("--nesterov", "Use Nesterov's momentum", optimizer.nesterov);
  settled.value("--betas", "A,B", "For " + optimizersWith("betas") + " (default 0.9,0.999)",
                [&optimizer](StringRef text) -> Error {
                  ALLOT_ASSIGN(std::vector<double> betas, parseRates("--betas", text));
                  if (betas.size() != 2 || betas[0] >= 1 || betas[1] >= 1)
                    return badValue("--betas", text, "two numbers below 1, such as 0.5,0.999");
                  optimizer.beta1 = betas[0];
                  optimizer.beta2 = betas[1];
                  return Error::success();
                });
  settled.value("--eps", "X", "For " + optimizersWith("eps") + " (default 1e-8)",
                readRate("--eps", optimizer.epsilon));
  settled.value("--weight-decay", "X", "Default 0, or 0.01 for adamw",
                readRate("--weight-decay", optimizer.weightDecay));
  list.value("--clip-norm", "X", "Scale the gradients down to this global norm",
             readRate("--clip-norm", flags.clipNorm));
  list.value("--accumulate", "N", "Update once for every N batches",
             readCount("--accumulate", flags.accumulation));
}

void declarePlacementFlags(FlagList &list, Flags &flags) {
  CompileOptions &options = flags.compile;
  CompileFlags settled(list, flags, "Placement");
  if (llvm::none_of(list.flags, [](const Flag &flag) { return flag.name == "--cluster"; }))
    settled.value("--cluster", "SPEC",
                  "cuda, cuda:2,3, cpu, cpu:N, or a machine such as 4xrtx2080ti:pcie3-nop2p (default " +
                      (flags.cluster.empty() ? "the GPUs, else the CPU" : flags.cluster) + ")",
                  readText(flags.cluster));
  settled.value("--strategy", "S",
                "auto (default), single, ddp, dataparallel, fsdp, data=D,tensor=T,pipeline=P or random:SEED",
                readParsed(options.strategy, parseStrategy));
  settled.value("--shard", "S", "What data-parallel devices divide: auto (default), none, optimizer or full",
                readSearched("--shard", options.sharding, Sharding::Full));
  settled.value("--recompute", "R",
                "What the backward pass computes again: auto (default), none, selective or full",
                readSearched("--recompute", options.recomputation, Recomputation::Full));
  settled.value("--micro-batch", "N", "The most rows that a replica takes at once (default: searched)",
                readCount("--micro-batch", options.microBatch));
  settled.value("--interleave", "N", "The runs of layers on each pipeline stage (default: searched)",
                readCount("--interleave", options.interleave));
  settled.value(
      "--pin", "GLOB=P", "Fix what matches: device:N, data-parallel, broadcast or model-parallel",
      [&options](StringRef text) { return readParsed(options.pins.emplace_back(), parsePin)(text); });
  settled.toggle("--no-merge", "Keep parallel regions apart, to show what merging saves",
                 options.mergeRegions, false);
  settled.value("--memory", "SIZE", "The most that the plan may use on each device",
                [&options](StringRef text) -> Error {
                  options.memoryCapBytes = parseBytes(text);
                  if (!options.memoryCapBytes)
                    return badValue("--memory", text, "a size such as 1.5GiB or 512MB");
                  return Error::success();
                });
  settled.value("--precision", "P", "fp32 (default), tf32 or bf16",
                readChoice("--precision", options.precision,
                           {{"fp32", plan::Precision::Fp32},
                            {"tf32", plan::Precision::Tf32},
                            {"bf16", plan::Precision::Bf16}}));
  settled.value(
      "--batch-norm", "B", "Statistics that are global (default) or per-device",
      readChoice("--batch-norm", options.perDeviceBatchNorm, {{"global", false}, {"per-device", true}}));
  settled.value("--objective", "O", "For inference: latency (default), or throughput, which may run replicas",
                readChoice("--objective", options.goal,
                           {{"latency", InferenceGoal::Latency}, {"throughput", InferenceGoal::Throughput}}));
}

} // namespace

void declareModels(FlagList &list, Flags &flags) {
  list.positionals("MODEL",
                   "ONNX, folders from allot.save_model or save_pretrained, a config.json, layer "
                   "descriptions or textual IR, chained in order; "
                   "NAME=FILE prefixes names",
                   readList(flags.import.models))
      .required();
}

void declareSource(FlagList &list, Flags &flags) {
  list.positionals("SOURCE", "A plan, or model files to compile with the flags below",
                   readList(flags.import.models))
      .required();
  declareCompileFlags(list, flags);
}

void declareImportFlags(FlagList &list, Flags &flags) {
  flags.import.warn = [](StringRef message) { warn(message); };
  flags.import.typeOfWeights = [](StringRef path) {
    // A pipe can be read only once, and a fault is reported when the weights are loaded.
    std::optional<WeightFiles> files =
        isStream(path) ? std::nullopt : llvm::expectedToOptional(WeightFiles::open(path));
    return files ? files->floatType() : ElementType::F32;
  };
  flags.import.loadWeights = [](StringRef path, auto variables) {
    return loadVariables(variables, [&](plan::Plan &plan) { return loadWeights(plan, path); });
  };
  CompileFlags settled(list, flags, "Model");
  settled.value("--dim", "NAME=N",
                "The size of a symbolic dimension; a range, as in seq=1..512; a list; or NAME=batch",
                [&flags](StringRef text) { return frontend::readDimension(flags.import, text); });
  settled.value("--set", "INPUT=VALUE", "The value of an ONNX input that a branch or a shape depends on",
                [&flags](StringRef text) { return readInputValue(flags.import, text); });
  settled.value("--connect", "A.OUT=B.IN", "Wire two models, in place of their order",
                readList(flags.import.connections));
  settled.value("--new-head", "N", "Give an ONNX model's last layer fresh weights for N outputs",
                readCount("--new-head", flags.import.newHead));
  settled.value("--tie", "COPY=ORIGINAL",
                "Train weights that an export left equal as one; or a GLOB of copies",
                readList(flags.import.ties));
  settled.value("--untie", "GLOB", "Train matching weights apart from those that they equal",
                readList(flags.import.unties));
  settled.toggle("--attention-mask", "Give a Hugging Face model that input (default: if the data has it)",
                 flags.import.takesAttentionMask);
  settled.toggle("--keep-noise", "In inference too, draw the noise that may be meant for training only",
                 flags.import.keepsNoise);
  settled.toggle("--train-folded", "Train layers that the export folded a BatchNorm into, as they are",
                 flags.import.trainsFolded);
}

void declareCompileFlags(FlagList &list, Flags &flags) {
  declareImportFlags(list, flags);
  llvm::SaveAndRestore<std::string> heading(list.group, "Model");
  list.value("--batch", "N", "The rows in a step, over all devices", readCount("--batch", flags.batch));
  list.value("--seed", "N", "For initial weights, shuffling and dropout (default 0)",
             readInteger("--seed", flags.import.seed, 0, INT64_MAX));
  declareLossFlags(list, flags);
  declareOptimizerFlags(list, flags);
  declarePlacementFlags(list, flags);
}

Reader readWeightsPath(Flags &flags) {
  return [&flags](StringRef path) {
    flags.import.otherWeights = path;
    return readText(flags.weightsPath)(path);
  };
}

void declareSessionFlags(FlagList &list, Flags &flags) {
  list.value("--weights", "FILE", "Start from these weights (safetensors)", readWeightsPath(flags));
  list.toggle("--partial-weights", "Load the weights that fit, and list the rest", flags.partialWeights);
  list.value("--backend", "B", "Run on cpu or cuda, whatever the plan was made for",
             readChoice<std::string>("--backend", flags.backend, {{"cpu", "cpu"}, {"cuda", "cuda"}}));
  list.value("--deadline", "SECONDS",
             "Fail once devices or ranks have been stuck for this long (default 120)",
             [](llvm::StringRef text) -> llvm::Error {
               ALLOT_ASSIGN(int64_t seconds, parseInteger("--deadline", text, 2, 1'000'000));
               job::setDeadline(static_cast<double>(seconds));
               return llvm::Error::success();
             });
}

} // namespace allot
