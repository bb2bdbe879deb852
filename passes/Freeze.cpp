#include "passes/Analysis.h"
#include "passes/Glob.h"
#include "passes/Passes.h"

namespace allot {

llvm::Error freeze(Module &module, const CompileOptions &options) {
  for (const std::string &pattern : options.freezeGlobs) {
    ALLOT_ASSIGN(NameGlob glob, NameGlob::create(pattern, "--freeze"));
    std::vector<llvm::StringRef> names;
    bool hasMatched = false;
    for (Variable &variable : module.variables()) {
      if (variable.role != VariableRole::Parameter)
        continue;
      names.emplace_back(variable.name);
      if (glob.matchesParameter(variable.name))
        hasMatched = variable.frozen = true;
    }
    if (!hasMatched)
      return userError(placeInModel(module, "--freeze " + pattern), "no parameter matches",
                       "match the model's own names, which start with: " + topLevelNames(names));
  }
  return llvm::Error::success();
}

} // namespace allot
