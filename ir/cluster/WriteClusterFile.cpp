// LLVM's JSON printer puts every number on a line of its own, which nobody could edit.
#include "ir/cluster/ClusterFile.h"
#include "ir/cluster/Gpus.h"
#include "ir/cluster/Groups.h"
#include "ir/cluster/Links.h"
#include "ir/cluster/Work.h"
#include "ir/support/Units.h"

#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/Format.h>
#include <llvm/Support/FormatVariadic.h>
#include <llvm/Support/JSON.h>

#include <map>

namespace allot {
namespace {

std::string numberOf(double value) { return llvm::formatv("{0}", llvm::format("%.13g", value)); }
std::string stringOf(llvm::StringRef text) {
  return llvm::formatv("{0}",
                       llvm::json::Value(llvm::json::isUTF8(text) ? text.str() : llvm::json::fixUTF8(text)));
}
std::string listOf(llvm::ArrayRef<int> numbers) {
  return llvm::formatv("[{0:$[, ]}]", llvm::make_range(numbers.begin(), numbers.end()));
}

/// Each item on its own line, between `brackets` that stand at `indent`.
std::string block(llvm::ArrayRef<std::string> items, llvm::StringRef brackets, int indent) {
  std::string margin = "\n" + std::string(indent, ' ');
  return brackets.front() + margin + "  " + llvm::join(items, "," + margin + "  ") + margin + brackets.back();
}

struct Members {
  std::vector<std::string> items;

  void add(llvm::StringRef key, const std::string &json) { items.push_back(stringOf(key) + ": " + json); }
  /// Only if the file's number would differ from what the reader assumes.
  void add(llvm::StringRef key, double value, double assumed, double unit) {
    if (numberOf(value / unit) != numberOf(assumed / unit))
      add(key, numberOf(value / unit));
  }
  std::string line() const { return "{" + llvm::join(items, ", ") + "}"; }
};

std::string sizeOf(int64_t bytes) {
  for (auto [shift, unit] : {std::pair{30, "GiB"}, {20, "MiB"}})
    if (bytes % (int64_t{1} << shift) == 0)
      return stringOf(std::to_string(bytes >> shift) + unit);
  return std::to_string(bytes);
}

std::string jsonOf(const MeasuredRates &rates) {
  Members kinds;
  for (auto [kind, rate] : llvm::enumerate(rates.byKind)) {
    if (!rate)
      continue;
    Members terms;
    terms.add("us", rate->seconds, 0, micro);
    terms.add("ps_per_flop", rate->secondsPerFlop, 0, pico);
    terms.add("ps_per_byte", rate->secondsPerByte, 0, pico);
    terms.add("ps_per_costly_byte", rate->secondsPerCostlyByte, 0, pico);
    kinds.add(nameOf(static_cast<WorkKind>(kind)), terms.line());
  }
  return block(kinds.items, "{}", 4);
}

std::string deviceJson(const Cluster &cluster, int position) {
  const DeviceModel &device = cluster.devices[position];
  const GpuSheet *gpu = findGpuPreset(device.preset);
  DeviceModel assumed = gpu ? modelOf(*gpu) : DeviceModel();
  Members members;
  if (gpu)
    members.add("gpu", stringOf(gpu->name));
  if (device.name != assumed.name)
    members.add("name", stringOf(device.name));
  if (cluster.hostCount() > 1)
    members.add("host", std::to_string(device.host));
  members.add("ordinal", device.ordinal, position == 0 ? 0 : cluster.devices[position - 1].ordinal + 1, 1);
  members.add("memory", sizeOf(device.memoryBytes +
                               (cluster.backend == "cuda" ? reservedGpuBytes(cluster.size()) : 0)));
  members.add("fp32_tflops", device.fp32Flops, assumed.fp32Flops, tera);
  members.add("tf32_tflops", device.tf32Flops, assumed.tf32Flops, tera);
  members.add("bf16_tflops", device.bf16Flops, assumed.bf16Flops, tera);
  members.add("memory_gb_per_s", device.memoryBytesPerSecond, assumed.memoryBytesPerSecond,
              shareOfMemoryPeak * giga);
  members.add("launch_us", device.launchSeconds, assumed.launchSeconds, micro);
  if (device.measured)
    members.add("measured", jsonOf(*device.measured));
  return members.line();
}

void addRates(Members &members, const Link &link, const Link &assumed) {
  size_t count = members.items.size();
  members.add("gb_per_s", link.bytesPerSecond, assumed.bytesPerSecond, giga);
  members.add("one_way_gb_per_s", link.oneWayBytesPerSecond,
              members.items.size() > count ? link.bytesPerSecond : assumed.oneWayBytesPerSecond, giga);
  members.add("latency_us", link.latencySeconds, assumed.latencySeconds, micro);
}

/// What says the link between two devices of a host.
Members membersOfLink(const Cluster &cluster, int a, int b) {
  const Link &link = cluster.network->between(a, b);
  Link assumed = std::min(linkNamed(link.name, cluster.devices[a]).value_or(Link()),
                          linkNamed(link.name, cluster.devices[b]).value_or(Link()),
                          [](const Link &x, const Link &y) { return x.bytesPerSecond < y.bytesPerSecond; });
  Members members;
  members.add("link", stringOf(link.name));
  if (link.path != assumed.path)
    members.add("path", stringOf(linkPathNames[static_cast<size_t>(link.path)]));
  addRates(members, link, assumed);
  if (link.reducesInSwitch != assumed.reducesInSwitch)
    members.add("reduces_in_switch", link.reducesInSwitch ? "true" : "false");
  return members;
}

/// The commonest link for all pairs, and then sets of devices whose pairs all have another.
std::vector<std::string> linksJson(const Cluster &cluster) {
  std::map<std::pair<int, int>, std::vector<std::string>> unwritten;
  std::map<std::vector<std::string>, int> counts;
  for (int a = 0; a < cluster.size(); ++a)
    for (int b = a + 1; b < cluster.size() && cluster.devices[b].host == cluster.devices[a].host; ++b)
      ++counts[unwritten[{a, b}] = membersOfLink(cluster, a, b).items];
  if (counts.empty())
    return {};
  std::vector<std::string> lines;
  const auto &commonest = llvm::max_element(counts, llvm::less_second())->first;
  // An NVLink for all would be refused for any GPU that has none.
  if (counts.size() == 1 || !llvm::StringRef(commonest.front()).contains("\"nv")) {
    lines.push_back(Members{commonest}.line());
    std::erase_if(unwritten, [&](const auto &entry) { return entry.second == commonest; });
  }
  while (!unwritten.empty()) {
    auto [pair, link] = *unwritten.begin();
    DeviceSet set = {pair.first};
    for (int next = pair.second; next < cluster.size(); ++next) {
      auto hasLink = [&, &link = link](int member) {
        auto found = unwritten.find({member, next});
        return found != unwritten.end() && found->second == link;
      };
      if (!llvm::all_of(set, hasLink))
        continue;
      for (int member : set)
        unwritten.erase({member, next});
      set.push_back(next);
    }
    Members members;
    members.add("devices", listOf(set));
    llvm::append_range(members.items, link);
    lines.push_back(members.line());
  }
  return lines;
}

std::string hostNetworkJson(const Network &network) {
  std::string name = (network.adapterCount > 1 ? std::to_string(network.adapterCount) + "x" : "") +
                     network.betweenHosts.name;
  Members members;
  members.add("link", stringOf(name));
  addRates(members, network.betweenHosts,
           llvm::expectedToStdOptional(adaptersNamed("", name)).value_or(HostAdapters()).adapter);
  return members.line();
}

std::string jsonOf(const MeasuredCollective &collective) {
  constexpr size_t pointsOnALine = 5;
  std::vector<std::string> lines;
  for (auto [index, point] : llvm::enumerate(collective.points))
    (index % pointsOnALine == 0 ? lines.emplace_back() : lines.back() += ", ") +=
        "[" + numberOf(point.wholeBytes) + ", " + numberOf(point.seconds / micro) + "]";
  Members members;
  members.add("kind", stringOf(nameOf(collective.kind)));
  members.add("devices", listOf(collective.devices));
  members.add("bytes_and_us", block(lines, "[]", 4));
  return members.line();
}

} // namespace

std::string toJson(const Cluster &cluster, llvm::StringRef derived) {
  Members file;
  auto addList = [&](llvm::StringRef key, const std::vector<std::string> &items) {
    if (!items.empty())
      file.add(key, block(items, "[]", 2));
  };
  file.add("version", std::to_string(clusterFileVersion));
  file.add("backend", stringOf(cluster.backend));
  if (cluster.overlaps != (cluster.backend == "cuda" || cluster.hostCount() > 1))
    file.add("overlaps", cluster.overlaps ? "true" : "false");
  std::vector<std::string> devices, collectives;
  for (int position = 0; position < cluster.size(); ++position)
    devices.push_back(deviceJson(cluster, position));
  addList("devices", devices);
  addList("links", linksJson(cluster));
  if (cluster.hostCount() > 1)
    file.add("network", hostNetworkJson(*cluster.network));
  for (const MeasuredCollective &collective : cluster.network->measured)
    collectives.push_back(jsonOf(collective));
  addList("collectives", collectives);
  if (!derived.empty())
    file.add("derived", derived.str());
  return block(file.items, "{}", 0) + "\n";
}

} // namespace allot
