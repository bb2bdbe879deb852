#include "passes/placement/LayoutTable.h"

namespace allot {

size_t LayoutTable::Hash::operator()(const Key &key) const {
  auto summary = [](const Sharing &sharing) {
    return (sharing.cut.parts.scale << 20) ^ (sharing.cut.unit.scale << 8) ^ (sharing.axis << 2) ^
           sharing.state;
  };
  return llvm::hash_combine(key.group, summary(key.across), summary(key.within));
}

int LayoutTable::idOf(const DeviceGroup &group) {
  auto found = llvm::find(groups, group);
  if (found == groups.end())
    found = groups.insert(found, group);
  return static_cast<int>(found - groups.begin());
}

LayoutId LayoutTable::idOf(int group, const Sharing &across, const Sharing &within) {
  auto [entry, isNew] = ids.try_emplace({group, across, within}, size());
  if (isNew) {
    layouts.push_back({groups[group], across, within});
    groupIds.push_back(group);
  }
  return entry->second;
}

} // namespace allot
