#pragma once

#include "ir/cluster/Cluster.h"
#include "ir/plan/Step.h"

#include <unordered_map>

namespace allot {

inline constexpr int maxClusterDevices = 4096, maxHostDevices = 256;

/// The way from one device to another. The three over PCIe are in the order of their length.
enum class LinkPath : uint8_t {
  NvSwitch,
  /// Wires of the pair's own, so a device's rates to several peers add up.
  NvLink,
  PcieSwitch,
  WithinSocket,
  AcrossSockets,
  Memory,
  BetweenHosts,
};

struct Link {
  /// One that `linkNamed` or `adaptersNamed` reads, such as "pcie4", "nv2" or "ib200".
  std::string name;
  LinkPath path = LinkPath::WithinSocket;
  /// What an end can send while it receives as much, and what it can when the traffic goes one way.
  double bytesPerSecond = 0, oneWayBytesPerSecond = 0;
  /// For each hop of a collective.
  double latencySeconds = 0;
  bool reducesInSwitch = false;

  bool isNvLink() const { return path <= LinkPath::NvLink; }
  bool isPcie() const { return path >= LinkPath::PcieSwitch && path <= LinkPath::AcrossSockets; }
  friend bool operator==(const Link &, const Link &) = default;
};

/// The times of one collective among certain devices, as nccl-tests or `allot cluster --measure` took them.
struct MeasuredCollective {
  struct Point {
    double wholeBytes = 0, seconds = 0;
  };

  plan::CollectiveKind kind = plan::CollectiveKind::AllReduce;
  /// Ascending.
  llvm::SmallVector<int, 4> devices;
  /// At least one. The sizes rise, and the times never fall.
  std::vector<Point> points;
};

/// The links of a cluster.
struct Network {
  /// With `link` between all pairs.
  Network(int deviceCount, Link link) : deviceCount(deviceCount), usual(std::move(link)) {}

  /// For two devices of one host.
  const Link &between(int a, int b) const {
    auto found = others.find(keyOf(a, b));
    return found == others.end() ? usual : found->second;
  }
  void connect(int a, int b, const Link &link) { others[keyOf(a, b)] = link; }

  /// One network adapter, of which each host has `adapterCount`. A device uses one at a time.
  Link betweenHosts;
  int adapterCount = 1;
  /// At most one for each kind and set of devices. They take the place of the links for just that collective.
  std::vector<MeasuredCollective> measured;

private:
  int keyOf(int a, int b) const { return std::max(a, b) * deviceCount + std::min(a, b); }

  int deviceCount;
  Link usual;
  std::unordered_map<int, Link> others;
};

/// One cluster of `hosts`, each a cluster on one host. Ordinals run on from each host to the next. The spec
/// is left empty.
Cluster joinHosts(llvm::ArrayRef<Cluster> hosts, const Link &between, int adapterCount = 1);

/// Visits each pair of devices that share a host, the later one first.
void forEachPairInAHost(const Cluster &cluster, llvm::function_ref<void(int, int)> visit);

/// The names of the links in use, such as "nv1, nv2 and pcie3".
std::string describeLinks(const Cluster &cluster);

} // namespace allot
