#include "ir/cluster/Timing.h"

namespace allot {
namespace {

/// What the inner loop of a large matmul or convolution reaches.
constexpr double shareOfPeak = 0.75;
/// From Hopper on, busy tensor cores reach the GPU's power limit, and it lowers its clock.
constexpr double shareOfPeakAtPowerLimit = 0.6, powerLimitedBf16Flops = 500e12;
/// Winograd's F(2x2, 3x3) makes 4 results with 16 multiplications in place of 36.
constexpr double winogradGain = 36.0 / 16;
/// A library call leaves most of the device idle while it fills and while it drains, for about a launch's
/// time each.
constexpr double fillLaunches = 2;

/// The rate of the direct method's operations, which Winograd's method takes beyond the peak.
double libraryFlops(const DeviceModel &device, Routine routine, plan::Precision arithmetic) {
  double rate = shareOfPeak * device.fp32Flops * (routine == Routine::Winograd ? winogradGain : 1);
  if (routine == Routine::Depthwise || arithmetic == plan::Precision::Fp32)
    return rate;
  double share = device.bf16Flops > powerLimitedBf16Flops ? shareOfPeakAtPowerLimit : shareOfPeak;
  return std::max(
      rate, share * std::max(device.tf32Flops, arithmetic == plan::Precision::Bf16 ? device.bf16Flops : 0));
}

double sheetSeconds(const DeviceModel &device, const Work &work, plan::Precision arithmetic) {
  double memorySeconds = work.bytes / device.memoryBytesPerSecond;
  // Packing and transforming operands are passes of their own, so a library's two times add up.
  if (std::optional<Routine> routine = routineOf(work.kind))
    return (1 + fillLaunches) * device.launchSeconds + memorySeconds +
           work.flops / libraryFlops(device, *routine, arithmetic) + 2 * work.scalarFlops / device.fp32Flops;
  // The peak counts a fused multiply-add as two operations, and most of a kernel's operations are single.
  return device.launchSeconds + std::max(2 * work.flops / device.fp32Flops, memorySeconds);
}

double measuredSeconds(const DeviceModel &device, WorkRate rate, const Work &work,
                       plan::Precision arithmetic) {
  if (std::optional<Routine> routine = routineOf(work.kind))
    rate.secondsPerFlop *=
        libraryFlops(device, *routine, plan::Precision::Fp32) / libraryFlops(device, *routine, arithmetic);
  double scalarSeconds = work.scalarFlops > 0 ? kernelSeconds(device, work.scalarFlops, 0) : 0;
  return std::max(rate.secondsOf(work) + scalarSeconds, device.launchSeconds);
}

} // namespace

double stepSeconds(const DeviceModel &device, const Work &work, plan::Precision arithmetic) {
  if (device.measured)
    if (const std::optional<WorkRate> &rate = device.measured->of(work.kind))
      return measuredSeconds(device, *rate, work, arithmetic);
  return sheetSeconds(device, work, arithmetic);
}

double kernelSeconds(const DeviceModel &device, double flops, double bytes) {
  // The search prices parts of kernels, which have no fixed cost of their own. One of an op's three tensors
  // is its result.
  return stepSeconds(device, {WorkKind::Map, flops, bytes, bytes / 3}, plan::Precision::Fp32) -
         stepSeconds(device, {WorkKind::Map}, plan::Precision::Fp32);
}

double librarySeconds(const DeviceModel &device, const LibraryWork &work, plan::Precision precision) {
  bool isMatmul = work.routine == Routine::Matmul;
  int directionCount = isMatmul ? 1 : 3;
  // Over a matmul and its two gradients, each of the three matrices is the result once.
  double costlyBytes = isMatmul ? work.bytes / 3 : 0, seconds = 0;
  for (int direction = 0; direction < directionCount; ++direction)
    seconds += stepSeconds(device, {workKindOf(work.routine, direction), work.flops, work.bytes, costlyBytes},
                           precision);
  return seconds / directionCount - device.launchSeconds;
}

std::vector<double> relativeSpeeds(const Cluster &cluster, plan::Precision precision) {
  constexpr double side = 4096;
  std::vector<double> speeds;
  speeds.reserve(cluster.size());
  for (const DeviceModel &device : cluster.devices)
    speeds.push_back(
        1 / librarySeconds(device, {Routine::Matmul, 2 * side * side * side, 12 * side * side}, precision));
  double fastest = std::ranges::max(speeds);
  for (double &speed : speeds)
    speed /= fastest;
  return speeds;
}

} // namespace allot
