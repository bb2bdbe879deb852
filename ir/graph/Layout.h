#pragma once

#include "ir/graph/Graph.h"
#include "ir/plan/Step.h"

namespace allot {

class Builder;

/// How a group holds a tensor. A group of one always holds it `Replicated`.
///
/// A graph stores no layouts. A node has a group, and a cut in its type says that it is split. Whether a
/// value is partial matters only where it is converted, so `convert` alone records that.
struct Layout {
  using State = plan::Distributed::State;

  DeviceGroup group;
  State state = State::Replicated;
  /// For `Split`.
  int axis = 0;
  Cut cut;
  /// For `Partial`.
  ReduceKind reduction = ReduceKind::Sum;

  static Layout replicated(DeviceGroup group) { return {.group = std::move(group)}; }
  static Layout split(DeviceGroup group, int axis, Cut cut) {
    return {std::move(group), State::Split, axis, cut};
  }
  static Layout partial(DeviceGroup group, ReduceKind reduction = ReduceKind::Sum);
  /// Of a value that is not partial.
  static Layout of(const TensorType &type, const DeviceGroup &group);

  bool isSplit() const { return state == State::Split; }
  bool isPartial() const { return state == State::Partial; }
  /// The type of a tensor in this layout.
  TensorType localize(const TensorType &type) const;
  /// The layout of the gradient: split stays, replicated and partial swap.
  Layout dual() const;
  friend bool operator==(const Layout &, const Layout &) = default;
};

/// The two sides of a `convert` node.
Layout sourceLayout(const Node &convert);
Layout targetLayout(const Node &convert);

/// Whether one `convert` can do it. Two different cuts of one axis cannot, and go through a replicated copy.
bool isDirectConversion(const Layout &from, const Layout &to);
/// Appends what takes `value` from one layout to the other, which is nothing if they are equal.
Value convert(Builder &b, Value value, const Layout &from, const Layout &to, const Attributes &extra = {});

/// The pattern of a direct conversion.
plan::CollectiveKind collectiveFor(const Layout &from, const Layout &to);

} // namespace allot
