#include "ir/support/DeviceGroup.h"

#include <algorithm>
#include <numeric>

namespace allot {

llvm::StringRef nameOf(GridAxis axis) {
  if (axis == GridAxis::Both)
    return "";
  return axis == GridAxis::Across ? "across" : "within";
}

DeviceGroup DeviceGroup::firstDevices(int count) {
  DeviceGroup group;
  group.devices.resize(count);
  std::iota(group.devices.begin(), group.devices.end(), 0);
  return group;
}

int DeviceGroup::rankOf(int device) const {
  // Large groups are nearly always runs of neighbouring devices.
  if (int guess = empty() ? -1 : device - devices.front();
      guess >= 0 && guess < size() && devices[guess] == device)
    return guess;
  const int *found = std::find(devices.begin(), devices.end(), device);
  return found == devices.end() ? -1 : static_cast<int>(found - devices.begin());
}

int DeviceGroup::shareCount(GridAxis over) const {
  if (over == GridAxis::Both)
    return size();
  return over == GridAxis::Across ? size() / columns : columns;
}

/// The weights of each column, or of each row.
static llvm::SmallVector<int, 8> lineWeights(const DeviceGroup &grid, GridAxis over) {
  llvm::SmallVector<int, 8> weights;
  size_t step = over == GridAxis::Across ? grid.columns : 1;
  for (int member = 0; !grid.weights.empty() && member < grid.shareCount(over); ++member)
    weights.push_back(grid.weights[member * step]);
  return weights;
}

std::vector<DeviceGroup> DeviceGroup::lines(GridAxis over) const {
  if (over == GridAxis::Both)
    return {*this};
  std::vector<DeviceGroup> result(size() / shareCount(over));
  for (int rank = 0; rank < size(); ++rank)
    result[over == GridAxis::Across ? rank % columns : rank / columns].devices.push_back(devices[rank]);
  for (DeviceGroup &line : result)
    line.weights.append(lineWeights(*this, over));
  return result;
}

static ShardBounds shareOut(int64_t parts, int rank, int count, llvm::ArrayRef<int> weights) {
  if (weights.empty()) {
    int64_t each = parts / count, extra = parts % count;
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
    for (int other = 1; other < count; ++other)
      if (weights[other] * (sizes[best] + 1) > weights[best] * (sizes[other] + 1))
        best = other;
    ++sizes[best];
  }
  ShardBounds bounds;
  for (int earlier = 0; earlier <= rank; ++earlier)
    bounds = {.begin = bounds.end(), .size = sizes[earlier] + rounds * weights[earlier]};
  return bounds;
}

ShardBounds DeviceGroup::shard(int64_t parts, int rank, GridAxis over) const {
  if (!isGrid())
    return shareOut(parts, rank, size(), weights);
  ShardBounds row{.size = parts};
  if (over != GridAxis::Within)
    row = shareOut(parts, rank / columns, size() / columns, lineWeights(*this, GridAxis::Across));
  if (over == GridAxis::Across)
    return row;
  ShardBounds own = shareOut(row.size, rank % columns, columns, lineWeights(*this, GridAxis::Within));
  return {.begin = row.begin + own.begin, .size = own.size};
}

std::string DeviceGroup::str() const {
  std::string text = "{";
  for (int rank = 0; rank < size(); ++rank) {
    if (rank > 0)
      text += isGrid() && rank % columns == 0 ? ";" : ",";
    text += std::to_string(devices[rank]);
    if (!weights.empty())
      text += ":" + std::to_string(weights[rank]);
  }
  return text + "}";
}

} // namespace allot
