#pragma once

#include <llvm/ADT/ArrayRef.h>
#include <llvm/ADT/SmallVector.h>

#include <cstdint>
#include <string>

namespace allot {

/// The half-open range of parts that one device holds.
struct ShardBounds {
  int64_t begin = 0;
  int64_t size = 0;
  int64_t end() const { return begin + size; }
};

/// Devices that work on a tensor together, in rank order. A single device is a group of one.
struct DeviceGroup {
  /// Distinct positions in the cluster.
  llvm::SmallVector<int, 4> devices;
  /// Each rank's share of a split dimension, from 1 to `maxWeight`; empty for equal shares.
  llvm::SmallVector<int, 0> weights;
  static constexpr int maxWeight = 1 << 16;

  static DeviceGroup single(int device) { return {.devices = {device}}; }
  /// Devices 0 to `count` - 1.
  static DeviceGroup firstDevices(int count);

  int size() const { return static_cast<int>(devices.size()); }
  bool empty() const { return devices.empty(); }
  /// -1 for a device outside the group.
  int rankOf(int device) const;
  bool contains(int device) const { return rankOf(device) >= 0; }

  /// Shares out `parts` in rank order. No rank's size shrinks as `parts` grows, so memory planned for the
  /// largest batch holds every smaller one. Sizes may be 0.
  ShardBounds shard(int64_t parts, int rank) const;

  /// Such as "{0,1}", or "{0:2,1:1}" with weights.
  std::string str() const;
  friend bool operator==(const DeviceGroup &, const DeviceGroup &) = default;
};

} // namespace allot
