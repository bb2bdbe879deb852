#include "passes/placement/Constraints.h"

#include <random>

namespace allot {
namespace {

/// Subsets in any rank order, some with unequal shares.
void addRandomGroups(std::vector<DeviceGroup> &groups, int deviceCount, uint64_t seed) {
  // Distributions differ between standard libraries; the engine does not.
  std::mt19937_64 random(seed);
  groups.push_back(DeviceGroup::single(static_cast<int>(random() % deviceCount)));
  for (int round = 0; round < 2 && deviceCount > 1; ++round) {
    DeviceGroup group = DeviceGroup::firstDevices(deviceCount);
    for (int rank = deviceCount - 1; rank > 0; --rank)
      std::swap(group.devices[rank], group.devices[random() % (rank + 1)]);
    group.devices.resize(2 + random() % (deviceCount - 1));
    for (int rank = 0; round == 1 && rank < group.size(); ++rank)
      group.weights.push_back(1 + static_cast<int>(random() % 3));
    groups.push_back(std::move(group));
  }
}

/// Keeps the choices that are `preferred`, if there are any.
void prefer(std::vector<Choice> &choices, bool (Choice::*preferred)() const) {
  if (llvm::any_of(choices, std::mem_fn(preferred)))
    llvm::erase_if(choices, std::not_fn(preferred));
}

} // namespace

std::vector<DeviceGroup> candidateGroups(const CompileOptions &options, llvm::ArrayRef<int> used) {
  int deviceCount = options.cluster.size();
  std::vector<DeviceGroup> groups;
  for (int size = 1; size < deviceCount; size *= 2)
    groups.push_back(DeviceGroup::firstDevices(size));
  groups.push_back(DeviceGroup::firstDevices(deviceCount));
  for (const Pin &pin : options.pins)
    groups.push_back(groupOf(pin, options.cluster));
  if (options.strategy.kind == Strategy::Random)
    addRandomGroups(groups, deviceCount, options.strategy.seed);
  if (!used.empty())
    groups.push_back(DeviceGroup::single(used.front()));

  std::vector<DeviceGroup> allowed;
  for (const DeviceGroup &group : groups)
    if (!llvm::is_contained(allowed, group) && (used.empty() || llvm::all_of(group.devices, [&](int device) {
                                                  return llvm::is_contained(used, device);
                                                })))
      allowed.push_back(group);
  return allowed;
}

std::optional<Pin> strategyPin(const Strategy &strategy, const Node &node) {
  switch (strategy.kind) {
  case Strategy::Single:
    return Pin{.kind = Pin::Device};
  case Strategy::Ddp:
    return Pin{.kind = Pin::DataParallel};
  case Strategy::DataParallel:
    return Pin{.kind = node.origin->module == lossModule ? Pin::Device : Pin::Broadcast};
  case Strategy::Auto:
  case Strategy::Random:
    return std::nullopt;
  }
  llvm_unreachable("unknown strategy");
}

DeviceGroup groupOf(const Pin &pin, const Cluster &cluster) {
  return pin.kind == Pin::Device ? DeviceGroup::single(pin.device)
                                 : DeviceGroup::firstDevices(cluster.size());
}

std::vector<Choice> pinnedChoices(const ChoiceFinder &finder, const Node &node, const Pin &pin,
                                  const Cluster &cluster) {
  std::vector<Choice> choices = finder.choicesFor(node, groupOf(pin, cluster));
  if (pin.kind == Pin::ModelParallel) {
    llvm::erase_if(choices, std::mem_fn(&Choice::splitsBatch));
    if (node.op->kind == OpKind::Library)
      prefer(choices, &Choice::splitsModel);
  } else {
    llvm::erase_if(choices, std::mem_fn(&Choice::splitsModel));
    prefer(choices, &Choice::splitsBatch);
  }
  return choices;
}

std::vector<Choice> pinnedHomes(const ChoiceFinder &finder, const Node &access, const Variable &variable,
                                const Pin &pin, const Cluster &cluster) {
  // Statistics stay where they are computed: every device has the same, so a broadcast would be waste.
  if (pin.kind == Pin::Broadcast && variable.role != VariableRole::Statistic)
    return finder.choicesFor(access, DeviceGroup::single(0));
  std::vector<Choice> homes = pinnedChoices(finder, access, pin, cluster);
  if (variable.type.rank() >= 2)
    prefer(homes, &Choice::splitsModel);
  return homes;
}

} // namespace allot
