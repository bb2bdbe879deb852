#include "tools/commandline/Provenance.h"

#include "frontend/ModelSources.h"
#include "ir/graph/Op.h"
#include "passes/training/Optimizers.h"
#include "runtime/training/RunIdentity.h"
#include "runtime/weights/Checkpoint.h"
#include "tools/commandline/Source.h"

#include <llvm/Support/FormatVariadic.h>
#include <llvm/Support/Path.h>
#include <llvm/Support/xxhash.h>

namespace allot {
namespace {

/// The first model of a chain reads the data, and the last scores the classes.
Metadata recordOf(llvm::ArrayRef<ModelSource> sources, const Flags &flags) {
  Metadata record;
  adoptPreprocessing(record, sources.front().metadata);
  record.erase(classNamesKey);
  if (auto classes = sources.back().metadata.find(classNamesKey);
      classes != sources.back().metadata.end() && !flags.import.newHead)
    record.insert(*classes);
  return record;
}

std::string shortDigestOf(llvm::StringRef text) {
  return llvm::utohexstr(llvm::xxh3_64bits(text) >> 32, /*LowerCase=*/true, /*Width=*/8);
}

/// Of the ops, how they are wired, and their constants.
std::string fingerprintOf(const Graph &graph) {
  std::string text;
  llvm::raw_string_ostream out(text);
  for (const auto &node : graph.nodes) {
    out << node->op->name;
    for (Value input : node->inputs)
      out << " " << input->id;
    for (const auto &[name, value] : node->attributes.entries()) {
      out << " " << name << "=";
      if (const auto *extent = std::get_if<Extent>(&value))
        out << extent->str();
      else if (const auto *real = std::get_if<double>(&value))
        out << formatExactly(*real);
      else if (const auto *integers = std::get_if<Ints>(&value))
        llvm::interleaveComma(*integers, out);
      else if (const auto *literal = std::get_if<Literal>(&value))
        out << llvm::xxh3_64bits(literal->data.bytes());
      else
        out << std::get<std::string>(value);
    }
    out << "\n";
  }
  return shortDigestOf(text);
}

std::string describe(const LossOptions &loss) {
  std::string text = "--loss " + nameOf(loss);
  if (loss.labelSmoothing != 0)
    text += " --label-smoothing " + formatExactly(loss.labelSmoothing);
  if (!loss.classWeights.empty())
    text += " --class-weights " + llvm::join(llvm::map_range(loss.classWeights, formatExactly), ",");
  return text;
}

/// All but the rate, and only what differs from its default.
std::string describe(const OptimizerOptions &options) {
  std::string text = "--optimizer " + nameOf(options.kind).str();
  for (const OptimizerSetting &setting : allOptimizerSettings()) {
    if (!setting.differsFromDefault(options))
      continue;
    text += " " + setting.words.str();
    if (setting.numberCount > 0)
      text += " " + llvm::join(llvm::map_range(setting.get(options), formatExactly), ",");
  }
  return text;
}

std::string describe(const ParameterGroup &group) {
  std::vector<std::string> names = group.parameters;
  llvm::sort(names);
  return llvm::formatv("the group '{0}' (parameters {1}) at {2}", group.name,
                       shortDigestOf(llvm::join(names, " ")), describe(group.optimizer));
}

void recordSettings(Metadata &metadata, const Graph &graph, const CompileOptions &options) {
  const Objective &first = options.objectives.front();
  auto set = [&](llvm::StringRef name, llvm::StringRef phrase) {
    metadata[(settingPrefix + name).str()] = asRecorded(phrase);
  };
  std::vector<std::string> optimizers, globs = options.freezeGlobs;
  for (const Objective &objective : options.objectives)
    for (const ParameterGroup &group : objective.groups)
      optimizers.push_back(describe(group));
  llvm::sort(globs);
  set("model", "the model " + fingerprintOf(graph));
  set("loss", describe(first.loss));
  set("optimizer",
      options.hasRecipe() ? llvm::join(optimizers, " and ") : describe(first.groups.front().optimizer));
  set("freeze", globs.empty() ? "no --freeze" : "--freeze " + llvm::join(globs, " --freeze "));
  set("batch_norm", options.perDeviceBatchNorm ? "--batch-norm per-device" : "--batch-norm global");
}

} // namespace

void recordProvenance(plan::Plan &plan, const Module &module, const CompileOptions &options,
                      const Flags &flags) {
  std::vector<ModelSource> sources = surveyModels(flags.import.models);
  plan.metadata.merge(recordOf(sources, flags));
  bool hasParameters = llvm::any_of(
      module.variables(), [](const Variable &variable) { return variable.role == VariableRole::Parameter; });
  for (const ModelSource &source : sources) {
    for (const auto &[name, values] : source.tables)
      recordTable(plan, name, values);
    if (source.format == ModelSource::Layers && hasParameters)
      plan.metadata[untrainedKey] = "the layer description " + llvm::sys::path::filename(source.path).str();
  }
  if (flags.import.newHead)
    plan.metadata[untrainedKey] = "the new head";
  if (const Graph *train = module.findGraph(trainProgram); train && options.trains())
    recordSettings(plan.metadata, *train, options);
}

llvm::Expected<TrainedSource> TrainedSource::open(const Flags &flags) {
  TrainedSource source{.path = flags.import.models.front()};
  if (isPlanSource(flags)) {
    ALLOT_ASSIGN(source.plan, loadPlan(flags));
    adoptPreprocessing(source.metadata, source.plan->metadata);
  } else {
    source.metadata = recordOf(surveyModels(flags.import.models), flags);
  }
  if (flags.weightsPath.empty())
    return source;
  ALLOT_ASSIGN(source.weights, WeightFiles::open(flags.weightsPath));
  source.path = flags.weightsPath;
  for (const TensorFile &file : source.weights->parts)
    adoptPreprocessing(source.metadata, file.metadata());
  return source;
}

llvm::Expected<Preprocessing> TrainedSource::preprocessing() const {
  return Preprocessing::fromMetadata(metadata, path);
}

llvm::Error TrainedSource::loadInto(plan::Plan &target, const Flags &flags) const {
  return weights ? loadWeights(target, *weights, {flags.partialWeights, flags.import.warn})
                 : llvm::Error::success();
}

} // namespace allot
