#include "ir/cluster/Gpus.h"

#include "ir/support/Units.h"

#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/Regex.h>

#include <array>

namespace allot {
namespace {

/// From Ampere on, a GeForce card's tensor cores do TF32 at the rate of fp32, and bf16 with fp32 sums at
/// twice that.
constexpr GpuSheet geForce(llvm::StringRef name, double fp32Tflops, int64_t memoryMib, double memoryGbps,
                           int pcieGeneration, llvm::StringRef driverName) {
  return {name,       fp32Tflops,     fp32Tflops, 2 * fp32Tflops, memoryMib,
          memoryGbps, pcieGeneration, false,      driverName};
}

constexpr auto presets = std::to_array<GpuSheet>({
    {"k80", 4.37, 0, 0, 11441, 240, 3, true, "K80"},
    {"titanx", 6.6, 0, 0, 12288, 336.5, 3, true, "GTX TITAN X"},
    {"gtx1080ti", 11.34, 0, 0, 11264, 484, 3, true, "GTX 1080 Ti"},
    {"titanxp", 12.15, 0, 0, 12288, 547.7, 3, true, "TITAN Xp"},
    {"p100", 10.6, 0, 0, 16384, 732, 3, true, "P100-SXM2-16GB", 4, 160, NvLinkWiring::CubeMesh},
    {"v100", 15.7, 0, 0, 16384, 900, 3, true, "V100-SXM2-16GB", 6, 300, NvLinkWiring::CubeMesh},
    {"v100-32gb", 15.7, 0, 0, 32768, 900, 3, true, "V100-SXM[23]-32GB", 6, 300, NvLinkWiring::CubeMesh},
    {"t4", 8.1, 0, 0, 15360, 320, 3, true, "T4"},
    {"rtx2080ti", 13.45, 0, 0, 11264, 616, 3, false, "RTX 2080 Ti", 2, 100},
    {"titanrtx", 16.31, 0, 0, 24576, 672, 3, false, "TITAN RTX", 2, 100},
    geForce("rtx3060", 12.74, 12288, 360, 4, "RTX 3060"),
    geForce("rtx3060ti", 16.2, 8192, 448, 4, "RTX 3060 Ti"),
    geForce("rtx3070", 20.31, 8192, 448, 4, "RTX 3070"),
    geForce("rtx3070ti", 21.75, 8192, 608, 4, "RTX 3070 Ti"),
    geForce("rtx3080", 29.8, 10240, 760, 4, "RTX 3080"),
    geForce("rtx3080ti", 34.1, 12288, 912, 4, "RTX 3080 Ti"),
    {"rtx3090", 35.6, 35.6, 71, 24576, 936, 4, false, "RTX 3090", 4, 112.5},
    {"rtx3090ti", 40, 40, 80, 24564, 1008, 4, false, "RTX 3090 Ti", 4, 112.5},
    // The 4060 and 5060 cards have eight PCIe lanes, which are as fast as sixteen of the generation before.
    geForce("rtx4060", 15.11, 8188, 272, 3, "RTX 4060"),
    geForce("rtx4060ti", 22.06, 8188, 288, 3, "RTX 4060 Ti"),
    geForce("rtx4060ti-16gb", 22.06, 16380, 288, 3, "RTX 4060 Ti 16GB"),
    geForce("rtx4070", 29.15, 12282, 504, 4, "RTX 4070"),
    geForce("rtx4070super", 35.48, 12282, 504, 4, "RTX 4070 SUPER"),
    geForce("rtx4070ti", 40.09, 12282, 504, 4, "RTX 4070 Ti"),
    geForce("rtx4070tisuper", 44.1, 16376, 672, 4, "RTX 4070 Ti SUPER"),
    geForce("rtx4080", 48.7, 16376, 716.8, 4, "RTX 4080"),
    geForce("rtx4080super", 52.2, 16376, 736, 4, "RTX 4080 SUPER"),
    geForce("rtx4090", 82.6, 24564, 1008, 4, "RTX 4090"),
    geForce("rtx5060", 19.18, 8151, 448, 4, "RTX 5060"),
    geForce("rtx5060ti", 23.7, 8151, 448, 4, "RTX 5060 Ti"),
    geForce("rtx5060ti-16gb", 23.7, 16311, 448, 4, "RTX 5060 Ti 16GB"),
    geForce("rtx5070", 30.84, 12227, 672, 5, "RTX 5070"),
    geForce("rtx5070ti", 43.94, 16303, 896, 5, "RTX 5070 Ti"),
    geForce("rtx5080", 56.28, 16303, 960, 5, "RTX 5080"),
    geForce("rtx5090", 104.8, 32607, 1792, 5, "RTX 5090"),
    {"rtxa5000", 27.77, 55.5, 111.1, 24564, 768, 4, true, "RTX A5000", 4, 112.5},
    {"rtxa6000", 38.7, 77.4, 154.8, 49140, 768, 4, true, "RTX A6000", 4, 112.5},
    {"rtx6000ada", 91.1, 182.1, 364.2, 49140, 960, 4, true, "RTX 6000 Ada( Generation)?"},
    {"a10", 31.2, 62.5, 125, 23028, 600, 4, true, "A10"},
    {"a10g", 35, 35, 70, 23028, 600, 4, false, "A10G"},
    {"a40", 37.4, 74.8, 149.6, 46068, 696, 4, true, "A40", 4, 112.5},
    {"a100-40gb", 19.5, 156, 312, 40960, 1555, 4, true, "A100-(SXM4|PCIE)-40GB", 12, 600,
     NvLinkWiring::AllToAll},
    {"a100-80gb", 19.5, 156, 312, 81920, 2039, 4, true, "A100(-SXM4-80GB| 80GB PCIe)", 12, 600,
     NvLinkWiring::AllToAll},
    {"a800", 19.5, 156, 312, 81920, 2039, 4, true, "A800(-SXM4-80GB| 80GB PCIe)", 8, 400,
     NvLinkWiring::AllToAll},
    {"l4", 30.3, 60, 121, 23034, 300, 4, true, "L4"},
    {"l40", 90.5, 90.5, 181, 46068, 864, 4, true, "L40"},
    {"l40s", 91.6, 183, 362, 46068, 864, 4, true, "L40S"},
    {"h100-pcie", 51.2, 378, 756, 81559, 2039, 5, true, "H100 PCIe", 12, 600},
    {"h100-sxm", 67, 494.5, 989, 81559, 3350, 5, true, "H100 80GB HBM3", 18, 900, NvLinkWiring::AllToAll,
     true},
    {"h800", 67, 494.5, 989, 81559, 3350, 5, true, "H800", 8, 400, NvLinkWiring::AllToAll, true},
    {"h200", 67, 494.5, 989, 143771, 4800, 5, true, "H200", 18, 900, NvLinkWiring::AllToAll, true},
    {"b200", 80, 1125, 2250, 183359, 8000, 5, true, "B200", 18, 1800, NvLinkWiring::AllToAll, true},
});

/// Other names for presets, as `plainName` gives them. One that leaves the memory open gets the least.
constexpr std::pair<llvm::StringLiteral, llvm::StringLiteral> aliases[] = {
    {"a100", "a100-40gb"},    {"h100", "h100-sxm"}, {"h10080gb", "h100-sxm"},
    {"h100sxm5", "h100-sxm"}, {"v10016gb", "v100"}, {"h200sxm", "h200"}};

/// "rtx4090" for "NVIDIA GeForce RTX 4090".
std::string plainName(llvm::StringRef name) {
  std::string letters = name.lower();
  llvm::erase_if(letters, [](char letter) { return !llvm::isAlnum(letter); });
  llvm::StringRef plain = letters;
  for (llvm::StringRef brand : {"nvidia", "geforce", "tesla"})
    plain.consume_front(brand);
  return plain.str();
}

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
  std::string plain = plainName(name);
  for (const GpuSheet &preset : presets)
    if (llvm::is_contained({plain, "rtx" + plain}, plainName(preset.name)))
      return preset;
  for (auto [alias, preset] : aliases)
    if (alias == plain)
      return *findGpuPreset(preset);
  if (const GpuSheet *preset = presetOfDriverName(name))
    return *preset;
  auto names = llvm::map_range(presets, [](const GpuSheet &preset) { return preset.name; });
  return userError(place, "there is no GPU '" + name + "'",
                   "use one of " + llvm::join(names, ", ") + "; or describe it in a cluster file");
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
          .memoryBytes = gpu.memoryMib << 20,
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
