#pragma once

#include "ir/cluster/Cluster.h"
#include "ir/plan/Plan.h"

// Turns work into predicted seconds. The search and the simulator share these, so that they agree.
namespace allot {

/// A generated kernel, without its launch.
double kernelSeconds(const DeviceModel &device, double flops, double bytes);
/// A matmul or convolution, without its launch.
double librarySeconds(const DeviceModel &device, double flops, double bytes, plan::Precision precision);

/// Apart, because conversions that are launched together pay the latency once.
struct TransferTime {
  double latencySeconds = 0;
  double streamSeconds = 0;
  double total() const { return latencySeconds + streamSeconds; }
};

/// For a tensor of `wholeBytes` in all, among `deviceCount` devices.
TransferTime collectiveTime(const Cluster &cluster, plan::CollectiveKind kind, int deviceCount,
                            double wholeBytes);

} // namespace allot
