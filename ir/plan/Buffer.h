#pragma once

#include "ir/plan/Size.h"
#include "ir/support/Scalar.h"

#include <vector>

namespace allot::plan {

/// Every buffer starts at a multiple of this, and owns the bytes up to the next multiple after its end.
inline constexpr int64_t bufferAlignment = 256;

/// The store holds what outlives a run: variables and constants. An arena holds one program's temporaries.
enum class Space : uint8_t { Store, Arena };

/// A position in `Plan::store` or in `Program::arena`.
struct BufferId {
  Space space = Space::Arena;
  int index = 0;
  friend auto operator<=>(const BufferId &, const BufferId &) = default;
};

struct Allocation {
  int64_t offsetBytes = 0;
  /// Enough for the largest batch; 0 on a device that does not hold the buffer.
  int64_t sizeBytes = 0;
  friend bool operator==(const Allocation &, const Allocation &) = default;
};

struct Buffer {
  ElementType type = ElementType::F32;
  /// One for each device of the plan.
  std::vector<Allocation> onDevice;
  /// Micro-batches that are in flight together each have a slot. The slots lie end to end, and `onDevice`
  /// gives the first.
  int slotCount = 1;

  Allocation slotOf(int64_t microBatch, int device) const {
    const Allocation &first = onDevice[device];
    int64_t stride = (first.sizeBytes + bufferAlignment - 1) / bufferAlignment * bufferAlignment;
    return {first.offsetBytes + microBatch % slotCount * stride, first.sizeBytes};
  }
  Allocation allSlots(int device) const {
    Allocation first = onDevice[device], last = slotOf(slotCount - 1, device);
    return {first.offsetBytes, last.offsetBytes - first.offsetBytes + last.sizeBytes};
  }
  friend bool operator==(const Buffer &, const Buffer &) = default;
};

/// The buffers of a space. In an arena, buffers with disjoint lifetimes overlap.
struct MemoryPlan {
  std::vector<Buffer> buffers;
  /// One for each device of the plan.
  std::vector<int64_t> sizeBytes;
  friend bool operator==(const MemoryPlan &, const MemoryPlan &) = default;
};

/// A strided tensor on one device. Offset and strides count elements, and are never negative.
struct View {
  BufferId buffer;
  Size offset;
  Sizes extents;
  Sizes strides;
  friend bool operator==(const View &, const View &) = default;
};

/// A whole tensor as a group holds it. Each member has a dense piece that starts at the start of `buffer`.
struct Distributed {
  enum State : uint8_t {
    /// Each member holds the whole tensor. A group of one is always in this state.
    Replicated,
    /// Each member holds its shard of `axis`: `group.shard(extents[axis], rank)`.
    Split,
    /// Each member holds a whole-sized term; the tensor is their reduction by `reduction`.
    Partial,
    /// On a grid, the rows share out `axis`, and the members of a row `withinAxis`; either may be -1. Only
    /// for homes, inputs and outputs: collectives on a grid run row by row, or column by column.
    Tiled,
  };

  BufferId buffer;
  /// Of the whole tensor, so they are the same on every member. They depend on the batch alone, except in a
  /// collective over one line of a grid, whose tensor is that line's shard. A logical dimension may be
  /// factored into several; row-major order over these is row-major order over the logical shape.
  Sizes extents;
  /// The axes in memory order, outermost first.
  llvm::SmallVector<int, 6> order;
  DeviceGroup group;
  State state = Replicated;
  int axis = 0;
  /// `Sum` or `Max`.
  ReduceKind reduction = ReduceKind::Sum;
  int withinAxis = -1;
  friend bool operator==(const Distributed &, const Distributed &) = default;
};

} // namespace allot::plan
