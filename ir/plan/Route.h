#pragma once

#include "ir/plan/Plan.h"

// How devices that cannot read each other's memory carry out a collective: by a communication library's own
// operations where they fit, and otherwise by messages.
namespace allot::plan {

/// Where elements lie on one device.
struct Location {
  /// Nothing for the step's scratch.
  std::optional<BufferId> buffer;
  /// Where the area starts in the scratch: a multiple of `bufferAlignment`.
  int64_t scratchOffsetBytes = 0;
  /// These count elements from the start of the buffer or the area.
  int64_t offset = 0;
  llvm::SmallVector<int64_t, 4> strides;
};

/// A `Transfer` within one device.
struct LocalTransfer {
  ElementType type = ElementType::F32;
  ReduceKind reduction = ReduceKind::Sum;
  llvm::SmallVector<int64_t, 4> extents;
  llvm::SmallVector<Location, 1> sources;
  Location destination;
};

/// Consecutive elements. A device's sends to a peer match that peer's receives from it, in order.
struct Message {
  int peer = 0;
  Location location;
  ElementType type = ElementType::F32;
  int64_t count = 0;
};

/// Local work, and then messages that are all under way at once.
struct Round {
  std::vector<LocalTransfer> transfers;
  std::vector<Message> sends, receives;
};

/// One operation among all of the step's devices, ranked in ascending order.
struct LibraryCall {
  /// `AllReduce`, `Broadcast`, `Reduce`, `AllGather` or `ReduceScatter`.
  CollectiveKind kind = CollectiveKind::AllReduce;
  BufferId from, to;
  ElementType type = ElementType::F32;
  ReduceKind reduction = ReduceKind::Sum;
  /// Of one rank's piece, where the tensor is split.
  int64_t count = 0;
  /// The device that a broadcast starts from, or a reduction ends on.
  int root = 0;
};

/// One device's part. The calls and the rounds are independent of each other.
struct Route {
  std::vector<LibraryCall> calls;
  /// The first packs, and brings each transfer's sources to its worker. The second unpacks and reduces in
  /// rank order, and hands shared results on.
  std::array<Round, 2> rounds;
  int64_t scratchBytes = 0;
};

/// Whether two of the plan's devices are one piece of hardware. Libraries refuse that, so no route has calls.
bool sharesHardware(const Plan &plan);

/// The route of each device of the plan through a bound collective. Whole tensors whose buffers lie end to
/// end move as one, so a route may run past the end of a buffer into its neighbours. `mayShareGpus` says
/// that the library takes several ranks on one GPU.
std::vector<Route> routesOf(const Step &step, const Plan &plan, const Program &program,
                            bool mayShareGpus = false);

/// Whether a box with these extents has its elements side by side, in order.
bool isContiguous(llvm::ArrayRef<int64_t> extents, llvm::ArrayRef<int64_t> strides);

} // namespace allot::plan
