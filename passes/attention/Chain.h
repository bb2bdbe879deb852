#pragma once

#include "passes/attention/Aligned.h"
#include "passes/attention/PositionAnalysis.h"

namespace allot {

/// matmul, any scalings, additions and maskings, softmax, perhaps dropout, and matmul, with any transposes
/// and reshapes between. The rows of the scores are the queries, and the columns the keys.
struct Chain {
  /// The scores gain the operand or, with a `fill`, become that where the operand is not `keeps`.
  struct Step {
    Aligned operand;
    /// What the scores are multiplied by after this step.
    double laterScale = 1;
    std::optional<double> fill;
    bool keeps = true;
  };

  /// Each has a row for each query or key, and is seen under its views.
  Aligned query, key, value;
  StackShape scores;
  Extent keyWidth, valueWidth;
  double scale = 1;
  /// In the program's order.
  std::vector<Step> steps;
  Value softmax = nullptr;
  /// Null without dropout.
  Value dropout = nullptr;
  bool zeroesEmptyRows = false;
  /// Whether the last product is valuesᵀ · weightsᵀ.
  bool isTransposed = false;
};

/// Finds the chains that end in each product, and whose tensors nothing else reads.
class ChainFinder {
public:
  /// With `skipsRounding`, a chain may hold casts to narrower floats.
  ChainFinder(const Graph &graph, const PositionAnalysis &positions, bool skipsRounding);

  std::optional<Chain> chainEndingIn(const Node &product) const;

private:
  std::optional<Chain> follow(const Node &product, bool isTransposed) const;
  std::optional<Aligned> skipViews(Aligned link, int useCount = 1) const;
  std::optional<Aligned> followWeights(const Aligned &given, Chain &chain) const;
  Value scoresUnderEmptyRowTest(Value hasKeys, int64_t axis) const;
  std::optional<Aligned> followScores(const Aligned &scores, Chain &chain, int &budget) const;
  Value removeScale(Value scaled, double &scale) const;

  const PositionAnalysis &positions;
  bool skipsRounding;
  std::vector<int> useCounts;
};

} // namespace allot
