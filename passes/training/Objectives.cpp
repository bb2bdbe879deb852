#include "passes/training/Objectives.h"

#include "ir/support/Glob.h"
#include "ir/support/ProgramName.h"
#include "passes/training/Analysis.h"
#include "passes/training/Optimizers.h"

#include <map>

namespace allot {

/// Lists the parameters of groups whose names are globs.
static llvm::Error assignParameters(const Module &module, std::vector<ParameterGroup> &groups) {
  std::vector<llvm::StringRef> names;
  for (const Variable &variable : module.variables())
    if (variable.role == VariableRole::Parameter)
      names.emplace_back(variable.name);
  std::vector<size_t> groupOf(names.size());
  for (size_t index = 1; index < groups.size(); ++index) {
    ALLOT_ASSIGN(NameGlob glob, NameGlob::create(groups[index].name, "--lr-for"));
    auto matches = [&](llvm::StringRef name) { return glob.matchesParameter(name); };
    for (auto [name, group] : llvm::zip_equal(names, groupOf))
      group = module.findVariable(name)->answersTo(matches) ? index : group;
    if (!llvm::is_contained(groupOf, index))
      return userError(placeInModel(module, "--lr-for " + groups[index].name), "no parameter matches",
                       "match the model's own names, which start with: " + topLevelNames(names));
  }
  for (auto [name, group] : llvm::zip_equal(names, groupOf))
    groups[group].parameters.push_back(name.str());
  return llvm::Error::success();
}

llvm::Expected<Objective> objectiveOf(const Module &module, const Graph &graph,
                                      const CompileOptions &options) {
  llvm::StringRef name = objectiveNameOf(graph.name);
  if (options.trains() && !options.hasRecipe()) {
    Objective objective = options.objectives.front();
    objective.name = name;
    ALLOT_TRY(assignParameters(module, objective.groups));
    return objective;
  }
  for (const Objective &objective : options.objectives)
    if (objective.name == name)
      return objective;
  return userError(placeInModel(module, "graph '" + graph.name + "'"),
                   "the recipe has no objective '" + name + "'", "add one, or remove the graph");
}

llvm::StringMap<const ParameterGroup *> groupsByParameter(const Objective &objective) {
  llvm::StringMap<const ParameterGroup *> groups;
  for (const ParameterGroup &group : objective.groups)
    for (const std::string &parameter : group.parameters)
      groups[parameter] = &group;
  return groups;
}

llvm::Expected<std::vector<plan::Control>> initialControls(const Module &module,
                                                           const CompileOptions &options) {
  std::map<std::string, double> values;
  if (options.trains())
    values[learningRateInput.str()] = options.objectives.front().groups.front().optimizer.learningRate;
  for (const Graph &graph : module.graphs) {
    if (!hasBackwardPass(graph.name))
      continue;
    ALLOT_ASSIGN(Objective objective, objectiveOf(module, graph, options));
    if (objective.name.empty())
      values[updatesInput.str()] = 0;
    if (options.accumulation > 1)
      values[lossScaleInput.str()] = 1 / static_cast<double>(options.accumulation);
    if (objective.clipNorm)
      values[qualified(clipInput, objective.name)] = *objective.clipNorm;
    for (const ParameterGroup &group : objective.groups) {
      const OptimizerOptions &optimizer = group.optimizer;
      if (!group.name.empty())
        values[qualified(learningRateInput, group.name)] = optimizer.learningRate;
      if (group.hasOwnControls && weightDecayOf(optimizer) != 0)
        values[qualified(weightDecayInput, group.name)] = weightDecayOf(optimizer);
      if (std::optional<double> momentum = definitionOf(optimizer).momentum(optimizer);
          momentum && group.hasOwnControls)
        values[qualified(momentumInput, group.name)] = *momentum;
    }
  }
  std::vector<plan::Control> controls;
  controls.reserve(values.size());
  for (const auto &[name, value] : values)
    controls.push_back({name, value});
  return controls;
}

} // namespace allot
