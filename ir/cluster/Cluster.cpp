#include "ir/cluster/Cluster.h"

#include <llvm/ADT/StringExtras.h>
#include <llvm/ADT/StringMap.h>
#include <llvm/Support/Threading.h>
#include <llvm/TargetParser/Host.h>
#include <unistd.h>

#include <array>

namespace allot {
namespace {

constexpr int maxDevices = 256;
constexpr double giga = 1e9, tera = 1e12, micro = 1e-6;

/// Data-sheet figures; docs/placement.md gives their use.
struct GpuPreset {
  llvm::StringLiteral name;
  double fp32Tflops, tf32Tflops;
  int64_t memoryGib;
  double memoryGbps;
  /// Both directions together; 0 without NVLink.
  double nvlinkGbps;
};

constexpr std::array<GpuPreset, 12> gpus = {{
    {"p100", 10.6, 0, 16, 732, 160},
    {"v100", 15.7, 0, 16, 900, 300},
    {"t4", 8.1, 0, 16, 320, 0},
    {"rtx2080ti", 13.45, 0, 11, 616, 100},
    {"rtx3090", 35.6, 35.6, 24, 936, 112.5},
    {"rtx4090", 82.6, 82.6, 24, 1008, 0},
    {"a100-40gb", 19.5, 156, 40, 1555, 600},
    {"a100-80gb", 19.5, 156, 80, 2039, 600},
    {"l40s", 91.6, 183, 48, 864, 0},
    {"h100-pcie", 51.2, 378, 80, 2039, 600},
    {"h100-sxm", 67, 494.5, 80, 3350, 900},
    {"h200", 67, 494.5, 141, 4800, 900},
}};

llvm::Error specError(llvm::StringRef spec, const llvm::Twine &problem, const llvm::Twine &remedy) {
  return userError("--cluster " + spec, problem, remedy);
}

llvm::Expected<int> parseCount(llvm::StringRef spec, llvm::StringRef text) {
  int count = 0;
  if (text.getAsInteger(10, count) || count < 1 || count > maxDevices)
    return specError(spec, "'" + text + "' is not a number of devices",
                     "give a number from 1 to " + llvm::Twine(maxDevices));
  return count;
}

/// The cores that this process may use, shared out evenly, over one memory. The rates are those of a typical server core.
Cluster cpuCluster(int count) {
  double cores = static_cast<double>(llvm::hardware_concurrency().compute_thread_count()) / count;
  double coreFlops = llvm::sys::getHostCPUFeatures().lookup("avx512f") ? 150 * giga : 95 * giga;
  constexpr double coreBandwidth = 18 * giga, socketBandwidth = 100 * giga;
  DeviceModel device{.name = "cpu",
                     .memoryBytes = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGE_SIZE),
                     .fp32Flops = cores * coreFlops,
                     .memoryBytesPerSecond = std::min(cores * coreBandwidth, socketBandwidth / count),
                     .launchSeconds = 0.3 * micro};
  // Sending a byte through shared memory reads it and writes it. A device without a core waits for the
  // scheduler.
  Cluster cluster{.backend = "cpu",
                  .devices = std::vector(count, device),
                  .link = {.name = "shared memory",
                           .bytesPerSecond = device.memoryBytesPerSecond / 2.5,
                           .latencySeconds = (cores < 1 ? 20 : 1) * micro}};
  return cluster;
}

llvm::Expected<LinkModel> gpuLink(llvm::StringRef spec, const GpuPreset &gpu, llvm::StringRef name) {
  LinkModel link{.name = name.str(), .latencySeconds = 2.5 * micro, .overlaps = true};
  if (name == "nvlink" || name == "nvswitch") {
    if (gpu.nvlinkGbps == 0)
      return specError(spec, "the " + gpu.name + " has no NVLink", "use a PCIe link, such as pcie4");
    link.bytesPerSecond = 0.8 * gpu.nvlinkGbps / 2 * giga;
    return link;
  }
  bool goesThroughHost = name.consume_back("-nop2p");
  if (name != "pcie3" && name != "pcie4" && name != "pcie5")
    return specError(spec, "there is no link '" + link.name + "'",
                     "use pcie3, pcie4 or pcie5 (each also with -nop2p), nvlink or nvswitch");
  link.bytesPerSecond = (goesThroughHost ? 4 : 10) * giga * (1 << (name.back() - '3'));
  return link;
}

llvm::Expected<Cluster> gpuCluster(llvm::StringRef spec, llvm::StringRef text) {
  auto [machine, linkName] = text.split(':');
  auto [countText, gpuName] = machine.split('x');
  if (countText.empty() || !llvm::all_of(countText, llvm::isDigit))
    return specError(spec, "this is no cluster",
                     "write cpu, cpu:N, or COUNTxGPU:LINK such as 4xrtx2080ti:pcie3-nop2p");
  ALLOT_ASSIGN(int count, parseCount(spec, countText));
  const auto *gpu = llvm::find_if(gpus, [&](const GpuPreset &preset) { return preset.name == gpuName; });
  if (gpu == gpus.end())
    return specError(
        spec, "there is no GPU '" + gpuName + "'",
        "use one of " +
            llvm::join(llvm::map_range(gpus, [](const GpuPreset &preset) { return preset.name; }), ", "));
  if (linkName.empty() && count > 1)
    return specError(spec, "several GPUs need a link", "add one, as in " + machine + ":pcie4");
  ALLOT_ASSIGN(LinkModel link, gpuLink(spec, *gpu, linkName.empty() ? "pcie3" : linkName));
  DeviceModel device{.name = gpu->name.str(),
                     .memoryBytes = gpu->memoryGib << 30,
                     .fp32Flops = gpu->fp32Tflops * tera,
                     .tf32Flops = gpu->tf32Tflops * tera,
                     .memoryBytesPerSecond = 0.8 * gpu->memoryGbps * giga,
                     .launchSeconds = 3 * micro};
  return Cluster{.backend = "cuda", .devices = std::vector(count, device), .link = link};
}

} // namespace

llvm::Expected<Cluster> parseCluster(llvm::StringRef spec) {
  std::string lowerCase = spec.trim().lower();
  llvm::StringRef text = lowerCase;
  Cluster cluster;
  if (text == "cpu" || text.starts_with("cpu:")) {
    ALLOT_ASSIGN(int count, parseCount(spec, text == "cpu" ? "1" : text.split(':').second));
    cluster = cpuCluster(count);
  } else {
    ALLOT_ASSIGN(cluster, gpuCluster(spec, text));
  }
  cluster.spec = lowerCase;
  for (auto [position, device] : llvm::enumerate(cluster.devices))
    device.ordinal = static_cast<int>(position);
  return cluster;
}

} // namespace allot
