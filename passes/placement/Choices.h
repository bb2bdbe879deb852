#pragma once

#include "ir/graph/Op.h"
#include "passes/placement/LayoutTable.h"

namespace allot {

/// One way to run a node: on a group, with one factor split along each axis of the group, or none. For a
/// variable, it is the home.
struct Choice {
  LayoutId result = 0;
  llvm::SmallVector<LayoutId, 1> laterResults;
  /// What the node needs of each operand.
  llvm::SmallVector<LayoutId, 2> operands;
  /// How the node's loops are shared out, as if they were a tensor's axes.
  LayoutId work = 0;
  /// The all-reduces within a composite; see `Factor`. Each converts `exchangeFrom` to `exchangeTo`.
  double exchanges = 0;
  Extent exchangedBytes = 0;
  LayoutId exchangeFrom = 0, exchangeTo = 0;
  bool splitsBatch = false, splitsModel = false;

  /// Of the node that the choice is for, or of a `result` node that reads it.
  LayoutId layoutOf(const Node &value) const {
    return value.op->kind == OpKind::Result ? laterResults[value.attributes.integer("index") - 1] : result;
  }
};

struct SplitLoop;

/// Which of the ways to split a node are offered.
enum class Breadth : uint8_t {
  /// Those that can pay. A grid's rows share the batch or a home, or the grid acts as one line.
  Useful,
  /// Also those that leave most devices idle, and any two factors on a grid.
  Every,
};

/// The rows of a graph whose batch is a fixed number: the first extent of its first input. It is 0 where the
/// batch is symbolic.
int64_t fixedRowsOf(const Graph &graph);

/// Derives each node's choices from its factor rule.
///
/// A factor can be cut in many ways, and only the ways that a neighbour shares save a conversion. So cuts
/// spread through the graph from where they arise: after [7,B,32] becomes [7B,32], a matmul can still split
/// its rows by B, and the cut by heads reaches the weights that make the queries.
class ChoiceFinder {
public:
  ChoiceFinder(const Graph &graph, LayoutTable &layouts);

  std::vector<Choice> choicesFor(const Node &node, llvm::ArrayRef<DeviceGroup> groups, Breadth breadth) const;
  /// On a group of `data` × `tensor` devices. The first axis shares out the batch, or with `shards` a
  /// variable's home, and the second any other loop.
  std::vector<Choice> choicesOnMesh(const Node &node, const DeviceGroup &group, int data, int tensor,
                                    bool shards) const;

private:
  using Cuts = llvm::SmallVector<Cut, 2>;
  struct NodeCuts {
    FactorRule rule;
    /// Of each factor, and of each axis of the result.
    llvm::SmallVector<Cuts, 4> ofFactor, ofAxis;
    /// Where a fixed batch lies: in which factor and in which axis of the result, and by which cut of each.
    std::optional<std::pair<int, Cut>> rowsInFactor, rowsInResult;
  };

  void spreadForward(const Node &node);
  void spreadBackward(const Node &node);
  void followFixedRows(const Graph &graph, int64_t rows);
  llvm::SmallVector<SplitLoop, 8> loopsOf(const Node &node) const;

  LayoutTable &layouts;
  std::vector<NodeCuts> nodes;
};

} // namespace allot
