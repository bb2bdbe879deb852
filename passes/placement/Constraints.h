#pragma once

#include "passes/placement/Choices.h"
#include "passes/placement/Spaces.h"

// A strategy or a pin is no separate planner: it narrows the choices, and the same search picks among the
// rest.
namespace allot {

/// Says which choices a node has. Its arguments must outlive it.
class Constraints {
public:
  Constraints(const Module &module, const Graph &graph, const CompileOptions &options,
              const SearchSpace &space, LayoutTable &layouts);

  /// Never none. For a `read` or an `assign`, they are the variable's homes. `userPin` may be null.
  std::vector<Choice> choicesFor(const Node &node, const Pin *userPin) const;

private:
  std::vector<Choice> freeChoices(const Node &node) const;
  std::vector<Choice> meshChoices(const Node &node, const Variable *variable, const Mesh &mesh) const;
  bool isSharded(const Variable &variable) const;
  std::vector<Choice> pinnedChoices(const Node &node, const Pin &pin, const DeviceGroup &parallel) const;

  const Module &module;
  const CompileOptions &options;
  const SearchSpace &space;
  LayoutTable &layouts;
  ChoiceFinder finder;
  /// The group of a parallel pin, and that of a baseline, which knows nothing of speeds.
  DeviceGroup bySpeed, inEqualShares;
  /// By node, on a mesh.
  std::vector<bool> isWeight, hasGradient;
};

} // namespace allot
