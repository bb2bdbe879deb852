#include "passes/training/ExportedWeights.h"

#include "ir/support/Glob.h"
#include "ir/support/Names.h"
#include "passes/training/Analysis.h"

namespace allot {
namespace {

struct GivenGlob {
  llvm::StringRef flag, pattern;
  NameGlob glob;

  bool matches(const Variable &variable) const {
    return variable.answersTo([&](llvm::StringRef name) { return glob.matchesParameter(name); });
  }

  /// Whether it is one parameter's own name, or matches only generated names. It then means no module.
  bool namesWeights(const Module &module) const {
    auto isIt = [&](const Variable &variable) {
      return variable.answersTo([&](llvm::StringRef name) { return name == pattern; });
    };
    return llvm::any_of(module.variables(), isIt) ||
           llvm::all_of(module.variables(), [&](const Variable &variable) {
             return variable.hasUnknownModule || !matches(variable);
           });
  }
};

llvm::Expected<std::vector<GivenGlob>> globsOf(const CompileOptions &options) {
  std::vector<GivenGlob> globs;
  auto add = [&](llvm::StringRef flag, llvm::StringRef pattern) -> llvm::Error {
    ALLOT_ASSIGN(NameGlob glob, NameGlob::create(pattern, flag));
    globs.push_back({flag, pattern, std::move(glob)});
    return llvm::Error::success();
  };
  for (const std::string &pattern : options.freezeGlobs)
    ALLOT_TRY(add("--freeze", pattern));
  for (const ParameterGroup &group : llvm::drop_begin(options.objectives.front().groups))
    ALLOT_TRY(add("--lr-for", group.name));
  return globs;
}

llvm::Error checkGlobsAreCertain(const Module &module, const CompileOptions &options) {
  ALLOT_ASSIGN(std::vector<GivenGlob> globs, globsOf(options));
  std::vector<std::string> unsettled;
  for (const Variable &variable : module.variables())
    if (variable.hasUnknownModule && variable.isTrainable() &&
        llvm::none_of(globs, [&](const GivenGlob &given) { return given.matches(variable); }))
      unsettled.push_back(variable.name);
  for (const GivenGlob &given : globs)
    if (!unsettled.empty() && !given.namesWeights(module))
      return userError(
          placeInModel(module, given.flag + " " + given.pattern),
          "it may or may not cover " + quotedList(unsettled) +
              ", which the exporter renamed with no sign of a module",
          "settle each by that name, with --freeze NAME or with --lr-for NAME=RATE; `allot inspect` "
          "shows their shapes");
  return llvm::Error::success();
}

} // namespace

llvm::Error checkExportedWeights(const Module &module, const CompileOptions &options) {
  if (!options.trains())
    return llvm::Error::success();
  std::vector<std::string> folded;
  for (const Variable &variable : module.variables())
    if (variable.isFolded && variable.isTrainable())
      folded.push_back(variable.name);
  if (!folded.empty())
    return userError(
        placeInModel(module, ""),
        "the exporter folded a BatchNorm or the like into " + quotedList(folded) +
            ", so they would not train as the source's layers do",
        "save the module with allot.save_model, or export it for training as docs/onnx.md shows; or "
        "--freeze those weights; or add --train-folded to train the file as the model that it is");
  // A recipe names each parameter that it trains.
  return options.hasRecipe() ? llvm::Error::success() : checkGlobsAreCertain(module, options);
}

} // namespace allot
