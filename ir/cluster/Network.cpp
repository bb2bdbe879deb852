#include "ir/cluster/Network.h"

#include <llvm/ADT/StringExtras.h>

#include <set>

namespace allot {

Cluster joinHosts(llvm::ArrayRef<Cluster> hosts, const Link &between, int adapterCount) {
  Cluster cluster{.backend = hosts.front().backend, .overlaps = hosts.size() > 1 || hosts.front().overlaps};
  int firstOrdinal = 0;
  for (auto [position, host] : llvm::enumerate(hosts)) {
    int nextOrdinal = firstOrdinal;
    for (DeviceModel device : host.devices) {
      device.host = static_cast<int>(position);
      device.ordinal += firstOrdinal;
      nextOrdinal = std::max(nextOrdinal, device.ordinal + 1);
      cluster.devices.push_back(std::move(device));
    }
    firstOrdinal = nextOrdinal;
  }

  auto network = std::make_shared<Network>(cluster.size(), between);
  network->betweenHosts = between;
  network->adapterCount = adapterCount;
  int first = 0;
  for (const Cluster &host : hosts) {
    for (int a = 0; a < host.size(); ++a)
      for (int b = 0; b < a; ++b)
        network->connect(first + a, first + b, host.network->between(a, b));
    for (const MeasuredCollective &collective : host.network->measured)
      for (int &device : network->measured.emplace_back(collective).devices)
        device += first;
    first += host.size();
  }
  cluster.network = std::move(network);
  return cluster;
}

void forEachPairInAHost(const Cluster &cluster, llvm::function_ref<void(int, int)> visit) {
  for (int a = 0, first = 0; a < cluster.size(); ++a) {
    if (cluster.devices[a].host != cluster.devices[first].host)
      first = a;
    for (int b = first; b < a; ++b)
      visit(a, b);
  }
}

std::string describeLinks(const Cluster &cluster) {
  std::set<llvm::StringRef> withinHosts;
  forEachPairInAHost(cluster, [&](int a, int b) { withinHosts.insert(cluster.network->between(a, b).name); });
  std::vector<llvm::StringRef> names(withinHosts.begin(), withinHosts.end());
  if (cluster.hostCount() > 1)
    names.emplace_back(cluster.network->betweenHosts.name);
  if (names.size() < 2)
    return names.empty() ? "no link" : names.front().str();
  return llvm::join(llvm::drop_end(names), ", ") + " and " + names.back().str();
}

} // namespace allot
