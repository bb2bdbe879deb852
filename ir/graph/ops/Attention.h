#pragma once

#include "ir/graph/Builder.h"

#include <cmath>

namespace allot::ops {

/// The operands and attributes of an `attention` node. `plan::AttentionCall` says what it computes.
struct Attention {
  /// [batch, queries, heads, width], and [batch, keys, groups, width] for the other two.
  Value query = nullptr, key = nullptr, value = nullptr;
  /// Optional. Each has the axes [batch, heads, queries, keys], any of which may be 1. The bias is added to
  /// the scaled scores. A key is visible where the Bool mask holds and the two I64 labels are equal.
  Value bias = nullptr, mask = nullptr, queryLabels = nullptr, keyLabels = nullptr;
  double scale = 1;
  /// Bounds on a visible key's position less the query's. Causal attention has a `maxOffset` of 0.
  std::optional<int64_t> minOffset, maxOffset;
  /// Whether the last query is level with the last key, as after a cache, and not the first with the first.
  bool fromEnd = false;
  /// The score of a hidden key or, with `addsFill`, what is added to it.
  double fill = -INFINITY;
  bool addsFill = false;
  /// Whether a query whose scores are all -∞ gives zeros, and not NaN.
  bool zeroesEmptyRows = false;
  /// Below 1. With it come the `draws` of `random`: F32 [batch, heads, queries, 1].
  double dropout = 0;
  Value draws = nullptr;

  /// Of an `attention` or `attention_gradient` node.
  static Attention of(const Node &node);
  /// Appends the node, whose result is [batch, queries, heads, the value's width].
  Value build(Builder &b) const;
};

/// Whether an `attention_gradient` node may be `packed`.
bool canPackGradients(const Node &gradient);

} // namespace allot::ops
