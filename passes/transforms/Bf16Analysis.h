#pragma once

#include "ir/graph/Graph.h"
#include "passes/Options.h"

namespace allot {

/// Which F32 values of a graph are held in BF16 under `--precision bf16`; at any other precision, none. It
/// follows PyTorch's autocast, and gives the same answers before placement and after differentiation.
class Bf16Analysis {
public:
  Bf16Analysis(const Module &module, const Graph &graph, const CompileOptions &options);

  /// Whether the node takes and gives BF16: a product, the sum with its bias, or a tensor on its way.
  bool isRounded(const Node &node) const { return states[node.id].isRounded; }
  /// Whether the node rounds that operand, or only moves it to nodes that do.
  bool roundsOperand(const Node &node, size_t position) const;
  /// Whether all the large tensors that the value is computed from are BF16, so that it may be stored so too.
  bool isLow(Value value) const { return states[value->id].source == Low; }
  bool isRoundedBySome(Value value) const { return states[value->id].isRoundedBySome; }
  bool isRoundedByAll(Value value) const { return isRoundedBySome(value) && !states[value->id].isNeededWide; }

  /// As the value, and its gradient, are stored and sent.
  int64_t bytesPerElement(Value value) const;
  /// At the home of the variable that `read` names, with the rounded copy that a trained model keeps.
  int64_t bytesPerElementAtHome(Value read) const;

private:
  /// The widest large operand decides. Constants, masks and a channel's scale or shift have no say.
  enum Source : uint8_t { Neutral, Low, High };
  struct NodeState {
    Source source = High;
    /// Whether it holds the elements of a weight that the model declares in BF16.
    bool isBf16Weight = false;
    bool seesParameter = false, isRounded = false, isRoundedBySome = false, isNeededWide = false;
  };

  bool addsBias(const Node &node) const;
  Source sourceOf(const Node &node, const std::vector<bool> &isWeight) const;

  bool keepsCopies;
  std::vector<NodeState> states;
};

/// Whether the node only moves the elements of its operands, or for a barrier of the first, so that rounding
/// before it and after it are the same.
bool onlyMoves(const Node &node);

} // namespace allot
