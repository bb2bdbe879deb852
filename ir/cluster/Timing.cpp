#include "ir/cluster/Timing.h"

namespace allot {

double kernelSeconds(const DeviceModel &device, double flops, double bytes) {
  // The peak counts a fused multiply-add as two operations, and most of a kernel's operations are single.
  return std::max(2 * flops / device.fp32Flops, bytes / device.memoryBytesPerSecond);
}

double librarySeconds(const DeviceModel &device, double flops, double bytes, plan::Precision precision) {
  constexpr double shareOfPeak = 0.8;
  double peak =
      precision == plan::Precision::Tf32 && device.tf32Flops > 0 ? device.tf32Flops : device.fp32Flops;
  // A small call also takes about a launch's time to fill the device.
  return std::max(flops / (shareOfPeak * peak), bytes / device.memoryBytesPerSecond) + device.launchSeconds;
}

TransferTime collectiveTime(const Cluster &cluster, plan::CollectiveKind kind, int deviceCount,
                            double wholeBytes) {
  using enum plan::CollectiveKind;
  const DeviceModel &device = cluster.devices.front();
  double hops = deviceCount - 1, othersShare = hops / deviceCount;
  auto overLink = [&](double hopCount, double bytes) {
    return TransferTime{2 * device.launchSeconds + hopCount * cluster.link.latencySeconds,
                        bytes / cluster.link.bytesPerSecond};
  };
  // The traffic of ring algorithms.
  switch (kind) {
  case Local:
    return {device.launchSeconds, wholeBytes / device.memoryBytesPerSecond};
  case AllReduce:
    return overLink(2 * hops, 2 * othersShare * wholeBytes);
  case Scatter:
  case Gather:
  case AllGather:
  case ReduceScatter:
    return overLink(hops, othersShare * wholeBytes);
  case AllToAll:
    return overLink(hops, othersShare * wholeBytes / 2);
  case Broadcast:
  case Reduce:
  case Copy:
    return overLink(hops, wholeBytes);
  }
  llvm_unreachable("unknown collective");
}

} // namespace allot
