#pragma once

#include <llvm/ADT/ArrayRef.h>
#include <llvm/ADT/SmallVector.h>
#include <llvm/ADT/StringRef.h>

#include <cstdint>
#include <string>
#include <vector>

namespace allot {

/// The half-open range of parts that one device holds.
struct ShardBounds {
  int64_t begin = 0;
  int64_t size = 0;
  int64_t end() const { return begin + size; }
};

/// Which members of a group share something out. A group that is no grid has only `Both`.
enum class GridAxis : uint8_t {
  /// Each device has a share of its own. On a grid, the rows share first, and then each row shares its share.
  Both,
  /// Each row has a share, which all its devices hold.
  Across,
  /// The devices of a row have a share each, and all rows are alike.
  Within,
};

/// Empty for `Both`.
llvm::StringRef nameOf(GridAxis axis);

/// Devices that work on a tensor together, in rank order. A single device is a group of one.
struct DeviceGroup {
  /// Distinct positions in the cluster.
  llvm::SmallVector<int, 4> devices;
  /// Each rank's share of a split dimension, from 1 to `maxWeight`; empty for equal shares.
  llvm::SmallVector<int, 0> weights;
  static constexpr int maxWeight = 1 << 16;
  /// Above 1, the devices form a grid of two or more rows of this length. The first column's weights are then
  /// the rows', and the first row's are the columns'.
  int columns = 1;

  static DeviceGroup single(int device) { return {.devices = {device}}; }
  /// Devices 0 to `count` - 1.
  static DeviceGroup firstDevices(int count);

  int size() const { return static_cast<int>(devices.size()); }
  bool empty() const { return devices.empty(); }
  /// -1 for a device outside the group.
  int rankOf(int device) const;
  bool contains(int device) const { return rankOf(device) >= 0; }

  bool isGrid() const { return columns > 1; }
  /// Whether `columns` suits the devices.
  bool hasValidShape() const {
    return columns == 1 || (isGrid() && size() % columns == 0 && size() > columns);
  }
  /// Into how many shares `over` divides something.
  int shareCount(GridAxis over) const;
  /// The plain groups in which `over` shares out: the columns for `Across`, and the rows for `Within`. For
  /// `Both` it is this group itself.
  std::vector<DeviceGroup> lines(GridAxis over) const;

  /// Shares out `parts` in rank order. No rank's size shrinks as `parts` grows, so memory planned for the
  /// largest batch holds every smaller one. Sizes may be 0.
  ShardBounds shard(int64_t parts, int rank, GridAxis over = GridAxis::Both) const;

  /// Such as "{0,1}", "{0:2,1:1}" with weights, or "{0,1;2,3}" for a grid.
  std::string str() const;
  friend bool operator==(const DeviceGroup &, const DeviceGroup &) = default;
};

} // namespace allot
