#pragma once

#include "ir/graph/Layout.h"

#include <deque>
#include <unordered_map>

namespace allot {

using LayoutId = int;

/// Numbers the layouts and groups of one search, which compares them millions of times. References stay
/// valid.
class LayoutTable {
public:
  int idOf(const DeviceGroup &group);
  LayoutId idOf(int group, const Sharing &across, const Sharing &within);
  LayoutId idOf(const Layout &layout) { return idOf(idOf(layout.group), layout.across, layout.within); }

  const Layout &operator[](LayoutId id) const { return layouts[id]; }
  int groupOf(LayoutId id) const { return groupIds[id]; }
  int size() const { return static_cast<int>(layouts.size()); }

private:
  struct Key {
    int group;
    Sharing across, within;
    friend bool operator==(const Key &, const Key &) = default;
  };
  struct Hash {
    size_t operator()(const Key &key) const;
  };

  std::vector<DeviceGroup> groups;
  std::deque<Layout> layouts;
  std::vector<int> groupIds;
  std::unordered_map<Key, LayoutId, Hash> ids;
};

} // namespace allot
