#include "runtime/cpu/RankRoute.h"

#include "ir/plan/Route.h"
#include "runtime/cpu/CpuLaunch.h"

#include <llvm/ADT/STLExtras.h>

#include <map>

namespace allot::cpu {
namespace {

using plan::Transfer;
using plan::Window;
using Windows = llvm::ArrayRef<Window>;

/// Joins transfers that take the same elements to different devices, as those of an all-gather do.
std::vector<Transfer> mergeCopies(std::vector<Transfer> transfers) {
  std::vector<Transfer> merged;
  std::map<std::vector<int64_t>, size_t> positions;
  for (Transfer &transfer : transfers) {
    std::vector<int64_t> key = {std::ssize(transfer.extents)};
    llvm::append_range(key, transfer.extents);
    for (const Window &source : transfer.sources) {
      key.insert(key.end(), {source.device, source.offset});
      llvm::append_range(key, source.strides);
    }
    auto [entry, isNew] = positions.try_emplace(std::move(key), merged.size());
    if (isNew)
      merged.push_back(std::move(transfer));
    else
      llvm::append_range(merged[entry->second].destinations, transfer.destinations);
  }
  return merged;
}

/// Every rank goes through all transfers in one order, so that its sends meet their receives.
class Router {
public:
  Router(const runtime::Addresses &addresses, llvm::ArrayRef<int> deviceRanks, int rank)
      : addresses(addresses), deviceRanks(deviceRanks), rank(rank) {}

  RankRoute build(const plan::Collective &collective) && {
    bool hasRoot =
        collective.kind == plan::CollectiveKind::Broadcast || collective.kind == plan::CollectiveKind::Reduce;
    for (const plan::Conversion &next : collective.conversions) {
      conversion = &next;
      type = addresses.buffer(next.from.buffer).type;
      for (const Transfer &transfer : mergeCopies(plan::transfersOf(next))) {
        llvm::SmallVector<int, 4> sourceRanks = ranksOf(transfer.sources);
        int worker = sourceRanks.size() == 1 ? sourceRanks.front() : deviceRanks[transfer.worker];
        if (!hasRoot || !addInSlices(transfer, worker))
          add(transfer, worker);
      }
    }
    route.scratchBytes = scratch.sizeBytes();
    return std::move(route);
  }

private:
  /// In order of first appearance.
  llvm::SmallVector<int, 4> ranksOf(Windows windows) const {
    llvm::SmallVector<int, 4> ranks;
    for (const Window &window : windows)
      if (!llvm::is_contained(ranks, deviceRanks[window.device]))
        ranks.push_back(deviceRanks[window.device]);
    return ranks;
  }

  std::vector<Place> ownPlaces(Windows windows, plan::BufferId buffer) const {
    std::vector<Place> places;
    for (const Window &window : windows)
      if (deviceRanks[window.device] == rank)
        places.push_back(placeOf(window, buffer, addresses));
    return places;
  }

  /// Has each other rank pass on one slice, so that the root's link carries the tensor once and not once a
  /// rank.
  bool addInSlices(const Transfer &transfer, int root) {
    constexpr int64_t leastBytes = 64 << 10;
    llvm::SmallVector<int, 4> relays =
        ranksOf(transfer.sources.size() > 1 ? transfer.sources : transfer.destinations);
    llvm::erase(relays, root);
    if (relays.size() < 2 || transfer.extents.size() > 1 || transfer.sources.empty() ||
        sizeOf(transfer) < leastBytes)
      return false;
    for (auto [index, relay] : llvm::enumerate(relays)) {
      ShardBounds range =
          shareOf(transfer.extents.front(), static_cast<int>(index), static_cast<int>(relays.size()));
      Transfer slice = transfer;
      slice.extents = {range.size};
      for (Window &window : llvm::concat<Window>(slice.sources, slice.destinations))
        window.offset += range.begin;
      add(slice, relay);
    }
    return true;
  }

  void add(const Transfer &transfer, int worker) {
    std::vector<Place> sources = ownPlaces(transfer.sources, conversion->from.buffer);
    std::vector<Place> destinations = ownPlaces(transfer.destinations, conversion->to.buffer);
    if (transfer.sources.empty()) {
      addMove(0, transfer, {}, std::move(destinations));
      return;
    }
    if (rank == worker) {
      work(transfer, sources, std::move(destinations));
      return;
    }
    if (!sources.empty())
      route.stages[0].sends.push_back(
          {worker, combine(0, transfer, std::move(sources), {}), sizeOf(transfer)});
    if (!destinations.empty()) {
      Place landing = takeContiguous(transfer, destinations);
      route.stages[1].receives.push_back({worker, landing, sizeOf(transfer)});
      addMove(2, transfer, {landing}, std::move(destinations));
    }
  }

  void work(const Transfer &transfer, llvm::ArrayRef<Place> own, std::vector<Place> destinations) {
    std::vector<Place> terms;
    for (int source : ranksOf(transfer.sources)) {
      if (source == rank)
        llvm::append_range(terms, own);
      else
        route.stages[0].receives.push_back({source, terms.emplace_back(reserve(transfer)), sizeOf(transfer)});
    }
    llvm::SmallVector<int, 4> receivers = ranksOf(transfer.destinations);
    llvm::erase(receivers, rank);
    if (receivers.empty()) {
      addMove(1, transfer, std::move(terms), std::move(destinations));
      return;
    }
    Place result = combine(1, transfer, std::move(terms), std::move(destinations));
    for (int receiver : receivers)
      route.stages[1].sends.push_back({receiver, result, sizeOf(transfer)});
  }

  /// Reduces `terms` into `destinations`, and gives a contiguous place that then holds the result too.
  Place combine(int stage, const Transfer &transfer, std::vector<Place> terms,
                std::vector<Place> destinations) {
    Place result = terms.front();
    if (terms.size() > 1 || !plan::isContiguous(transfer.extents, result.strides)) {
      result = takeContiguous(transfer, destinations);
      destinations.insert(destinations.begin(), result);
    }
    addMove(stage, transfer, std::move(terms), std::move(destinations));
    return result;
  }

  /// Removes one of `places` that a message can use, or else finds room in the scratch.
  Place takeContiguous(const Transfer &transfer, std::vector<Place> &places) {
    auto found = llvm::find_if(
        places, [&](const Place &place) { return plan::isContiguous(transfer.extents, place.strides); });
    if (found == places.end())
      return reserve(transfer);
    Place taken = *found;
    places.erase(found);
    return taken;
  }

  Place reserve(const Transfer &transfer) {
    Place area{.scratchOffsetBytes = scratch.reserve(sizeOf(transfer)), .strides = transfer.extents};
    int64_t count = 1;
    for (int64_t &stride : llvm::reverse(area.strides))
      count *= std::exchange(stride, count);
    return area;
  }

  void addMove(int stage, const Transfer &transfer, std::vector<Place> sources,
               std::vector<Place> destinations) {
    if (!destinations.empty())
      route.stages[stage].moves.emplace_back(transfer.extents, type, conversion->from.reduction,
                                             std::move(sources), std::move(destinations));
  }

  int64_t sizeOf(const Transfer &transfer) const {
    return llvm::product_of(transfer.extents) * sizeInBytes(type);
  }

  const runtime::Addresses &addresses;
  llvm::ArrayRef<int> deviceRanks;
  int rank;
  const plan::Conversion *conversion = nullptr;
  ElementType type = ElementType::F32;
  ScratchLayout scratch;
  RankRoute route;
};

} // namespace

RankRoute routeOfRank(const plan::Collective &collective, const runtime::Addresses &addresses,
                      llvm::ArrayRef<int> deviceRanks, int rank) {
  return Router(addresses, deviceRanks, rank).build(collective);
}

} // namespace allot::cpu
