#include "ir/support/Glob.h"
#include "passes/Passes.h"
#include "passes/training/Analysis.h"
#include "passes/training/ExportedWeights.h"

#include <llvm/ADT/StringSet.h>

namespace allot {

static llvm::Error freezeOutsideRecipe(Module &module, llvm::ArrayRef<Objective> objectives) {
  llvm::StringSet<> trained;
  for (const Objective &objective : objectives)
    for (const ParameterGroup &group : objective.groups)
      for (const std::string &name : group.parameters) {
        if (const Variable *variable = module.findVariable(name);
            !variable || variable->role != VariableRole::Parameter)
          return userError(placeInModel(module, "the recipe's group '" + group.name + "'"),
                           "the model has no parameter '" + name + "'",
                           "use the names that `allot inspect` lists");
        trained.insert(name);
      }
  for (Variable &variable : module.variables())
    variable.frozen =
        variable.frozen || (variable.role == VariableRole::Parameter && !trained.contains(variable.name));
  return llvm::Error::success();
}

llvm::Error freeze(Module &module, const CompileOptions &options) {
  for (const std::string &pattern : options.freezeGlobs) {
    ALLOT_ASSIGN(NameGlob glob, NameGlob::create(pattern, "--freeze"));
    std::vector<llvm::StringRef> names;
    bool hasMatched = false;
    for (Variable &variable : module.variables()) {
      if (variable.role != VariableRole::Parameter)
        continue;
      names.emplace_back(variable.name);
      if (variable.answersTo([&](llvm::StringRef name) { return glob.matchesParameter(name); }))
        hasMatched = variable.frozen = true;
    }
    if (!hasMatched)
      return userError(placeInModel(module, "--freeze " + pattern), "no parameter matches",
                       "match the model's own names, which start with: " + topLevelNames(names));
  }
  if (options.hasRecipe())
    ALLOT_TRY(freezeOutsideRecipe(module, options.objectives));
  return checkExportedWeights(module, options);
}

} // namespace allot
