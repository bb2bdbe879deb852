#include "ir/cluster/Calibration.h"
#include "ir/cluster/ClusterFile.h"
#include "ir/cluster/Gpus.h"
#include "ir/cluster/Links.h"
#include "ir/support/Fields.h"
#include "ir/support/JsonNesting.h"
#include "ir/support/Units.h"

#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/FormatVariadic.h>

namespace allot {
namespace {

using llvm::json::Value;

std::string placeOf(const Fields &parent, llvm::StringRef list, size_t index) {
  return llvm::formatv("{0}: {1}[{2}]", parent.place(), list, index);
}

llvm::Expected<Value> parseJson(llvm::StringRef text, llvm::StringRef name) {
  text.consume_front("\xEF\xBB\xBF");
  // One that starts with a comment is better told that it is not JSON.
  if ((!text.ltrim().starts_with("{") && !text.ltrim().starts_with("/")) || nestsTooDeeply(text))
    return userError(
        name, "this is no cluster file",
        "make one with `allot cluster SPEC -o FILE`, or from a tool's output with `allot cluster "
        "--topo` or `--nccl-tests`");
  llvm::Expected<Value> value = llvm::json::parse(text);
  if (value)
    return value;
  // The message is "[LINE:COLUMN, byte=N]: PROBLEM".
  std::string message = llvm::toString(value.takeError());
  auto [position, problem] = llvm::StringRef(message).split("]: ");
  return userError(
      name + ", line " + position.drop_front().split(':').first, "this is not JSON: " + problem,
      "check the commas, quotes and brackets there; JSON has no comments, and no comma after the "
      "last item");
}

llvm::Expected<MeasuredRates> readRates(const Value &value, const std::string &place) {
  std::vector<llvm::StringRef> kinds;
  for (int kind = 0; kind < workKindCount; ++kind)
    kinds.push_back(nameOf(static_cast<WorkKind>(kind)));
  Fields all(value, place, kinds);
  ALLOT_TRY(all.takeError());
  MeasuredRates rates;
  for (auto [kind, rate] : llvm::zip(kinds, rates.byKind)) {
    if (!all.find(kind))
      continue;
    Fields fields(*all.find(kind), place + "." + kind.str(),
                  {"us", "ps_per_flop", "ps_per_byte", "ps_per_costly_byte"});
    rate.emplace();
    fields.read("us", rate->seconds, micro, /*mayBeZero=*/true);
    fields.read("ps_per_flop", rate->secondsPerFlop, pico, /*mayBeZero=*/true);
    fields.read("ps_per_byte", rate->secondsPerByte, pico, /*mayBeZero=*/true);
    fields.read("ps_per_costly_byte", rate->secondsPerCostlyByte, pico, /*mayBeZero=*/true);
    if (rate->secondsPerFlop == 0 && rate->secondsPerByte == 0)
      fields.refuse("ps_per_byte", "it or ps_per_flop a positive number");
    ALLOT_TRY(fields.takeError());
  }
  return rates;
}

/// With all of its memory, and without its place in the cluster.
llvm::Expected<DeviceModel> readDevice(Fields &fields, bool isGpu) {
  DeviceModel device = modelOf({});
  if (!isGpu)
    device = {.name = "cpu", .launchSeconds = cpuLaunchSeconds};
  if (std::optional<std::string> preset = fields.name("gpu"); preset && isGpu) {
    ALLOT_ASSIGN(const GpuSheet &gpu, gpuPresetNamed(fields.place(), *preset));
    device = modelOf(gpu);
  } else if (preset) {
    fields.fail("a cluster of the cpu backend cannot have a GPU", "remove 'gpu', or set 'backend' to cuda");
  }
  device.name =
      fields.text("name").value_or(device.name.empty() ? "GPU" : llvm::StringRef(device.name)).str();
  if (const Value *memory = fields.find("memory")) {
    // A bare number is bytes, and a small one has surely lost its unit.
    constexpr int64_t fewestBytes = 1 << 16;
    device.memoryBytes =
        memory->getAsInteger().value_or(parseBytes(memory->getAsString().value_or("")).value_or(0));
    if (device.memoryBytes < fewestBytes)
      fields.refuse("memory", "a size with its unit, such as \"24GiB\"");
  }
  fields.read("fp32_tflops", device.fp32Flops, tera);
  fields.read("tf32_tflops", device.tf32Flops, tera, /*mayBeZero=*/true);
  fields.read("bf16_tflops", device.bf16Flops, tera, /*mayBeZero=*/true);
  fields.read("memory_gb_per_s", device.memoryBytesPerSecond, shareOfMemoryPeak * giga);
  fields.read("launch_us", device.launchSeconds, micro);
  if (device.memoryBytes == 0 || device.fp32Flops == 0 || device.memoryBytesPerSecond == 0)
    fields.fail("the device is not described",
                "name a preset with 'gpu', or give 'memory', 'fp32_tflops' and 'memory_gb_per_s'");
  ALLOT_TRY(fields.takeError());
  if (const Value *measured = fields.find("measured")) {
    ALLOT_ASSIGN(MeasuredRates rates, readRates(*measured, fields.place() + ".measured"));
    device.measured = std::make_shared<const MeasuredRates>(rates);
  }
  return device;
}

llvm::Error readDevices(Fields &file, Cluster &cluster) {
  constexpr int highestOrdinal = 1 << 16;
  bool isGpu = cluster.backend == "cuda";
  std::vector<std::string> places;
  int hostSize = 0;
  for (auto [index, entry] : llvm::enumerate(file.list("devices"))) {
    Fields fields(entry, placeOf(file, "devices", index),
                  {"gpu", "name", "count", "host", "ordinal", "memory", "fp32_tflops", "tf32_tflops",
                   "bf16_tflops", "memory_gb_per_s", "launch_us", "measured"});
    ALLOT_ASSIGN(DeviceModel device, readDevice(fields, isGpu));
    int lastHost = std::max(cluster.hostCount() - 1, 0);
    device.host = fields.integer("host", 0, maxClusterDevices).value_or(lastHost);
    if (device.host < lastHost || device.host > cluster.hostCount())
      fields.refuse("host", "hosts the numbers 0, 1, 2 and so on, with the devices of each listed together");
    device.ordinal = fields.integer("ordinal", 0, highestOrdinal)
                         .value_or(cluster.devices.empty() ? 0 : cluster.devices.back().ordinal + 1);
    int count = fields.integer("count", 1, maxHostDevices).value_or(1);
    hostSize = count + (device.host == lastHost ? hostSize : 0);
    if (cluster.size() + count > maxClusterDevices || hostSize > maxHostDevices)
      fields.fail("there are too many devices", "list at most " + llvm::Twine(maxClusterDevices) + ", and " +
                                                    llvm::Twine(maxHostDevices) + " on one host");
    ALLOT_TRY(fields.takeError());
    places.insert(places.end(), count, fields.place());
    for (; count > 0; --count, ++device.ordinal)
      cluster.devices.push_back(device);
  }
  if (cluster.devices.empty())
    file.refuse("devices", R"(at least one, such as [{"gpu": "t4"}])");
  int64_t reservedBytes = isGpu ? reservedGpuBytes(cluster.size()) : 0;
  for (auto [device, place] : llvm::zip(cluster.devices, places))
    if ((device.memoryBytes -= reservedBytes) <= 0)
      return userError(
          place, "CUDA and its libraries take " + formatBytes(reservedBytes) + ", which leaves no memory",
          "give the size of the GPU's whole memory; --memory sets a cap on a plan");
  return file.takeError();
}

/// Distinct, and at least two.
llvm::SmallVector<int, 4> readMembers(Fields &fields, const Cluster &cluster) {
  llvm::SmallVector<int, 4> members;
  llvm::ArrayRef<Value> list = fields.list("devices");
  for (const Value &value : list)
    if (int64_t member = value.getAsInteger().value_or(-1);
        member >= 0 && member < cluster.size() && !llvm::is_contained(members, member))
      members.push_back(static_cast<int>(member));
  if (members.size() < std::max<size_t>(list.size(), 2))
    fields.refuse("devices", "two or more different positions in the list of devices, from 0 to " +
                                 llvm::Twine(cluster.size() - 1));
  llvm::sort(members);
  return members;
}

void readLinkRates(Fields &fields, Link &link) {
  fields.read("gb_per_s", link.bytesPerSecond, giga);
  fields.read("gb_per_s", link.oneWayBytesPerSecond, giga);
  fields.read("one_way_gb_per_s", link.oneWayBytesPerSecond, giga);
  fields.read("latency_us", link.latencySeconds, micro, /*mayBeZero=*/true);
}

std::vector<llvm::SmallVector<int, 4>> hostsOf(const Cluster &cluster) {
  std::vector<llvm::SmallVector<int, 4>> hosts(cluster.hostCount());
  for (auto [position, device] : llvm::enumerate(cluster.devices))
    hosts[device.host].push_back(static_cast<int>(position));
  return hosts;
}

llvm::Error readLink(Fields fields, const Cluster &cluster, Network &network) {
  std::vector<llvm::SmallVector<int, 4>> groups =
      fields.find("devices") ? std::vector{readMembers(fields, cluster)} : hostsOf(cluster);
  std::optional<std::string> name = fields.name("link"), pathName = fields.name("path");
  const auto *path = llvm::find(linkPathNames, pathName.value_or(""));
  if (pathName && path == linkPathNames.end())
    fields.refuse("path", "one of " + llvm::join(linkPathNames, ", "));
  ALLOT_TRY(fields.takeError());
  for (llvm::ArrayRef<int> group : groups) {
    if (cluster.devices[group.front()].host != cluster.devices[group.back()].host)
      return userError(fields.place(), "these devices are on different hosts",
                       "list those of one host; 'network' joins the hosts");
    if (name)
      ALLOT_TRY(connectByName(fields.place(), cluster, group, *name, network));
    for (auto [position, a] : llvm::enumerate(group))
      for (int b : group.take_front(position)) {
        Link link = network.between(a, b);
        if (pathName)
          link.path = static_cast<LinkPath>(path - linkPathNames.begin());
        readLinkRates(fields, link);
        fields.read("reduces_in_switch", link.reducesInSwitch);
        network.connect(a, b, link);
      }
  }
  return fields.takeError();
}

llvm::Error readHostNetwork(Fields &file, Network &network) {
  const Value *value = file.find("network");
  if (!value)
    return userError(file.place(), "several hosts need a network", R"(add one, as in "network": "ib200")");
  Value whole = value->getAsString() ? llvm::json::Object{{"link", *value}} : *value;
  Fields fields(whole, file.place() + ": network", {"link", "gb_per_s", "one_way_gb_per_s", "latency_us"});
  std::string name = fields.name("link").value_or("");
  ALLOT_TRY(fields.takeError());
  ALLOT_ASSIGN(HostAdapters adapters, adaptersNamed(fields.place(), name));
  network.betweenHosts = adapters.adapter;
  network.adapterCount = adapters.adapterCount;
  readLinkRates(fields, network.betweenHosts);
  return fields.takeError();
}

llvm::Error readCollective(Fields fields, const Cluster &cluster, Network &network) {
  std::vector<llvm::StringRef> kinds;
  for (int kind = 1; kind < plan::collectiveKindCount; ++kind)
    kinds.push_back(nameOf(static_cast<plan::CollectiveKind>(kind)));
  auto kind = llvm::find(kinds, fields.name("kind").value_or(""));
  if (kind == kinds.end())
    fields.refuse("kind", "one of " + llvm::join(kinds, ", "));
  MeasuredCollective collective{.devices = readMembers(fields, cluster)};
  llvm::ArrayRef<Value> list = fields.list("bytes_and_us");
  for (const Value &value : list)
    if (const llvm::json::Array *pair = value.getAsArray(); pair && pair->size() == 2) {
      constexpr double leastMicroseconds = 1e-3, most = 1e15;
      double bytes = pair->front().getAsNumber().value_or(0),
             microseconds = pair->back().getAsNumber().value_or(0);
      if (bytes >= 1 && microseconds >= leastMicroseconds && std::max(bytes, microseconds) <= most)
        collective.points.push_back({bytes, microseconds * micro});
    }
  if (list.empty() || collective.points.size() < list.size())
    fields.refuse("bytes_and_us", "pairs of positive numbers, such as [[1024, 12.5], [1048576, 280]]");
  ALLOT_TRY(fields.takeError());
  collective.kind = static_cast<plan::CollectiveKind>(1 + (kind - kinds.begin()));
  tidyPoints(collective.points);
  llvm::erase_if(network.measured, [&](const MeasuredCollective &earlier) {
    return earlier.kind == collective.kind && earlier.devices == collective.devices;
  });
  network.measured.push_back(std::move(collective));
  return llvm::Error::success();
}

llvm::Error readNetwork(Fields &file, Cluster &cluster) {
  auto network = std::make_shared<Network>(cluster.size(), Link());
  if (std::optional<std::string> name = file.name("link"))
    for (llvm::ArrayRef<int> host : hostsOf(cluster))
      ALLOT_TRY(connectByName(file.place() + ": link", cluster, host, *name, *network));
  for (auto [index, entry] : llvm::enumerate(file.list("links")))
    ALLOT_TRY(readLink(
        {entry,
         placeOf(file, "links", index),
         {"devices", "link", "path", "gb_per_s", "one_way_gb_per_s", "latency_us", "reduces_in_switch"}},
        cluster, *network));
  forEachPairInAHost(cluster, [&](int a, int b) {
    if (network->between(a, b).name.empty())
      file.fail("no link joins the devices " + llvm::Twine(b) + " and " + llvm::Twine(a),
                R"(name one for all pairs, as in "link": "pcie4")");
  });
  if (cluster.hostCount() > 1)
    ALLOT_TRY(readHostNetwork(file, *network));
  else if (file.find("network"))
    file.fail("one host needs no network", "give each device its 'host', or remove 'network'");
  for (auto [index, entry] : llvm::enumerate(file.list("collectives")))
    ALLOT_TRY(
        readCollective({entry, placeOf(file, "collectives", index), {"kind", "devices", "bytes_and_us"}},
                       cluster, *network));
  cluster.network = std::move(network);
  return file.takeError();
}

} // namespace

llvm::Expected<Cluster> parseClusterFile(llvm::StringRef text, llvm::StringRef name) {
  ALLOT_ASSIGN(Value root, parseJson(text, name));
  // A newer file's keys would be refused with less to say.
  int64_t version = root.getAsObject()->getInteger("version").value_or(0);
  if (version > clusterFileVersion)
    return userError(name,
                     "the cluster file has version " + llvm::Twine(version) +
                         ", and this Allot reads up to " + llvm::Twine(clusterFileVersion),
                     "use a newer Allot, or write the file again with this one");
  Fields file(
      root, name.str(),
      {"version", "backend", "overlaps", "devices", "link", "links", "network", "collectives", "derived"});
  if (version < 1)
    file.refuse("version", "the file the line \"version\": " + llvm::Twine(clusterFileVersion));
  Cluster cluster{.spec = name.str(), .backend = file.name("backend").value_or("cuda")};
  if (cluster.backend != "cuda" && cluster.backend != "cpu")
    file.refuse("backend", "cuda or cpu");
  ALLOT_TRY(file.takeError());
  ALLOT_TRY(readDevices(file, cluster));
  cluster.overlaps = cluster.backend == "cuda" || cluster.hostCount() > 1;
  file.read("overlaps", cluster.overlaps);
  ALLOT_TRY(readNetwork(file, cluster));
  return cluster;
}

} // namespace allot
