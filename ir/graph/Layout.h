#pragma once

#include "ir/graph/Graph.h"
#include "ir/plan/Step.h"

namespace allot {

class Builder;

/// How the devices along one axis of a group hold a tensor.
struct Sharing {
  using State = plan::Distributed::State;

  /// Never `Tiled`.
  State state = State::Replicated;
  /// For `Split`. The cut's own `over` is left at `Both`.
  int axis = 0;
  Cut cut;
  /// For `Partial`.
  ReduceKind reduction = ReduceKind::Sum;

  static Sharing split(int axis, const Cut &cut) { return {State::Split, axis, {cut.parts, cut.unit}}; }
  static Sharing partial(ReduceKind reduction = ReduceKind::Sum) {
    return {.state = State::Partial, .reduction = reduction};
  }

  bool isReplicated() const { return state == State::Replicated; }
  bool isSplit() const { return state == State::Split; }
  bool isPartial() const { return state == State::Partial; }
  friend bool operator==(const Sharing &, const Sharing &) = default;
};

/// `Across` for `Within`, and the reverse.
inline GridAxis otherAxis(GridAxis axis) {
  return axis == GridAxis::Across ? GridAxis::Within : GridAxis::Across;
}

/// How a group holds a tensor. A group of one always holds it replicated.
///
/// A graph stores no layouts. A node has a group, and a cut in its type says that it is split. Whether a
/// value is partial matters only where it is converted, so `convert` alone records that.
struct Layout {
  DeviceGroup group;
  /// Between the rows of a grid, and among the devices of a row. They are equal in any other group.
  Sharing across, within;

  static Layout uniform(DeviceGroup group, const Sharing &sharing) {
    return {std::move(group), sharing, sharing};
  }
  static Layout replicated(DeviceGroup group) { return {.group = std::move(group)}; }
  static Layout split(DeviceGroup group, int axis, const Cut &cut) {
    return uniform(std::move(group), Sharing::split(axis, cut));
  }
  static Layout partial(DeviceGroup group, ReduceKind reduction = ReduceKind::Sum);
  /// Of a value that is not partial.
  static Layout of(const TensorType &type, const DeviceGroup &group);

  /// Whether all members are one line, as they are in any group but a grid.
  bool isUniform() const { return across == within; }
  /// Two axes that split one dimension must cut it alike.
  bool isValid() const {
    return isUniform() || !across.isSplit() || !within.isSplit() || across.axis != within.axis;
  }
  /// Along either axis.
  bool isSplit() const { return across.isSplit() || within.isSplit(); }
  bool isPartial() const { return across.isPartial() || within.isPartial(); }
  /// `Both` is for a uniform layout.
  const Sharing &along(GridAxis over) const { return over == GridAxis::Within ? within : across; }
  Layout with(GridAxis over, const Sharing &sharing) const;

  /// The type of a tensor in this layout.
  TensorType localize(const TensorType &type) const;
  /// The share of a tensor's elements that the member of `rank` holds.
  double shareOf(int rank, int64_t batch) const;
  /// The layout of the gradient: split stays, replicated and partial swap.
  Layout dual() const;
  friend bool operator==(const Layout &, const Layout &) = default;
};

/// What the member of `rank` holds of a tensor of the local `type`.
int64_t localBytes(const TensorType &type, const DeviceGroup &group, int rank, int64_t batch);

/// The two sides of a `convert` node.
Layout sourceLayout(const Node &convert);
Layout targetLayout(const Node &convert);
/// Whether `text`, the attribute `from` or `to` of a `convert`, is empty or says how `holder` can be partial.
bool namesPartialSide(llvm::StringRef text, const Node &holder);

/// Whether the layouts differ only in their devices, of which they share none, as those of two pipeline
/// stages do. Each rank then sends its piece to the same rank.
bool isPairwise(const Layout &from, const Layout &to);
/// Whether one `convert` can do it: pairwise, between two uniform layouts, or along one axis of a grid. Two
/// different cuts of one dimension cannot, and go through a replicated copy.
bool isDirectConversion(const Layout &from, const Layout &to);
/// The layouts that direct conversions lead through, ending with `to`; none if the two are equal.
llvm::SmallVector<Layout, 2> conversionPath(const Layout &from, const Layout &to);
/// Appends the conversions of that path.
Value convert(Builder &b, Value value, const Layout &from, const Layout &to, const Attributes &extra = {});

/// The axis along which a direct conversion runs, and its pattern within each line.
GridAxis axisOfConversion(const Layout &from, const Layout &to);
plan::CollectiveKind collectiveFor(const Layout &from, const Layout &to);

/// The layout of what each device gets by reducing `axes` of its own piece of a tensor of the local `type`.
Layout partialAfter(const TensorType &type, const DeviceGroup &group, llvm::ArrayRef<int64_t> axes,
                    ReduceKind kind = ReduceKind::Sum);
/// The sum or maximum over `axes` of the whole tensor `x`, on the builder's group. It is never partial.
Value reduceEverywhere(Builder &b, ReduceKind kind, Value x, llvm::ArrayRef<int64_t> axes);

} // namespace allot
