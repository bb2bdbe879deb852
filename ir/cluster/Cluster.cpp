#include "ir/cluster/Cluster.h"

#include "ir/cluster/Gpus.h"

#include <llvm/ADT/StringExtras.h>
#include <llvm/ADT/StringMap.h>
#include <llvm/Support/Threading.h>
#include <llvm/TargetParser/Host.h>
#include <unistd.h>

namespace allot {
namespace {

constexpr int maxDevices = 256;
constexpr double giga = 1e9, micro = 1e-6;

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

/// The cores that this process may use, shared out evenly, over one memory. The rates are those of a typical
/// server core.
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

llvm::Expected<LinkModel> gpuLink(llvm::StringRef spec, const GpuSheet &gpu, llvm::StringRef name) {
  if (name == "nvlink" || name == "nvswitch") {
    if (gpu.nvlinkGbps == 0)
      return specError(spec, "the " + gpu.name + " has no NVLink", "use a PCIe link, such as pcie4");
    return nvlinkModel(gpu.nvlinkGbps, name == "nvswitch");
  }
  llvm::StringRef bus = name;
  bool goesThroughHost = bus.consume_back("-nop2p");
  if (bus != "pcie3" && bus != "pcie4" && bus != "pcie5")
    return specError(spec, "there is no link '" + name + "'",
                     "use pcie3, pcie4 or pcie5 (each also with -nop2p), nvlink or nvswitch");
  return pcieModel(bus.back() - '0', 16, goesThroughHost);
}

llvm::Expected<Cluster> gpuCluster(llvm::StringRef spec, llvm::StringRef text) {
  auto [machine, linkName] = text.split(':');
  auto [countText, gpuName] = machine.split('x');
  if (countText.empty() || !llvm::all_of(countText, llvm::isDigit))
    return specError(spec, "this is no cluster",
                     "write cuda, cuda:2,3, cpu, cpu:N, or COUNTxGPU:LINK such as 4xrtx2080ti:pcie3-nop2p");
  ALLOT_ASSIGN(int count, parseCount(spec, countText));
  llvm::ArrayRef<GpuSheet> gpus = gpuPresets();
  const auto *gpu = llvm::find_if(gpus, [&](const GpuSheet &preset) { return preset.name == gpuName; });
  if (gpu == gpus.end())
    return specError(
        spec, "there is no GPU '" + gpuName + "'",
        "use one of " +
            llvm::join(llvm::map_range(gpus, [](const GpuSheet &preset) { return preset.name; }), ", "));
  if (linkName.empty() && count > 1)
    return specError(spec, "several GPUs need a link", "add one, as in " + machine + ":pcie4");
  ALLOT_ASSIGN(LinkModel link, gpuLink(spec, *gpu, linkName.empty() ? "pcie3" : linkName));
  DeviceModel device = modelOf(*gpu);
  device.memoryBytes -= reservedGpuBytes(count);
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
