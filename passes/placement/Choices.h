#pragma once

#include "ir/graph/Layout.h"
#include "ir/graph/Op.h"

namespace allot {

/// One way to run a node: on a group, with one factor split or with the same work on every member.
/// For a variable, it is the home.
struct Choice {
  Layout result;
  /// What the node needs of each operand.
  llvm::SmallVector<Layout, 2> operands;
  /// The parts that the group shares out; empty if nothing is split.
  std::optional<Extent> parts;
  /// See `Factor`.
  Extent exchangedBytes = 0;
  double exchanges = 0;

  const DeviceGroup &group() const { return result.group; }
  bool splitsBatch() const { return parts && !parts->isStatic(); }
  bool splitsModel() const { return parts && parts->isStatic(); }
};

/// Derives each node's choices from its factor rule.
///
/// A factor can be cut in many ways, and only the ways that a neighbour shares save a conversion. So cuts
/// spread through the graph from where they arise: after [7,B,32] becomes [7B,32], a matmul can still split
/// its rows by B.
class ChoiceFinder {
public:
  explicit ChoiceFinder(const Graph &graph);

  std::vector<Choice> choicesFor(const Node &node, llvm::ArrayRef<DeviceGroup> groups) const;

private:
  using Cuts = llvm::SmallVector<Cut, 2>;
  struct NodeCuts {
    FactorRule rule;
    /// Of each factor, and of each axis of the result.
    llvm::SmallVector<Cuts, 4> ofFactor, ofAxis;
  };

  void spreadForward(const Node &node);
  void spreadBackward(const Node &node);

  std::vector<NodeCuts> nodes;
};

} // namespace allot
