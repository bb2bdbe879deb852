// docs/cost-model.md gives the source of each rate.
#include "ir/cluster/Links.h"

#include "ir/support/Units.h"

#include <cmath>

namespace allot {
namespace {

constexpr double gpuHopSeconds = 2.5 * micro;
constexpr double nvlinkShareOfPeak = 0.85;
/// For 16 lanes of PCIe 3. Each later generation doubles them.
constexpr double pcieOneWayRate = 11 * giga, pciePeerRate = 10 * giga, pcieStagedRate = 8 * giga;

/// A GPU that no preset describes is taken to have an A100's links.
const GpuSheet &nvlinkSheetOf(const DeviceModel &device) {
  const GpuSheet *preset = findGpuPreset(device.preset);
  return preset && preset->nvlinkCount > 0 ? *preset : *findGpuPreset("a100-80gb");
}

Link nvLinkOf(const GpuSheet &gpu, int count, bool throughSwitch) {
  return nvLink(count, gpu.nvlinkGbps / gpu.nvlinkCount, throughSwitch, gpu.reducesInSwitch);
}

/// The links between the GPUs at positions `a` > `b` of a DGX-1. The V100 has two more than the P100, which
/// double some of the same edges.
int cubeMeshLinks(int a, int b, int linksOfEach) {
  bool areTwins = a - b == 4;
  if (!areTwins && a / 4 != b / 4)
    return 0;
  bool isDoubled = areTwins ? b < 2 : (a + b) % 4 == 3 || b % 4 == 2;
  return isDoubled && linksOfEach >= 6 ? 2 : 1;
}

Link wiredLink(const DeviceModel &device, int a, int b, int deviceCount) {
  const GpuSheet &gpu = nvlinkSheetOf(device);
  int count = 0;
  if (gpu.wiring == NvLinkWiring::Pairs)
    count = a / 2 == b / 2 ? gpu.nvlinkCount : 0;
  else if (deviceCount > (gpu.wiring == NvLinkWiring::CubeMesh ? 8 : 4))
    return nvLinkOf(gpu, gpu.nvlinkCount, /*throughSwitch=*/true);
  else if (gpu.wiring == NvLinkWiring::CubeMesh)
    count = cubeMeshLinks(a, b, gpu.nvlinkCount);
  else
    count = gpu.nvlinkCount / (deviceCount - 1);
  return count > 0 ? nvLinkOf(gpu, count, /*throughSwitch=*/false) : *linkNamed(pcieNameOf(device), device);
}

} // namespace

PcieRoute usualPcieRoute(int generation, bool hasPeerAccess, int laneCount) {
  // Processors with PCIe 3 had too few lanes for a slot each, so boards put two GPUs behind a switch or gave
  // each half of the lanes.
  return {.generation = generation,
          .laneCount = laneCount,
          .hasPeerAccess = hasPeerAccess,
          .sharesUplink = generation <= 3 && laneCount == 16};
}

Link pcieLink(const PcieRoute &route) {
  // NCCL does not use peer access across sockets, where it is slower than staging.
  bool isStaged = !route.hasPeerAccess || route.path == LinkPath::AcrossSockets;
  double scale = std::ldexp(route.laneCount / 16.0, route.generation - 3);
  double rate =
      isStaged ? pcieStagedRate / (!route.hasPeerAccess && route.sharesUplink ? 2 : 1) : pciePeerRate;
  return {.name = "pcie" + std::to_string(route.generation) + (route.hasPeerAccess ? "" : "-nop2p"),
          .path = route.path,
          .bytesPerSecond = scale * rate,
          .oneWayBytesPerSecond = scale * pcieOneWayRate,
          .latencySeconds = gpuHopSeconds};
}

std::optional<PcieRoute> parsePcieName(llvm::StringRef name) {
  bool hasPeerAccess = !name.consume_back("-nop2p");
  int generation = 0;
  if (!name.consume_front("pcie") || name.getAsInteger(10, generation) || generation < 1 || generation > 6)
    return std::nullopt;
  return usualPcieRoute(generation, hasPeerAccess);
}

std::string pcieNameOf(const DeviceModel &device) {
  const GpuSheet *gpu = findGpuPreset(device.preset);
  return gpu ? pcieLink({.generation = gpu->pcieGeneration, .hasPeerAccess = gpu->hasPeerAccess}).name
             : "pcie4";
}

Link nvLink(int count, double gbpsEach, bool throughSwitch, bool reducesInSwitch) {
  double rate = nvlinkShareOfPeak * count * gbpsEach / 2 * giga;
  return {.name = throughSwitch ? "nvswitch" : "nv" + std::to_string(count),
          .path = throughSwitch ? LinkPath::NvSwitch : LinkPath::NvLink,
          .bytesPerSecond = rate,
          .oneWayBytesPerSecond = rate,
          .latencySeconds = gpuHopSeconds,
          .reducesInSwitch = throughSwitch && reducesInSwitch};
}

Link nvLinkToPeers(const GpuSheet &gpu, int count, int64_t peerCount) {
  return nvLinkOf(gpu, count, /*throughSwitch=*/count * peerCount > gpu.nvlinkCount);
}

Link memoryLink(const DeviceModel &device, bool isGpu) {
  // Sending a byte reads it and writes it.
  double rate = device.memoryBytesPerSecond / 2;
  return {.name = isGpu ? "device copies" : "shared memory",
          .path = LinkPath::Memory,
          .bytesPerSecond = rate,
          .oneWayBytesPerSecond = rate,
          .latencySeconds = isGpu ? device.launchSeconds : micro};
}

std::optional<int> parseNvLinkName(llvm::StringRef name) {
  int count = 0;
  if (!name.consume_front("nv") || name.getAsInteger(10, count) || count < 1 || count > mostNvLinks)
    return std::nullopt;
  return count;
}

std::optional<Link> linkNamed(llvm::StringRef name, const DeviceModel &device) {
  if (std::optional<PcieRoute> route = parsePcieName(name))
    return pcieLink(*route);
  if (name == "shared memory" || name == "device copies")
    return memoryLink(device, name == "device copies");
  const GpuSheet &gpu = nvlinkSheetOf(device);
  if (name == "nvswitch")
    return nvLinkOf(gpu, gpu.nvlinkCount, /*throughSwitch=*/true);
  std::optional<int> count = parseNvLinkName(name);
  return count ? std::optional(nvLinkOf(gpu, *count, /*throughSwitch=*/false)) : std::nullopt;
}

llvm::Error connectByName(const llvm::Twine &place, const Cluster &cluster, llvm::ArrayRef<int> devices,
                          llvm::StringRef name, Network &network) {
  std::vector<Link> ends;
  for (int position : devices) {
    const DeviceModel &device = cluster.devices[position];
    std::optional<Link> link = linkNamed(name == "nvlink" ? "nv1" : name, device);
    if (!link)
      return userError(place, "there is no link '" + name + "'",
                       "use pcie3, pcie4 or pcie5 (each also with -nop2p), nvlink, nvswitch, or nv2 for two "
                       "NVLinks between each pair");
    if (const GpuSheet *gpu = findGpuPreset(device.preset); link->isNvLink() && gpu && gpu->nvlinkCount == 0)
      return userError(place, "the " + gpu->name + " has no NVLink", "use a PCIe link, such as pcie4");
    ends.push_back(std::move(*link));
  }
  int count = static_cast<int>(devices.size());
  for (int a = 0; a < count; ++a)
    for (int b = 0; b < a; ++b) {
      int slower = ends[a].bytesPerSecond < ends[b].bytesPerSecond ? a : b;
      network.connect(devices[a], devices[b],
                      name == "nvlink" ? wiredLink(cluster.devices[devices[slower]], a, b, count)
                                       : ends[slower]);
    }
  return llvm::Error::success();
}

llvm::Expected<HostAdapters> adaptersNamed(const llvm::Twine &place, llvm::StringRef name) {
  constexpr double shareOfLineRate = 0.9, infinibandHopSeconds = 5 * micro, ethernetHopSeconds = 30 * micro;
  constexpr int mostAdapters = 64;
  constexpr double fewestGigabits = 1e-3, mostGigabits = 1e5;
  HostAdapters link;
  auto [countText, adapter] = name.contains('x') ? name.split('x') : std::pair(llvm::StringRef("1"), name);
  llvm::StringRef speed = adapter;
  bool isInfiniband = speed.consume_front("ib");
  double gigabits = 0;
  if ((!isInfiniband && !speed.consume_front("eth")) || speed.getAsDouble(gigabits) ||
      !(gigabits >= fewestGigabits && gigabits <= mostGigabits) ||
      countText.getAsInteger(10, link.adapterCount) || link.adapterCount < 1 ||
      link.adapterCount > mostAdapters)
    return userError(
        place, "there is no network '" + name + "'",
        "write ib or eth and its gigabits a second, such as ib200 or eth25, or 8xib200 for eight "
        "adapters in each host");
  double rate = shareOfLineRate * gigabits / 8 * giga;
  link.adapter = {.name = adapter.str(),
                  .path = LinkPath::BetweenHosts,
                  .bytesPerSecond = rate,
                  .oneWayBytesPerSecond = rate,
                  .latencySeconds = isInfiniband ? infinibandHopSeconds : ethernetHopSeconds};
  return link;
}

} // namespace allot
