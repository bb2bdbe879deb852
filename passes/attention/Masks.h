#pragma once

#include "ir/graph/ops/Attention.h"
#include "passes/attention/Aligned.h"
#include "passes/attention/PositionAnalysis.h"

// Programs combine a causal triangle, padding and document numbers into one tensor as large as the scores.
// This takes such a tensor apart again, into conditions that need no such memory.
namespace allot {

/// A Bool tensor or, with none, that column - row < `end`.
struct Condition {
  std::optional<Aligned> tensor;
  Extent end = 0;
  bool isNegated = false;
};

/// A tensor that is `inside` where all the conditions hold, and `outside` elsewhere.
struct TwoValued {
  llvm::SmallVector<Condition, 3> conditions;
  Scalar inside, outside;

  /// The same tensor with `value` inside. Empty if it has no such value, or that would take an "or".
  std::optional<TwoValued> around(double value) const;
};

/// Every Bool tensor has such a form, if only as one condition.
std::optional<TwoValued> twoValuedForm(const Aligned &tensor, const PositionAnalysis &positions);

/// Makes attention's operands in a graph that is being rewritten.
class MaskBuilder {
public:
  /// `copies` are the new values, by the id of the old ones.
  MaskBuilder(Builder &b, llvm::ArrayRef<Value> copies, const StackShape &scores)
      : b(b), copies(copies), scores(scores) {}

  /// As [batch, heads, queries, keys], with 1 for each axis that it can be shown not to vary along.
  Value compact(const Aligned &viewed, int depth = 0);
  /// Sets the band, the labels and the mask, so that a key is visible where all `conditions` hold.
  void restrict(ops::Attention &attention, llvm::ArrayRef<Condition> conditions);

private:
  Value compactOperation(const Aligned &tensor, int depth);
  bool addToBand(ops::Attention &attention, const Condition &condition) const;
  bool addLabels(ops::Attention &attention, const Condition &condition);
  Value tensorOf(const Condition &condition);

  Builder &b;
  llvm::ArrayRef<Value> copies;
  StackShape scores;
};

} // namespace allot
