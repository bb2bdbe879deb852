// A collective runs on two tiers at once, among the devices of each host and among the hosts, and streams at
// the pace of the slower.
#include "ir/cluster/Network.h"
#include "ir/cluster/Timing.h"

#include <cmath>
#include <map>

namespace allot {
namespace {

using enum plan::CollectiveKind;
constexpr double unlimited = std::numeric_limits<double>::infinity();

/// The slowest link that traffic among `members` cannot avoid: the worst edge of the best spanning tree.
const Link &unavoidableLink(const Network &network, llvm::ArrayRef<int> members) {
  auto isSlower = [](const Link *a, const Link *b) { return a->bytesPerSecond < b->bytesPerSecond; };
  llvm::SmallVector<int, 8> outside(members.drop_front());
  llvm::SmallVector<const Link *, 8> bestWayIn;
  for (int device : outside)
    bestWayIn.push_back(&network.between(members.front(), device));
  const Link *slowest = nullptr;
  while (!outside.empty()) {
    auto *next = llvm::max_element(bestWayIn, isSlower);
    slowest = slowest ? std::min(slowest, *next, isSlower) : *next;
    int joined = outside[next - bestWayIn.begin()];
    outside.erase(outside.begin() + (next - bestWayIn.begin()));
    bestWayIn.erase(next);
    for (auto [device, way] : llvm::zip(outside, bestWayIn))
      way = std::max(way, &network.between(joined, device), isSlower);
  }
  return *slowest;
}

/// Over a mesh, NCCL runs as many rings as the member with the fewest links to the others can carry.
double meshRate(const Network &network, llvm::ArrayRef<int> members) {
  double least = unlimited;
  for (int a : members) {
    double rate = 0;
    for (int b : members)
      if (a != b && network.between(a, b).path == LinkPath::NvLink)
        rate += network.between(a, b).bytesPerSecond;
    least = std::min(least, rate);
  }
  return least;
}

/// Straight between the points, which span `wholeBytes`.
double interpolate(llvm::ArrayRef<MeasuredCollective::Point> points, double wholeBytes) {
  const auto *above =
      llvm::partition_point(points, [&](const auto &point) { return point.wholeBytes < wholeBytes; });
  if (above == points.begin())
    return above->seconds;
  const auto *below = std::prev(above);
  return std::lerp(below->seconds, above->seconds,
                   (wholeBytes - below->wholeBytes) / (above->wholeBytes - below->wholeBytes));
}

} // namespace

GroupLink::GroupLink(const Cluster &cluster, llvm::ArrayRef<int> devices)
    : network(cluster.network), localBytesPerSecond(unlimited) {
  DeviceSet sorted(devices);
  llvm::sort(sorted);
  withinHosts = {static_cast<int>(sorted.size()), unlimited, unlimited, 0, true};
  std::map<int, DeviceSet> hosts;
  for (int position : sorted) {
    const DeviceModel &device = cluster.devices[position];
    hosts[device.host].push_back(position);
    launchSeconds = std::max(launchSeconds, device.launchSeconds);
    localBytesPerSecond = std::min(localBytesPerSecond, device.memoryBytesPerSecond);
  }
  int adaptersInUse = network->adapterCount;
  for (const auto &[host, members] : hosts) {
    adaptersInUse = std::min(adaptersInUse, static_cast<int>(members.size()));
    if (members.size() > 1)
      addHost(cluster, members);
  }
  if (hosts.size() > 1) {
    limiting = &network->betweenHosts;
    betweenHosts = {static_cast<int>(hosts.size()), adaptersInUse * limiting->bytesPerSecond,
                    adaptersInUse * limiting->oneWayBytesPerSecond, limiting->latencySeconds};
    for (const auto &[host, members] : hosts)
      shared.push_back({-1 - host, static_cast<double>(adaptersInUse) / network->adapterCount,
                        members.front() == sorted.front()});
  }
  for (const MeasuredCollective &collective : network->measured)
    if (collective.devices == sorted)
      measured.push_back(&collective);
}

void GroupLink::addHost(const Cluster &cluster, llvm::ArrayRef<int> members) {
  const Link &link = unavoidableLink(*network, members);
  double mesh = link.path == LinkPath::NvLink ? meshRate(*network, members) : 0;
  double rate = std::max(link.bytesPerSecond, mesh);
  if (rate < withinHosts.bytesPerSecond)
    limiting = slowestWithinHosts = &link;
  withinHosts.bytesPerSecond = std::min(withinHosts.bytesPerSecond, rate);
  withinHosts.oneWayBytesPerSecond =
      std::min(withinHosts.oneWayBytesPerSecond, std::max(link.oneWayBytesPerSecond, mesh));
  withinHosts.latencySeconds = std::max(withinHosts.latencySeconds, link.latencySeconds);
  // Between two GPUs the switch would move more than a plain exchange does.
  withinHosts.reducesInSwitch &= link.reducesInSwitch && members.size() > 2;
  widestHost = std::max(widestHost, static_cast<int>(members.size()));
  if (link.isPcie())
    addExits(cluster, members);
}

void GroupLink::addExits(const Cluster &cluster, llvm::ArrayRef<int> members) {
  for (auto [level, reach] : llvm::enumerate(std::array{LinkPath::PcieSwitch, LinkPath::WithinSocket})) {
    // A switch or a socket goes by its first device.
    auto firstNear = [&, reach = reach](int device) {
      int first = device;
      for (int other = device - 1; other >= 0 && cluster.devices[other].host == cluster.devices[device].host;
           --other)
        if (const Link &link = network->between(device, other); link.isPcie() && link.path <= reach)
          first = other;
      return first;
    };
    DeviceSet parts;
    for (int member : members)
      if (int part = firstNear(member); !llvm::is_contained(parts, part))
        parts.push_back(part);
    if (parts.size() > 1)
      for (int part : parts)
        shared.push_back({.id = 2 * part + static_cast<int>(level), .isOfFirst = part == parts.front()});
  }
}

GroupLink GroupLink::sideBySide(const Cluster &cluster, llvm::ArrayRef<DeviceSet> groups) {
  std::vector<GroupLink> links;
  std::map<int, double> demand;
  for (const DeviceSet &group : groups)
    for (const SharedLink &link : links.emplace_back(cluster, group).shared)
      demand[link.id] += link.share;
  for (GroupLink &group : links)
    for (const SharedLink &link : group.shared)
      group.contention = std::max(group.contention, demand[link.id]);
  constexpr double largeBytes = 1 << 26;
  return *std::ranges::max_element(
      links, {}, [](const GroupLink &link) { return link.time(AllReduce, largeBytes).total(); });
}

double GroupLink::Tier::streamSeconds(plan::CollectiveKind kind, double wholeBytes) const {
  if (partyCount == 1)
    return 0;
  double piece = wholeBytes / partyCount, others = wholeBytes - piece;
  switch (kind) {
  case AllReduce:
    // A ring passes the others' pieces round twice. A switch takes the whole, and then one summed piece.
    return (reducesInSwitch ? wholeBytes + piece : 2 * others) / bytesPerSecond;
  case AllGather:
  case ReduceScatter:
    return others / bytesPerSecond;
  case AllToAll:
    return others / partyCount / bytesPerSecond;
  case Scatter:
  case Gather:
    return others / oneWayBytesPerSecond;
  case Broadcast:
  case Reduce:
    // In a chain of more than two, those in the middle pass on what they receive.
    return wholeBytes / (partyCount == 2 ? oneWayBytesPerSecond : bytesPerSecond);
  case Copy:
  case Local:
    return wholeBytes / oneWayBytesPerSecond;
  }
  llvm_unreachable("unknown collective");
}

double GroupLink::hopSeconds(plan::CollectiveKind kind) const {
  int hostCount = betweenHosts.partyCount;
  switch (kind) {
  case AllReduce: {
    // Along each host's devices and up a tree of the hosts, and back. A switch is asked for the sum, and then
    // to spread it.
    int hops = withinHosts.reducesInSwitch ? 2 : widestHost - 1;
    return 2 * (hops * withinHosts.latencySeconds +
                std::ceil(std::log2(hostCount)) * betweenHosts.latencySeconds);
  }
  case AllGather:
  case ReduceScatter:
  case Broadcast:
  case Reduce:
    return (withinHosts.partyCount - hostCount) * withinHosts.latencySeconds +
           (hostCount - 1) * betweenHosts.latencySeconds;
  default:
    // A message for each peer, all under way at once.
    return (widestHost - 1) * withinHosts.latencySeconds + betweenHosts.latencySeconds;
  }
}

void GroupLink::addTraffic(std::map<std::string, double> &bytes, plan::CollectiveKind kind,
                           double wholeBytes) const {
  auto sentAmong = [&](int count) {
    if (kind == Scatter || kind == Gather || kind == AllToAll)
      return wholeBytes * (count - 1) / count;
    return kind == Copy ? wholeBytes * (count > 1) : wholeBytes * (count - 1) * (kind == AllReduce ? 2 : 1);
  };
  double between = sentAmong(betweenHosts.partyCount), within = sentAmong(withinHosts.partyCount) - between;
  if (between > 0)
    bytes[network->betweenHosts.name] += between;
  if (within > 0 && slowestWithinHosts)
    bytes[slowestWithinHosts->name] += within;
}

TransferTime GroupLink::modelledTime(plan::CollectiveKind kind, double wholeBytes) const {
  if (kind == Local || withinHosts.partyCount == 1)
    return {launchSeconds, wholeBytes / localBytesPerSecond};
  double hops = hopSeconds(kind);
  double stream =
      std::max(withinHosts.streamSeconds(kind, wholeBytes), betweenHosts.streamSeconds(kind, wholeBytes));
  // Data moves in a pipeline of chunks. Larger ones take longer to fill it and smaller ones pay for more
  // hops, so the least loss goes with the geometric mean of the two times.
  return {2 * launchSeconds + hops + std::sqrt(hops * stream), contention * stream};
}

TransferTime GroupLink::time(plan::CollectiveKind kind, double wholeBytes) const {
  TransferTime model = modelledTime(kind, wholeBytes);
  const auto *found =
      llvm::find_if(measured, [&](const MeasuredCollective *each) { return each->kind == kind; });
  if (found == measured.end())
    return model;
  llvm::ArrayRef<MeasuredCollective::Point> points = (*found)->points;
  // Outside the measured sizes, the model gives the shape of the curve.
  double nearest = std::clamp(wholeBytes, points.front().wholeBytes, points.back().wholeBytes);
  double seconds = interpolate(points, nearest) * model.total() / modelledTime(kind, nearest).total();
  double stream = std::min(seconds, model.streamSeconds / contention);
  return {seconds - stream, contention * stream};
}

} // namespace allot
