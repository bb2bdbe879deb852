#include "ir/plan/Transfer.h"

#include <llvm/ADT/STLExtras.h>

#include <numeric>

namespace allot::plan {
namespace {

/// A range on each axis of the whole tensor.
using Box = llvm::SmallVector<ShardBounds, 6>;

/// Whether no member of lower rank holds the same shards as `device`.
bool isFirstHolder(const Distributed &tensor, int device) {
  int rank = tensor.group.rankOf(device), columns = tensor.group.columns;
  return tensor.state != Distributed::Tiled ||
         ((tensor.axis >= 0 || rank < columns) && (tensor.withinAxis >= 0 || rank % columns == 0));
}

Box intersect(Box box, const Box &other) {
  for (auto [range, limit] : llvm::zip_equal(box, other)) {
    int64_t begin = std::max(range.begin, limit.begin);
    range = {.begin = begin, .size = std::max<int64_t>(0, std::min(range.end(), limit.end()) - begin)};
  }
  return box;
}

/// Its strides are by axis of the tensor.
Window locate(const Distributed &tensor, int device, const Box &box) {
  Box piece = pieceOf(tensor, device);
  Window window{.device = device};
  window.strides.resize(box.size());
  int64_t stride = 1;
  for (int axis : llvm::reverse(tensor.order)) {
    window.strides[axis] = stride;
    window.offset += (box[axis].begin - piece[axis].begin) * stride;
    stride *= piece[axis].size;
  }
  return window;
}

class TransferList {
public:
  explicit TransferList(const Conversion &conversion) : from(conversion.from), to(conversion.to) {}

  std::vector<Transfer> build() && {
    if (to.state == Distributed::Partial)
      addTerms();
    else if (to.state == Distributed::Replicated && from.state == Distributed::Partial)
      addSharedReduction();
    else
      for (int device : to.group.devices)
        addPiece(device);
    return std::move(transfers);
  }

private:
  /// A device's counterpart in another group: itself where it is a member, or else one picked by rank, so
  /// that outsiders spread over the members.
  static int counterpart(int device, const DeviceGroup &home, const DeviceGroup &other) {
    return other.contains(device) ? device : other.devices[home.rankOf(device) % other.size()];
  }

  void addPiece(int device) {
    Box piece = pieceOf(to, device);
    if (from.state == Distributed::Replicated)
      add(piece, counterpart(device, to.group, from.group), device);
    else if (from.state == Distributed::Partial)
      add(piece, from.group.devices, device);
    else
      for (int source : from.group.devices)
        if (isFirstHolder(from, source))
          add(intersect(piece, pieceOf(from, source)), source, device);
  }

  /// Each term's holder reduces one slice and hands it to every replica: a reduce-scatter and an all-gather.
  void addSharedReduction() {
    // Slices start on cache lines, so that no two workers write to one.
    constexpr int64_t grain = 64;
    int64_t count = pieceElementCount(from, from.group.devices.front());
    DeviceGroup workers{.devices = from.group.devices};
    for (int rank = 0; rank < workers.size(); ++rank) {
      ShardBounds grains = workers.shard((count + grain - 1) / grain, rank);
      int64_t begin = grains.begin * grain, end = std::min(count, grains.end() * grain);
      if (begin >= end)
        continue;
      Transfer transfer{.worker = workers.devices[rank], .extents = {end - begin}};
      for (int device : from.group.devices)
        transfer.sources.push_back({.device = device, .offset = begin, .strides = {1}});
      for (int device : to.group.devices)
        transfer.destinations.push_back({.device = device, .offset = begin, .strides = {1}});
      transfers.push_back(std::move(transfer));
    }
  }

  /// Gives each part of the source to one member of the destination, and zeros to the others.
  void addTerms() {
    const int *shared =
        llvm::find_if(to.group.devices, [&](int device) { return from.group.contains(device); });
    int keeper = shared == to.group.devices.end() ? to.group.devices.front() : *shared;
    for (int device : to.group.devices) {
      auto goesHere = [&](int source) { return counterpart(source, from.group, to.group) == device; };
      llvm::SmallVector<int, 4> sources;
      if (from.state == Distributed::Split) {
        for (int source : from.group.devices)
          add(pieceOf(from, source), goesHere(source) ? llvm::ArrayRef(source) : llvm::ArrayRef<int>(),
              device);
        continue;
      }
      if (from.state == Distributed::Partial && from.reduction == ReduceKind::Sum)
        llvm::copy_if(from.group.devices, std::back_inserter(sources), goesHere);
      else if (device == keeper && from.state == Distributed::Partial)
        sources = from.group.devices;
      else if (device == keeper)
        sources = {counterpart(device, to.group, from.group)};
      add(pieceOf(to, device), sources, device);
    }
  }

  void add(const Box &box, llvm::ArrayRef<int> sources, int destination) {
    if (llvm::any_of(box, [](ShardBounds range) { return range.size == 0; }))
      return;
    llvm::SmallVector<Window, 2> byAxis;
    for (int source : sources)
      byAxis.push_back(locate(from, source, box));
    byAxis.push_back(locate(to, destination, box));

    // Going outwards from a single element, an axis joins the one before if it follows on in every window.
    Transfer transfer{.worker = destination, .extents = {1}};
    llvm::SmallVector<Window, 2> merged = byAxis;
    for (Window &window : merged)
      window.strides = {1};
    for (int axis : llvm::reverse(to.order)) {
      auto followsOn = [&](const auto &pair) {
        return std::get<0>(pair).strides[axis] ==
               std::get<1>(pair).strides.front() * transfer.extents.front();
      };
      if (box[axis].size == 1 || llvm::all_of(llvm::zip_equal(byAxis, merged), followsOn)) {
        transfer.extents.front() *= box[axis].size;
        continue;
      }
      transfer.extents.insert(transfer.extents.begin(), box[axis].size);
      for (auto [whole, window] : llvm::zip_equal(byAxis, merged))
        window.strides.insert(window.strides.begin(), whole.strides[axis]);
    }
    transfer.destinations.push_back(merged.pop_back_val());
    transfer.sources = std::move(merged);
    transfers.push_back(std::move(transfer));
  }

  const Distributed &from, &to;
  std::vector<Transfer> transfers;
};

} // namespace

std::vector<Transfer> transfersOf(const Conversion &conversion) { return TransferList(conversion).build(); }

bool staysLocal(const Collective &collective) {
  for (const Conversion &conversion : collective.conversions)
    for (const Transfer &transfer : transfersOf(conversion))
      for (const Window &window : llvm::concat<const Window>(transfer.sources, transfer.destinations))
        if (window.device != transfer.worker)
          return false;
  return true;
}

Box pieceOf(const Distributed &tensor, int device) {
  Box box;
  for (const Size &extent : tensor.extents)
    box.push_back({.size = extent.value()});
  auto share = [&](int axis, GridAxis over) {
    if (axis >= 0)
      box[axis] = tensor.group.shard(box[axis].size, tensor.group.rankOf(device), over);
  };
  if (tensor.state == Distributed::Split)
    share(tensor.axis, GridAxis::Both);
  if (tensor.state == Distributed::Tiled) {
    share(tensor.axis, GridAxis::Across);
    share(tensor.withinAxis, GridAxis::Within);
  }
  return box;
}

int64_t pieceElementCount(const Distributed &tensor, int device) {
  if (!tensor.group.contains(device))
    return 0;
  int64_t count = 1;
  for (ShardBounds range : pieceOf(tensor, device))
    count *= range.size;
  return count;
}

Distributed onHost(const Distributed &tensor) {
  Distributed host{
      .extents = tensor.extents, .order = tensor.order, .group = DeviceGroup::single(hostDevice)};
  std::iota(host.order.begin(), host.order.end(), 0);
  return host;
}

} // namespace allot::plan
