#pragma once

#include "ir/plan/Step.h"

namespace allot::plan {

/// Where a box of elements lies in one device's buffer. Offset and strides count elements.
struct Window {
  int device = 0;
  int64_t offset = 0;
  llvm::SmallVector<int64_t, 4> strides;
};

/// Sets a box of each destination to the reduction of the sources, taken in order: one source is a copy, and
/// none is a fill with zeros.
struct Transfer {
  /// The device that is best placed to do the work.
  int worker = 0;
  /// None is 0. There is at least one axis, and the last has stride 1 in every window.
  llvm::SmallVector<int64_t, 4> extents;
  /// In the conversion's `from` buffer.
  llvm::SmallVector<Window, 1> sources;
  /// In its `to` buffer.
  llvm::SmallVector<Window, 1> destinations;
};

/// What a bound conversion comes to. The transfers write each element of the result once, so they may run in
/// any order. The two sides may differ in `order` unless the source is `Partial`.
std::vector<Transfer> transfersOf(const Conversion &conversion);

/// Whether each member of a bound collective works on its own memory only.
bool staysLocal(const Collective &collective);

/// The range on each axis that `device`, a member, holds of a bound tensor.
llvm::SmallVector<ShardBounds, 6> pieceOf(const Distributed &tensor, int device);

/// The number of elements that `device` holds of a bound tensor.
int64_t pieceElementCount(const Distributed &tensor, int device);

/// Stands for the host in a conversion.
inline constexpr int hostDevice = -1;

/// The bound `tensor` as the host holds it: whole, dense and row-major.
Distributed onHost(const Distributed &tensor);

} // namespace allot::plan
