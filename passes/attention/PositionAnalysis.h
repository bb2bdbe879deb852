#pragma once

#include "ir/graph/Graph.h"

namespace allot {

/// A tensor whose elements are constant + Σ coefficient · position, exactly.
struct Affine {
  Extent constant = 0;
  /// One for each axis; 0 where its extent is 1.
  Ints coefficients;
};

/// A tensor that is constant between diagonals, as a triangle or a band is. With d = column - row - origin,
/// an element is `values[n]`, where n counts the `breaks` up to d. With no breaks, all elements are equal.
struct Diagonals {
  /// Two axes, of which the first is the lower.
  int64_t rowAxis = 0, columnAxis = 0;
  Extent origin = 0;
  /// Ascending. The values on the two sides of each differ.
  Ints breaks;
  llvm::SmallVector<Scalar, 3> values;

  /// The same tensor, where the rows are called columns and the columns rows.
  Diagonals flipped() const;
};

/// Proves what it can of the values that depend on positions alone, without computing any tensor.
class PositionAnalysis {
public:
  explicit PositionAnalysis(const Graph &graph);

  const std::optional<Diagonals> &diagonalsOf(Value value) const { return facts[value->id].diagonals; }
  /// The one value of a tensor whose elements are all equal.
  std::optional<Scalar> uniformOf(Value value) const;
  bool isUniformly(Value value, double expected) const;

private:
  struct Fact {
    std::optional<Affine> affine;
    std::optional<Diagonals> diagonals;
  };

  const std::optional<Affine> &affineOf(Value value) const { return facts[value->id].affine; }
  Fact analyze(const Node &node) const;
  Fact ofView(const Node &node) const;
  Fact ofElementwise(const Node &node, ScalarOp op) const;
  std::optional<Affine> ofConcat(const Node &node) const;
  std::optional<Affine> ofArithmetic(const Node &node, ScalarOp op) const;
  std::optional<Diagonals> ofComparison(const Node &node, ScalarOp op) const;
  std::optional<Diagonals> pieceByPiece(const Node &node, ScalarOp op) const;

  std::vector<Fact> facts;
};

/// Empty for a node that is not elementwise.
std::optional<ScalarOp> scalarOpOf(const Node &node);
/// Tells the two zeros apart, and holds for no NaN.
bool areIdentical(const Scalar &a, const Scalar &b);
/// Empty unless `a` - `b` is the same number in every run.
std::optional<int64_t> fixedDifference(Extent a, Extent b);

} // namespace allot
