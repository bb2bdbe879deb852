#pragma once

#include "ir/cluster/Cluster.h"

#include <llvm/ADT/ArrayRef.h>

// The rates of GPUs and their links, whether a user described them or a driver did.
namespace allot {

/// Data-sheet figures; docs/placement.md gives their use.
struct GpuSheet {
  llvm::StringRef name;
  double fp32Tflops = 0, tf32Tflops = 0;
  int64_t memoryGib = 0;
  double memoryGbps = 0;
  /// Both directions together; 0 without NVLink.
  double nvlinkGbps = 0;
  /// A regular expression for what the driver calls it.
  llvm::StringRef driverName;
};

llvm::ArrayRef<GpuSheet> gpuPresets();
/// Null for any other GPU, which includes a preset's laptop version and a slice of one.
const GpuSheet *presetOfDriverName(llvm::StringRef name);

/// The peak rates that an architecture gives. The name and the memory's size are left unset.
GpuSheet estimateSheet(int computeCapability, int multiprocessorCount, double clockHertz,
                       double memoryBytesPerSecond);
/// One NVLink of that architecture, both directions together.
double nvlinkGbpsEach(int computeCapability);

/// What a plan must leave free on each of `gpuCount` GPUs. It is an estimate.
int64_t reservedGpuBytes(int gpuCount);

DeviceModel modelOf(const GpuSheet &gpu);
LinkModel nvlinkModel(double bothWaysGbps, bool throughSwitch);
LinkModel pcieModel(int generation, int laneCount, bool goesThroughHost);

} // namespace allot
