#pragma once

#include "ir/support/Error.h"

#include <string>
#include <vector>

namespace allot {

/// What the cost model knows of one device.
struct DeviceModel {
  std::string name;
  /// The backend's number for it.
  int ordinal = 0;
  int64_t memoryBytes = 0;
  /// Peak rates. `tf32Flops` is 0 without tensor cores for it.
  double fp32Flops = 0, tf32Flops = 0;
  double memoryBytesPerSecond = 0;
  /// The least that one step costs.
  double launchSeconds = 0;
};

/// The connection between any two devices.
struct LinkModel {
  std::string name;
  /// What a device can send, and receive, during a collective.
  double bytesPerSecond = 0;
  /// For each hop of a collective.
  double latencySeconds = 0;
  /// Whether transfers run beside compute.
  bool overlaps = false;
};

struct Cluster {
  /// As the user would write it.
  std::string spec;
  /// "cpu" or "cuda".
  std::string backend;
  std::vector<DeviceModel> devices;
  LinkModel link;

  int size() const { return static_cast<int>(devices.size()); }
};

/// Reads "cpu", "cpu:N", or a described machine such as "4xrtx2080ti:pcie3-nop2p".
llvm::Expected<Cluster> parseCluster(llvm::StringRef spec);

} // namespace allot
