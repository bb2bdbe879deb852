#include "passes/placement/Spaces.h"

#include "ir/cluster/Timing.h"

#include <cmath>
#include <numeric>
#include <random>

namespace allot {
namespace {

/// These bound the search's tables and the number of searches.
constexpr size_t maxLines = 8, maxGrids = 4;

void addGroup(std::vector<DeviceGroup> &groups, DeviceGroup group) {
  if (!llvm::is_contained(groups, group))
    groups.push_back(std::move(group));
}

/// Gives each device a share in proportion to its entry. Differences within the noise of a measurement are
/// ignored, because libraries' collectives need equal shards.
DeviceGroup weighted(llvm::ArrayRef<int> devices, llvm::ArrayRef<double> byDevice) {
  constexpr double resolution = 64, noise = 0.05;
  DeviceGroup group{.devices = llvm::SmallVector<int, 4>(devices)};
  auto [least, most] = std::ranges::minmax(devices, {}, [&](int device) { return byDevice[device]; });
  if (byDevice[least] >= (1 - noise) * byDevice[most])
    return group;
  int common = 0;
  for (int device : devices) {
    group.weights.push_back(
        std::max(1, static_cast<int>(std::lround(resolution * byDevice[device] / byDevice[most]))));
    common = std::gcd(common, group.weights.back());
  }
  for (int &weight : group.weights)
    weight /= common;
  return group;
}

class Topology {
public:
  explicit Topology(const CompileOptions &options)
      : cluster(options.cluster), partitions(naturalPartitions(cluster)),
        byPlace(DeviceGroup::firstDevices(cluster.size()).devices),
        speeds(relativeSpeeds(cluster, options.precision)) {
    for (const DeviceModel &device : cluster.devices)
      capacities.push_back(static_cast<double>(options.memoryCapBytes.value_or(device.memoryBytes)));
    // The coarsest division by links goes last, so that it counts most. Larger parts come first in each.
    for (const DevicePartition &partition : partitions) {
      std::vector<std::pair<int64_t, size_t>> placeOf(cluster.size());
      for (auto [position, part] : llvm::enumerate(partition.parts))
        for (int device : part)
          placeOf[device] = {-std::ssize(part), position};
      llvm::stable_sort(byPlace, [&](int a, int b) { return placeOf[a] < placeOf[b]; });
    }
  }

  DeviceGroup line(llvm::ArrayRef<int> devices) const {
    DeviceSet ascending(devices);
    llvm::sort(ascending);
    return weighted(ascending, speeds);
  }
  DeviceGroup whole() const { return line(byPlace); }

  DeviceGroup grid(int columns) const {
    DeviceGroup group = weighted(byPlace, speeds);
    group.columns = columns;
    return group;
  }

  std::vector<int> fastestFirst() const {
    std::vector<int> order(byPlace.begin(), byPlace.end());
    llvm::stable_sort(order, [&](int a, int b) { return isFaster(a, b); });
    return order;
  }

  /// In the order of how likely they are to pay, with the fastest device first.
  std::vector<DeviceGroup> lines() const {
    std::vector<int> bySpeed = fastestFirst();
    auto fastest = [&](size_t count) { return line(llvm::ArrayRef(bySpeed).take_front(count)); };

    std::vector<DeviceGroup> groups = {fastest(1)};
    addGroup(groups, whole());
    if (DeviceGroup byMemory = weighted(whole().devices, capacities); !byMemory.weights.empty())
      addGroup(groups, std::move(byMemory));
    for (size_t count = 1; count < bySpeed.size(); ++count)
      if (isFaster(bySpeed[count - 1], bySpeed[count]))
        addGroup(groups, fastest(count));
    for (const DevicePartition &partition : partitions)
      addGroup(groups, line(*llvm::max_element(partition.parts, [&](const DeviceSet &a, const DeviceSet &b) {
                 return speedOf(a) < speedOf(b);
               })));
    for (size_t count = llvm::bit_floor(bySpeed.size()); count > 1; count /= 2)
      addGroup(groups, fastest(count));
    groups.resize(std::min(groups.size(), maxLines));
    return groups;
  }

  /// A row exchanges activations in every layer, so it spans two hosts at most.
  std::vector<int> gridWidths() const {
    std::vector<int> widths;
    for (int columns = std::min(cluster.size() / 2, 2 * cluster.size() / cluster.hostCount());
         columns > 1 && widths.size() < maxGrids; --columns)
      if (cluster.size() % columns == 0)
        widths.push_back(columns);
    return widths;
  }

private:
  /// Steps of 10% down from the fastest.
  int64_t speedClass(int device) const { return std::lround(10 * std::log(speeds[device])); }
  bool isFaster(int a, int b) const { return speedClass(a) > speedClass(b); }
  double speedOf(const DeviceSet &devices) const {
    double total = 0;
    for (int device : devices)
      total += speeds[device];
    return total;
  }

  const Cluster &cluster;
  std::vector<DevicePartition> partitions;
  /// Every device, with those that share a link side by side.
  DeviceSet byPlace;
  std::vector<double> speeds, capacities;
};

/// A device, and subsets and grids in any rank order, half of them with unequal shares.
void addRandomGroups(std::vector<DeviceGroup> &groups, int deviceCount, uint64_t seed) {
  // Distributions differ between standard libraries; the engine does not.
  std::mt19937_64 random(seed);
  auto between = [&](int least, int most) { return least + static_cast<int>(random() % (most - least + 1)); };
  auto add = [&](int size, int columns, bool isUnequal) {
    DeviceGroup group = DeviceGroup::firstDevices(deviceCount);
    for (int rank = deviceCount - 1; rank > 0; --rank)
      std::swap(group.devices[rank], group.devices[between(0, rank)]);
    group.devices.resize(size);
    group.columns = columns;
    for (int rank = 0; isUnequal && rank < size; ++rank)
      group.weights.push_back(between(1, 3));
    addGroup(groups, std::move(group));
  };
  add(1, 1, /*isUnequal=*/false);
  for (bool isUnequal : {false, true}) {
    if (deviceCount >= 2)
      add(between(2, deviceCount), 1, isUnequal);
    if (deviceCount >= 4) {
      int columns = between(2, deviceCount / 2);
      add(deviceCount / columns * columns, columns, isUnequal);
    }
  }
}

} // namespace

SearchSpace SearchSpace::narrowedTo(llvm::ArrayRef<int> devices) const {
  SearchSpace narrowed = *this;
  if (mesh)
    return narrowed;
  llvm::erase_if(narrowed.groups, [&](const DeviceGroup &group) {
    return llvm::any_of(group.devices, [&](int device) { return !llvm::is_contained(devices, device); });
  });
  if (narrowed.groups.empty() || (!keepsRowsApart && narrowed.groups.front().size() > 1))
    narrowed.groups.insert(narrowed.groups.begin(), DeviceGroup::single(devices.front()));
  return narrowed;
}

DeviceGroup everyDevice(const CompileOptions &options) { return Topology(options).whole(); }

std::vector<int> deviceOrder(const CompileOptions &options) { return Topology(options).fastestFirst(); }

bool sharesBySpeed(const Strategy &degrees) {
  return degrees.kind == Strategy::Degrees && degrees.pipeline == 1;
}

SearchSpace meshSpace(Mesh mesh, const CompileOptions &options) {
  DeviceGroup &first = mesh.stages.front();
  if (sharesBySpeed(options.strategy))
    first.weights = weighted(first.devices, relativeSpeeds(options.cluster, options.precision)).weights;
  return {.groups = {first}, .mesh = std::move(mesh)};
}

std::vector<SearchSpace> searchSpaces(const CompileOptions &options) {
  Strategy::Kind kind = options.strategy.kind;
  if (kind != Strategy::Auto && kind != Strategy::Random)
    return {{{DeviceGroup::single(0), DeviceGroup::firstDevices(options.cluster.size())}}};
  Topology topology(options);
  std::vector<SearchSpace> spaces = {{topology.lines()}};
  if (kind == Strategy::Random)
    addRandomGroups(spaces.front().groups, options.cluster.size(), options.strategy.seed);
  else
    for (int columns : topology.gridWidths())
      spaces.push_back({{spaces.front().groups.front(), topology.grid(columns)}});
  for (SearchSpace &space : spaces)
    for (const Pin &pin : options.pins)
      addGroup(space.groups, pin.kind == Pin::Device ? DeviceGroup::single(pin.device) : topology.whole());
  return spaces;
}

SearchSpace replicaSpace(const CompileOptions &options, int replicas) {
  Topology topology(options);
  int columns = options.cluster.size() / replicas;
  return {{columns == 1 ? topology.whole() : topology.grid(columns)}, /*keepsRowsApart=*/true};
}

} // namespace allot
