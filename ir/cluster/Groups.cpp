#include "ir/cluster/Groups.h"

#include "ir/cluster/Network.h"

#include <llvm/ADT/IntEqClasses.h>

namespace allot {
namespace {

using Relation = llvm::function_ref<bool(int, int)>;

std::vector<DeviceSet> connectedParts(int deviceCount, Relation areJoined) {
  llvm::IntEqClasses classes(deviceCount);
  for (int a = 0; a < deviceCount; ++a)
    for (int b = 0; b < a; ++b)
      if (areJoined(a, b))
        classes.join(a, b);
  classes.compress();
  std::vector<DeviceSet> parts(classes.getNumClasses());
  for (int device = 0; device < deviceCount; ++device)
    parts[classes[device]].push_back(device);
  return parts;
}

/// Each device goes to the first part in which it is joined to all.
std::vector<DeviceSet> fullyJoinedParts(int deviceCount, Relation areJoined) {
  std::vector<DeviceSet> parts;
  for (int device = 0; device < deviceCount; ++device) {
    auto part = llvm::find_if(parts, [&](const DeviceSet &members) {
      return llvm::all_of(members, [&](int member) { return areJoined(device, member); });
    });
    (part == parts.end() ? parts.emplace_back() : *part).push_back(device);
  }
  return parts;
}

/// The rates at which the links of the hosts fall into a faster and a much slower class, fastest first.
std::vector<double> rateSteps(const Cluster &cluster) {
  constexpr double step = 1.5;
  std::vector<double> rates, steps;
  for (int a = 0; a < cluster.size(); ++a)
    for (int b = 0; b < a; ++b)
      if (cluster.devices[a].host == cluster.devices[b].host && !cluster.network->between(a, b).isNvLink())
        rates.push_back(cluster.network->between(a, b).bytesPerSecond);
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
  auto shareHost = [&](int a, int b) { return cluster.devices[a].host == cluster.devices[b].host; };
  auto linkedBy = [&](auto isWanted) {
    return
        [&, isWanted](int a, int b) { return shareHost(a, b) && isWanted(cluster.network->between(a, b)); };
  };
  auto byNvLink = linkedBy([](const Link &link) { return link.isNvLink(); });
  auto byPcieUpTo = [&](LinkPath path) {
    return linkedBy([path](const Link &link) { return link.isPcie() && link.path <= path; });
  };

  // Where two coincide, the first gives the name.
  add("host", connectedParts(count, shareHost));
  add("NVLink island", connectedParts(count, byNvLink));
  add("NVLink clique", fullyJoinedParts(count, byNvLink));
  add("PCIe switch", connectedParts(count, byPcieUpTo(LinkPath::PcieSwitch)));
  add("socket", connectedParts(count, byPcieUpTo(LinkPath::WithinSocket)));
  for (double rate : rateSteps(cluster))
    add("faster links",
        connectedParts(count, linkedBy([rate](const Link &link) { return link.bytesPerSecond >= rate; })));
  llvm::stable_sort(partitions, [](const DevicePartition &a, const DevicePartition &b) {
    return a.parts.size() > b.parts.size();
  });

  add("kind of device", connectedParts(count, [&](int a, int b) {
        const DeviceModel &first = cluster.devices[a], &second = cluster.devices[b];
        return first.name == second.name && first.fp32Flops == second.fp32Flops;
      }));
  return partitions;
}

} // namespace allot
