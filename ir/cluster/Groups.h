#pragma once

#include "ir/cluster/Cluster.h"

#include <llvm/ADT/SmallVector.h>

namespace allot {

/// Ascending positions in a cluster.
using DeviceSet = llvm::SmallVector<int, 4>;

/// Parts that hold each device once, in the order of their first devices.
struct DevicePartition {
  /// What the devices of one part share, such as "NVLink island", "PCIe switch", "socket" or "host".
  std::string name;
  std::vector<DeviceSet> parts;
};

/// The ways in which links, and then kinds of device, divide the cluster. Those by link come finest first.
/// None is repeated, and none is just single devices or the whole, so a uniform machine has none.
std::vector<DevicePartition> naturalPartitions(const Cluster &cluster);

} // namespace allot
