#include "ir/cluster/Groups.h"

#include "ir/cluster/Network.h"

#include <llvm/ADT/IntEqClasses.h>

namespace allot {
namespace {

using Relation = llvm::function_ref<bool(int, int)>;

/// Only devices of one host are ever joined.
std::vector<DeviceSet> connectedParts(const Cluster &cluster, Relation areJoined) {
  llvm::IntEqClasses classes(cluster.size());
  forEachPairInAHost(cluster, [&](int a, int b) {
    if (areJoined(a, b))
      classes.join(a, b);
  });
  classes.compress();
  std::vector<DeviceSet> parts(classes.getNumClasses());
  for (int device = 0; device < cluster.size(); ++device)
    parts[classes[device]].push_back(device);
  return parts;
}

/// Each device goes to the first part in which it is joined to all.
std::vector<DeviceSet> fullyJoinedParts(const Cluster &cluster, Relation areJoined) {
  std::vector<DeviceSet> parts;
  for (int device = 0, firstOfHost = 0; device < cluster.size(); ++device) {
    if (device > 0 && cluster.devices[device].host != cluster.devices[device - 1].host)
      firstOfHost = static_cast<int>(parts.size());
    auto part = llvm::find_if(llvm::drop_begin(parts, firstOfHost), [&](const DeviceSet &members) {
      return llvm::all_of(members, [&](int member) { return areJoined(device, member); });
    });
    (part == parts.end() ? parts.emplace_back() : *part).push_back(device);
  }
  return parts;
}

std::vector<DeviceSet> partsByKind(const Cluster &cluster) {
  std::vector<DeviceSet> parts;
  for (auto [position, device] : llvm::enumerate(cluster.devices)) {
    auto part = llvm::find_if(parts, [&](const DeviceSet &members) {
      const DeviceModel &first = cluster.devices[members.front()];
      return first.name == device.name && first.fp32Flops == device.fp32Flops;
    });
    (part == parts.end() ? parts.emplace_back() : *part).push_back(static_cast<int>(position));
  }
  return parts;
}

/// The rates at which the links of the hosts fall into a faster and a much slower class, fastest first.
std::vector<double> rateSteps(const Cluster &cluster) {
  constexpr double step = 1.5;
  std::vector<double> rates, steps;
  forEachPairInAHost(cluster, [&](int a, int b) {
    if (const Link &link = cluster.network->between(a, b); !link.isNvLink())
      rates.push_back(link.bytesPerSecond);
  });
  llvm::sort(rates, std::greater());
  for (size_t i = 1; i < rates.size(); ++i)
    if (rates[i - 1] >= step * rates[i])
      steps.push_back(rates[i - 1]);
  return steps;
}

} // namespace

std::vector<DevicePartition> naturalPartitions(const Cluster &cluster) {
  int count = cluster.size();
  std::vector<DevicePartition> partitions;
  auto add = [&](llvm::StringRef name, std::vector<DeviceSet> parts) {
    if (parts.size() > 1 && std::ssize(parts) < count &&
        llvm::none_of(partitions, [&](const DevicePartition &other) { return other.parts == parts; }))
      partitions.push_back({name.str(), std::move(parts)});
  };
  auto linkedBy = [&](auto isWanted) {
    return [&, isWanted](int a, int b) { return isWanted(cluster.network->between(a, b)); };
  };
  auto byNvLink = linkedBy([](const Link &link) { return link.isNvLink(); });
  auto byPcieUpTo = [&](LinkPath path) {
    return linkedBy([path](const Link &link) { return link.isPcie() && link.path <= path; });
  };

  // Where two coincide, the first gives the name.
  add("host", connectedParts(cluster, [](int, int) { return true; }));
  add("NVLink island", connectedParts(cluster, byNvLink));
  add("NVLink clique", fullyJoinedParts(cluster, byNvLink));
  add("PCIe switch", connectedParts(cluster, byPcieUpTo(LinkPath::PcieSwitch)));
  add("socket", connectedParts(cluster, byPcieUpTo(LinkPath::WithinSocket)));
  for (double rate : rateSteps(cluster))
    add("faster links",
        connectedParts(cluster, linkedBy([rate](const Link &link) { return link.bytesPerSecond >= rate; })));
  llvm::stable_sort(partitions, [](const DevicePartition &a, const DevicePartition &b) {
    return a.parts.size() > b.parts.size();
  });

  add("kind of device", partsByKind(cluster));
  return partitions;
}

} // namespace allot
