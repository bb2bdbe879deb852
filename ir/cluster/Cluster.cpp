#include "ir/cluster/Cluster.h"

#include "ir/cluster/Gpus.h"
#include "ir/cluster/Links.h"
#include "ir/support/HostLimits.h"
#include "ir/support/Units.h"

#include <llvm/ADT/StringExtras.h>
#include <llvm/ADT/StringMap.h>
#include <llvm/TargetParser/Host.h>

namespace allot {
namespace {

bool isNumber(llvm::StringRef text) { return !text.empty() && llvm::all_of(text, llvm::isDigit); }

llvm::Expected<int> parseCount(const std::string &place, llvm::StringRef text, int most = maxHostDevices) {
  int count = 0;
  if (text.getAsInteger(10, count) || count < 1 || count > most)
    return userError(place, "'" + text + "' is not a number of devices",
                     "give a number from 1 to " + llvm::Twine(most));
  return count;
}

/// The cores that this process may use, shared out evenly, over one memory. The rates are those of a typical
/// server core.
Cluster cpuCluster(int count) {
  HostLimits limits;
  double cores = static_cast<double>(limits.usableCoreCount()) / count;
  double coreFlops = llvm::sys::getHostCPUFeatures().lookup("avx512f") ? 150 * giga : 95 * giga;
  constexpr double coreBandwidth = 18 * giga, socketBandwidth = 100 * giga;
  DeviceModel device{.name = "cpu",
                     .memoryBytes = limits.memoryBytes(),
                     .fp32Flops = cores * coreFlops,
                     .memoryBytesPerSecond = std::min(cores * coreBandwidth, socketBandwidth / count),
                     .launchSeconds = cpuLaunchSeconds};
  Link link = memoryLink(device, /*isGpu=*/false);
  // A device without a core waits for the scheduler.
  if (cores < 1)
    link.latencySeconds = 20 * micro;
  Cluster cluster{.backend = "cpu", .network = std::make_shared<Network>(count, link)};
  for (; device.ordinal < count; ++device.ordinal)
    cluster.devices.push_back(device);
  return cluster;
}

/// Reads COUNTxGPU, or several joined by '+'.
llvm::Expected<Cluster> gpuHost(const std::string &place, llvm::StringRef machine, llvm::StringRef linkName) {
  std::vector<const GpuSheet *> gpus;
  for (llvm::StringRef part : llvm::split(machine, '+')) {
    auto [countText, gpuName] = part.split('x');
    if (!isNumber(countText))
      return userError(
          place, "this is no cluster",
          "write cuda, cuda:2,3, cpu, cpu:N, COUNTxGPU:LINK such as 4xrtx2080ti:pcie3-nop2p, or the "
          "path of a cluster file");
    ALLOT_ASSIGN(int count, parseCount(place, countText));
    ALLOT_ASSIGN(const GpuSheet &gpu, gpuPresetNamed(place, gpuName));
    gpus.insert(gpus.end(), count, &gpu);
    ALLOT_TRY(parseCount(place, std::to_string(gpus.size())).takeError());
  }
  if (linkName.empty() && gpus.size() > 1)
    return userError(place, "several GPUs need a link", "add one, as in " + machine + ":pcie4");
  Cluster host = hostOfGpus(gpus);
  auto network = std::make_shared<Network>(host.size(), Link());
  ALLOT_TRY(connectByName(place, host, DeviceGroup::firstDevices(host.size()).devices,
                          linkName.empty() ? "pcie3" : linkName, *network));
  // Users copy the NV8 of `nvidia-smi topo -m`, which it also shows for a switch.
  if (std::optional<int> count = parseNvLinkName(linkName); count && llvm::all_equal(gpus))
    network = std::make_shared<Network>(host.size(), nvLinkToPeers(*gpus.front(), *count, host.size() - 1));
  host.network = std::move(network);
  return host;
}

llvm::Expected<Cluster> gpuCluster(const std::string &place, llvm::StringRef text) {
  auto [machine, links] = text.split(':');
  auto [linkName, networkName] = links.split(':');
  auto [hostsText, hostMachine] = machine.split('x');
  if (!isNumber(hostsText) || !hostMachine.contains('x') || !isNumber(hostMachine.split('x').first)) {
    ALLOT_ASSIGN(Cluster host, gpuHost(place, machine, linkName));
    if (!networkName.empty())
      return userError(place, "one host needs no network",
                       "put the number of hosts in front, as in 2x" + text);
    return host;
  }
  ALLOT_ASSIGN(int hostCount, parseCount(place, hostsText, maxClusterDevices));
  ALLOT_ASSIGN(Cluster host, gpuHost(place, hostMachine, linkName));
  ALLOT_TRY(parseCount(place, std::to_string(hostCount * host.size()), maxClusterDevices).takeError());
  if (networkName.empty() && hostCount == 1)
    return host;
  if (networkName.empty())
    return userError(place, "several hosts need a network",
                     "add one, as in " + machine + ":" + (linkName.empty() ? "pcie4" : linkName) + ":ib200");
  ALLOT_ASSIGN(HostAdapters between, adaptersNamed(place, networkName));
  for (DeviceModel &device : host.devices)
    device.memoryBytes += reservedGpuBytes(host.size()) - reservedGpuBytes(hostCount * host.size());
  return joinHosts(std::vector(hostCount, host), between.adapter, between.adapterCount);
}

} // namespace

llvm::Expected<Cluster> parseCluster(llvm::StringRef spec) {
  std::string lowerCase = spec.trim().lower(), place = "--cluster " + spec.str();
  llvm::StringRef text = lowerCase;
  Cluster cluster;
  if (text == "cpu" || text.starts_with("cpu:")) {
    ALLOT_ASSIGN(int count, parseCount(place, text == "cpu" ? "1" : text.split(':').second));
    cluster = cpuCluster(count);
  } else {
    ALLOT_ASSIGN(cluster, gpuCluster(place, text));
  }
  cluster.spec = lowerCase;
  return cluster;
}

} // namespace allot
