#pragma once

#include "ir/support/Error.h"

#include <memory>
#include <string>
#include <vector>

namespace allot {

struct MeasuredRates;
struct Network;

/// What the cost model knows of one device.
struct DeviceModel {
  std::string name;
  /// The GPU preset that its rates come from; empty if they come from elsewhere.
  std::string preset;
  /// The backend's number for it. The numbers run on from one host to the next.
  int ordinal = 0;
  /// Hosts count from 0, and the devices of one host are adjacent.
  int host = 0;
  /// What a plan may use.
  int64_t memoryBytes = 0;
  /// Peak rates. The last two are 0 without tensor cores for that type.
  double fp32Flops = 0, tf32Flops = 0, bf16Flops = 0;
  /// What a long stream achieves.
  double memoryBytesPerSecond = 0;
  /// The least that one step costs.
  double launchSeconds = 0;
  /// Null until `allot cluster --measure` has timed it; then it stands in for the rates above.
  std::shared_ptr<const MeasuredRates> measured;
};

/// A machine to plan for. Timing.h turns work on it into seconds, and Groups.h lists its natural groups.
struct Cluster {
  /// As the user would write it.
  std::string spec;
  /// "cpu" or "cuda".
  std::string backend;
  std::vector<DeviceModel> devices;
  /// Whether transfers run beside compute.
  bool overlaps = false;
  /// The links between the devices; see Network.h. Never null in a cluster that was read or found.
  std::shared_ptr<const Network> network;

  int size() const { return static_cast<int>(devices.size()); }
  int hostCount() const { return devices.empty() ? 0 : devices.back().host + 1; }
};

/// Reads "cpu", "cpu:N", or a described machine such as "4xrtx2080ti:pcie3-nop2p" or
/// "2x8xa100-80gb:nvswitch:ib200".
llvm::Expected<Cluster> parseCluster(llvm::StringRef spec);

} // namespace allot
