#include "ir/support/DeviceGroup.h"

#include <algorithm>
#include <numeric>

namespace allot {

DeviceGroup DeviceGroup::firstDevices(int count) {
  DeviceGroup group;
  group.devices.resize(count);
  std::iota(group.devices.begin(), group.devices.end(), 0);
  return group;
}

int DeviceGroup::rankOf(int device) const {
  const int *found = std::find(devices.begin(), devices.end(), device);
  return found == devices.end() ? -1 : static_cast<int>(found - devices.begin());
}

ShardBounds DeviceGroup::shard(int64_t parts, int rank) const {
  if (weights.empty()) {
    int64_t each = parts / size(), extra = parts % size();
    return {.begin = each * rank + std::min<int64_t>(rank, extra), .size = each + (rank < extra)};
  }
  // Highest averages (D'Hondt): unlike rounding, it never takes a part away when the total grows.
  int64_t total = std::accumulate(weights.begin(), weights.end(), int64_t{0});
  int64_t rounds = parts / total, rest = parts % total, left = rest;
  llvm::SmallVector<int64_t, 8> sizes;
  for (int weight : weights) {
    sizes.push_back(rest * weight / total);
    left -= sizes.back();
  }
  for (; left > 0; --left) {
    int best = 0;
    for (int other = 1; other < size(); ++other)
      if (weights[other] * (sizes[best] + 1) > weights[best] * (sizes[other] + 1))
        best = other;
    ++sizes[best];
  }
  ShardBounds bounds;
  for (int earlier = 0; earlier <= rank; ++earlier)
    bounds = {.begin = bounds.end(), .size = sizes[earlier] + rounds * weights[earlier]};
  return bounds;
}

std::string DeviceGroup::str() const {
  std::string text = "{";
  for (int rank = 0; rank < size(); ++rank) {
    text += (rank > 0 ? "," : "") + std::to_string(devices[rank]);
    if (!weights.empty())
      text += ":" + std::to_string(weights[rank]);
  }
  return text + "}";
}

} // namespace allot
