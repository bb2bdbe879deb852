#include "tools/commands/Export.h"

#include "frontend/ModelSources.h"
#include "frontend/WriteOnnx.h"
#include "ir/support/Diagnostics.h"
#include "runtime/distributed/Job.h"
#include "tools/commandline/Outputs.h"
#include "tools/commandline/Provenance.h"
#include "tools/commandline/Source.h"

namespace allot {
namespace {

struct ExportFlags : Flags {
  OnnxOutput output;
};

llvm::Error loadValues(const ExportFlags &flags, const TrainedSource &trained,
                       llvm::MutableArrayRef<Variable> variables) {
  return loadVariables(variables, [&](plan::Plan &plan) {
    for (const ModelSource &source : surveyModels(flags.import.models))
      for (const auto &[name, values] : source.tables)
        recordTable(plan, name, values);
    return trained.loadInto(plan, flags);
  });
}

/// `record`, with an empty value for each key that the model has and must lose.
Metadata replacingRecordOf(const Flags &flags, Metadata record) {
  for (const ModelSource &source : surveyModels(flags.import.models))
    if (auto old = llvm::expectedToOptional(Preprocessing::fromMetadata(source.metadata, source.path)))
      for (const auto &[key, value] : old->toMetadata())
        record.try_emplace(key);
  return record;
}

llvm::Error exportModel(const ExportFlags &flags) {
  if (!job::isFirstRank())
    return llvm::Error::success();
  ALLOT_TRY(checkOnnxSource(flags));
  ALLOT_TRY(checkOutput(flags, "-o", flags.output.path));
  ALLOT_TRY(checkSuffix(flags.output.path, "an ONNX model", {".onnx"}));
  ALLOT_ASSIGN(TrainedSource trained, TrainedSource::open(flags));
  ALLOT_ASSIGN(Preprocessing preprocessing, trained.preprocessing());
  OnnxOutput output = flags.output;
  output.metadata = replacingRecordOf(flags, preprocessing.toMetadata());
  ALLOT_TRY(
      writeOnnx(flags.import, output, [&](auto variables) { return loadValues(flags, trained, variables); }));
  llvm::errs() << "Wrote " << output.path << ".\n";
  return llvm::Error::success();
}

void declareExportFlags(FlagList &list, ExportFlags &flags) {
  list.value("MODEL", "", "The ONNX file that was trained; NAME=FILE if its weights have that prefix",
             readList(flags.import.models))
      .required();
  list.value("--weights", "FILE", "The trained weights, or a checkpoint", readText(flags.weightsPath))
      .required();
  list.toggle("--partial-weights", "Take the weights that fit, and list the rest", flags.partialWeights);
  list.value("-o", "FILE", "Where to write the model with them", readText(flags.output.path)).required();
  list.toggle("--keep-training-mode", "Leave dropout and BatchNorm as they were exported",
              flags.output.keepsTrainingMode);
  declareImportFlags(list, flags);
}

} // namespace

bool isOnnxPath(llvm::StringRef path) { return path.ends_with_insensitive(".onnx"); }

llvm::Error checkOnnxSource(const Flags &flags) {
  llvm::StringRef model = flags.import.models.front();
  if (flags.import.models.size() == 1 && !isPlanSource(flags) &&
      identifyModel(model).format == ModelSource::Onnx)
    return llvm::Error::success();
  return usageError(
      model, "weights can be written back only into one ONNX model",
      "save them as safetensors; `allot export MODEL.onnx --weights FILE` then writes each ONNX file");
}

llvm::Error writeTrainedOnnx(const Flags &flags, llvm::StringRef path, const TensorMap &weights,
                             const Metadata &notes) {
  auto setValues = [&](llvm::MutableArrayRef<Variable> variables) -> llvm::Error {
    for (Variable &variable : variables) {
      auto trained = weights.find(variable.name);
      if (trained == weights.end() || trained->second.data.size() != variable.initial.size())
        return userError(flags.import.models.front(),
                         "its '" + variable.name + "' is not the one that was trained",
                         "put the original file back, and use `allot export`");
      ALLOT_ASSIGN(variable.initial, trained->second.data.load());
    }
    return llvm::Error::success();
  };
  return writeOnnx(flags.import, {.path = path.str(), .metadata = replacingRecordOf(flags, notes)},
                   setValues);
}

Action exportCommand(FlagList &list) { return makeAction(list, exportModel, declareExportFlags); }

} // namespace allot
