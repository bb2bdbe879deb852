#include "ir/cluster/Gpus.h"

#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/Regex.h>

#include <array>

namespace allot {
namespace {

constexpr double giga = 1e9, tera = 1e12;

using enum NvLinkWiring;
constexpr auto presets = std::to_array<GpuSheet>({
    {"k80", 4.37, 0, 0, 12, 240, 3, true, "K80"},
    {"titanx", 6.6, 0, 0, 12, 336.5, 3, true, "GTX TITAN X"},
    {"gtx1080ti", 11.34, 0, 0, 11, 484, 3, true, "GTX 1080 Ti"},
    {"titanxp", 12.15, 0, 0, 12, 547.7, 3, true, "TITAN Xp"},
    {"p100", 10.6, 0, 0, 16, 732, 3, true, "P100-SXM2-16GB", 4, 160, CubeMesh},
    {"v100", 15.7, 0, 0, 16, 900, 3, true, "V100-SXM2-16GB", 6, 300, CubeMesh},
    {"v100-32gb", 15.7, 0, 0, 32, 900, 3, true, "V100-SXM[23]-32GB", 6, 300, CubeMesh},
    {"t4", 8.1, 0, 0, 16, 320, 3, true, "T4"},
    {"rtx2080ti", 13.45, 0, 0, 11, 616, 3, false, "RTX 2080 Ti", 2, 100},
    {"titanrtx", 16.31, 0, 0, 24, 672, 3, false, "TITAN RTX", 2, 100},
    {"rtx3090", 35.6, 35.6, 71, 24, 936, 4, false, "RTX 3090", 4, 112.5},
    {"rtx4090", 82.6, 82.6, 165.2, 24, 1008, 4, false, "RTX 4090"},
    {"a100-40gb", 19.5, 156, 312, 40, 1555, 4, true, "A100-(SXM4|PCIE)-40GB", 12, 600, AllToAll},
    {"a100-80gb", 19.5, 156, 312, 80, 2039, 4, true, "A100(-SXM4-80GB| 80GB PCIe)", 12, 600, AllToAll},
    {"l40s", 91.6, 183, 362, 48, 864, 4, true, "L40S"},
    {"h100-pcie", 51.2, 378, 756, 80, 2039, 5, true, "H100 PCIe", 12, 600},
    {"h100-sxm", 67, 494.5, 989, 80, 3350, 5, true, "H100 80GB HBM3", 18, 900, AllToAll, true},
    {"h200", 67, 494.5, 989, 141, 4800, 5, true, "H200", 18, 900, AllToAll, true},
});

/// The datacentre parts from Ampere on, whose tensor cores are wider than their generation's others.
bool hasWideTensorCores(int computeCapability) {
  return computeCapability == 80 || computeCapability / 20 == 5 || computeCapability == 90;
}

} // namespace

llvm::ArrayRef<GpuSheet> gpuPresets() { return presets; }

const GpuSheet *findGpuPreset(llvm::StringRef name) {
  for (const GpuSheet &preset : presets)
    if (preset.name.equals_insensitive(name))
      return &preset;
  return nullptr;
}

llvm::Expected<const GpuSheet &> gpuPresetNamed(const llvm::Twine &place, llvm::StringRef name) {
  if (const GpuSheet *preset = findGpuPreset(name))
    return *preset;
  auto names = llvm::map_range(presets, [](const GpuSheet &preset) { return preset.name; });
  return userError(place, "there is no GPU '" + name + "'", "use one of " + llvm::join(names, ", "));
}

const GpuSheet *presetOfDriverName(llvm::StringRef name) {
  for (const GpuSheet &preset : presets)
    if (llvm::Regex(("(^| )" + preset.driverName + "$").str(), llvm::Regex::IgnoreCase).match(name))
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
          .bf16Tflops = 2 * tf32Lanes * tflopsPerLane,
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
          .preset = gpu.name.str(),
          .memoryBytes = gpu.memoryGib << 30,
          .fp32Flops = gpu.fp32Tflops * tera,
          .tf32Flops = gpu.tf32Tflops * tera,
          .bf16Flops = gpu.bf16Tflops * tera,
          .memoryBytesPerSecond = shareOfMemoryPeak * gpu.memoryGbps * giga,
          .launchSeconds = gpuLaunchSeconds};
}

Cluster hostOfGpus(llvm::ArrayRef<const GpuSheet *> gpus) {
  Cluster cluster{.backend = "cuda", .overlaps = true};
  for (const GpuSheet *gpu : gpus) {
    DeviceModel device = modelOf(*gpu);
    device.ordinal = cluster.size();
    device.memoryBytes -= reservedGpuBytes(static_cast<int>(gpus.size()));
    cluster.devices.push_back(std::move(device));
  }
  return cluster;
}

} // namespace allot
