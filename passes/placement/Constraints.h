#pragma once

#include "passes/Options.h"
#include "passes/placement/Choices.h"

// A strategy or a pin is no separate planner: it narrows the choices, and the same search picks among the
// rest.
namespace allot {

/// The groups that the search may use. If `used` is not empty, only those within it.
std::vector<DeviceGroup> candidateGroups(const CompileOptions &options, llvm::ArrayRef<int> used);

/// What `strategy` asks of a node that no pin matches, as a pin; empty if it leaves the node free.
std::optional<Pin> strategyPin(const Strategy &strategy, const Node &node);

/// The group that a pin puts its nodes on. The home of a `broadcast` variable is that group's first device.
DeviceGroup groupOf(const Pin &pin, const Cluster &cluster);

/// The choices that `pin` allows an op; never none.
std::vector<Choice> pinnedChoices(const ChoiceFinder &finder, const Node &node, const Pin &pin,
                                  const Cluster &cluster);
/// The homes that `pin` allows the variable that `access` reads or assigns; never none.
std::vector<Choice> pinnedHomes(const ChoiceFinder &finder, const Node &access, const Variable &variable,
                                const Pin &pin, const Cluster &cluster);

} // namespace allot
