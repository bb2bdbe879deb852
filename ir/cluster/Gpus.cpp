#include "ir/cluster/Gpus.h"

#include <llvm/Support/Regex.h>

#include <array>
#include <cmath>

namespace allot {
namespace {

constexpr double giga = 1e9, tera = 1e12, micro = 1e-6;

constexpr std::array<GpuSheet, 12> presets = {{
    {"p100", 10.6, 0, 16, 732, 160, "P100-SXM2-16GB"},
    {"v100", 15.7, 0, 16, 900, 300, "V100-SXM2-[0-9]+GB"},
    {"t4", 8.1, 0, 16, 320, 0, "T4"},
    {"rtx2080ti", 13.45, 0, 11, 616, 100, "RTX 2080 Ti"},
    {"rtx3090", 35.6, 35.6, 24, 936, 112.5, "RTX 3090"},
    {"rtx4090", 82.6, 82.6, 24, 1008, 0, "RTX 4090"},
    {"a100-40gb", 19.5, 156, 40, 1555, 600, "A100-(SXM4|PCIE)-40GB"},
    {"a100-80gb", 19.5, 156, 80, 2039, 600, "A100-SXM4-80GB"},
    {"l40s", 91.6, 183, 48, 864, 0, "L40S"},
    {"h100-pcie", 51.2, 378, 80, 2039, 600, "H100 PCIe"},
    {"h100-sxm", 67, 494.5, 80, 3350, 900, "H100 80GB HBM3"},
    {"h200", 67, 494.5, 141, 4800, 900, "H200"},
}};

/// The datacentre parts from Ampere on, whose tensor cores are wider than their generation's others.
bool hasWideTensorCores(int computeCapability) {
  return computeCapability == 80 || computeCapability / 20 == 5 || computeCapability == 90;
}

LinkModel gpuLink(std::string name, double bytesPerSecond) {
  return {.name = std::move(name),
          .bytesPerSecond = bytesPerSecond,
          .latencySeconds = 2.5 * micro,
          .overlaps = true};
}

} // namespace

llvm::ArrayRef<GpuSheet> gpuPresets() { return presets; }

const GpuSheet *presetOfDriverName(llvm::StringRef name) {
  for (const GpuSheet &preset : presets)
    if (llvm::Regex(("(^| )" + preset.driverName + "$").str()).match(name))
      return &preset;
  return nullptr;
}

GpuSheet estimateSheet(int computeCapability, int multiprocessorCount, double clockHertz,
                       double memoryBytesPerSecond) {
  // Multiply-adds of one multiprocessor in one cycle.
  int fp32Lanes = computeCapability == 60 || (computeCapability >= 70 && computeCapability <= 80) ? 64 : 128;
  int tf32Lanes = computeCapability < 80 ? 0 : fp32Lanes;
  if (hasWideTensorCores(computeCapability))
    tf32Lanes = 512 << (std::min(computeCapability, 100) - 80) / 10;
  double tflopsPerLane = 2 * clockHertz * multiprocessorCount / tera;
  return {.fp32Tflops = fp32Lanes * tflopsPerLane,
          .tf32Tflops = tf32Lanes * tflopsPerLane,
          .memoryGbps = memoryBytesPerSecond / giga};
}

double nvlinkGbpsEach(int computeCapability) {
  if (computeCapability == 86)
    return 28.125;
  if (computeCapability < 70)
    return 40;
  return computeCapability < 100 ? 50 : 100;
}

int64_t reservedGpuBytes(int gpuCount) {
  // For the context with the libraries' code, and for NCCL's buffers.
  constexpr int64_t contextBytes = int64_t{1} << 30, ncclBytes = int64_t{1} << 29;
  return contextBytes + (gpuCount > 1 ? ncclBytes : 0);
}

DeviceModel modelOf(const GpuSheet &gpu) {
  return {.name = gpu.name.str(),
          .memoryBytes = gpu.memoryGib << 30,
          .fp32Flops = gpu.fp32Tflops * tera,
          .tf32Flops = gpu.tf32Tflops * tera,
          .memoryBytesPerSecond = 0.8 * gpu.memoryGbps * giga,
          .launchSeconds = 3 * micro};
}

LinkModel nvlinkModel(double bothWaysGbps, bool throughSwitch) {
  return gpuLink(throughSwitch ? "nvswitch" : "nvlink", 0.8 * bothWaysGbps / 2 * giga);
}

LinkModel pcieModel(int generation, int laneCount, bool goesThroughHost) {
  return gpuLink("pcie" + std::to_string(generation) + (goesThroughHost ? "-nop2p" : ""),
                 std::ldexp((goesThroughHost ? 4 : 10) * giga, generation - 3) * laneCount / 16);
}

} // namespace allot
