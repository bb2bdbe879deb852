#pragma once

#include "ir/graph/Op.h"

namespace allot {

/// Whether one of its dimensions grows with the batch.
bool hasRows(const TensorType &type);

/// What a node does with the rows of the batch.
struct RowFlow {
  enum Kind : uint8_t {
    /// Each row of the result, if it has any, comes from the same row of the operands.
    Apart,
    /// The result has no rows, and is a sum, a maximum or a minimum over those of the operands.
    Reduces,
    /// It is the size of the batch.
    Counts,
    /// It numbers the rows.
    Numbers,
    /// Each row looks something up in the same row of a table, by its number in the whole batch.
    LooksUp,
    /// Anything else.
    Mixes,
  };
  Kind kind = Apart;
  /// Where the rows lie in the result. Empty if it depends on no row, as a weight or a splat does.
  std::optional<FactorSite> site;

  /// Whether the results of several runs, each on some of the rows, can be joined end to end.
  bool isJoinable(const TensorType &type) const {
    return !site || site->unit * Extent::batch() == type.dim(site->axis).size;
  }
};

/// By `Node::id`, for a graph with no backward pass.
std::vector<RowFlow> followRows(const Graph &graph);

/// A node through which one row of the batch affects `results` other than in that row's own part of them, or
/// through which they depend on a row's position or on the size of the batch. Null if there is none.
Value findRowInteraction(const Graph &graph, llvm::ArrayRef<Value> results);

/// The same for the outputs that have a batch axis, so what keeps a batch from being run in pieces. A mean
/// loss, for example, is left out.
Value findRowInteraction(const Graph &graph);

} // namespace allot
