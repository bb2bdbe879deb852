#pragma once

#include "passes/placement/Apply.h"
#include "passes/placement/Pins.h"
#include "passes/placement/Problem.h"
#include "passes/placement/Spaces.h"

namespace allot {

/// States the placement of one graph as decisions: one for each op, one for each variable, and one for each
/// value with several uses, which names the layout that they share. The module and the options must outlive
/// it.
class Decisions {
public:
  Decisions(const Module &module, const Graph &graph, const CompileOptions &options, const SearchSpace &space,
            const PinTable &pins);

  PlacementProblem price();
  /// Any legal values. Half the nodes take their first operand as it comes, so that fused runs occur as well
  /// as conversions.
  std::vector<int> draw(uint64_t seed) const;
  /// It refers to this object, and holds for any copy of the graph.
  Placement placementOf(llvm::ArrayRef<int> values) const;

private:
  struct Decision {
    /// For a variable, its `read` if it has one.
    Value node = nullptr;
    /// None in a decision about a shared layout.
    std::vector<Choice> choices;
    /// For each value, the layout in which it leaves the node's result.
    std::vector<LayoutId> offers;
  };
  struct Use {
    Value user;
    size_t operand;
  };
  class Pricer;

  void addSharedLayouts(const Node &node);
  /// For each choice of its decision, the layout that `value` is left in.
  std::vector<LayoutId> offersOf(const Node &value) const;
  /// For each of the user's choices.
  std::vector<LayoutId> needsOf(const Use &use) const;

  const Module &module;
  const Graph &graph;
  const CompileOptions &options;
  std::optional<Mesh> mesh;
  LayoutTable layouts;
  OutputRule outputs;
  std::vector<Decision> decisions;
  // By node, and -1 where there is none.
  std::vector<int> ownDecision, sharedDecision;
  std::vector<llvm::SmallVector<Use, 2>> uses;
};

} // namespace allot
