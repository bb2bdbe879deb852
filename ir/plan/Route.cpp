#include "ir/plan/Route.h"

#include "ir/plan/Transfer.h"
#include "ir/plan/Views.h"

#include <llvm/ADT/STLExtras.h>
#include <llvm/Support/MathExtras.h>

#include <set>

namespace allot::plan {
namespace {

int64_t padded(int64_t sizeBytes) { return static_cast<int64_t>(llvm::alignTo(sizeBytes, bufferAlignment)); }

/// Whether the members' pieces of a split tensor are equal blocks of the whole, in the order of the devices.
bool isEvenBlocks(const Distributed &tensor) {
  if (tensor.state != Distributed::Split || !llvm::is_sorted(tensor.group.devices))
    return false;
  for (int axis : llvm::make_range(tensor.order.begin(), llvm::find(tensor.order, tensor.axis)))
    if (tensor.extents[axis] != 1)
      return false;
  return llvm::all_equal(
      llvm::map_range(tensor.group.devices, [&](int device) { return pieceElementCount(tensor, device); }));
}

class Router {
public:
  Router(const Step &step, const Plan &plan, const Program &program)
      : step(step), plan(plan), program(program), routes(plan.deviceCount()) {}

  std::vector<Route> build(bool mayCall) && {
    for (const Conversion &conversion : coalesced()) {
      std::optional<LibraryCall> call = mayCall ? libraryCallFor(conversion) : std::nullopt;
      if (call)
        for (int device : step.devices)
          routes[device].calls.push_back(*call);
      else
        for (const Transfer &transfer : transfersOf(conversion))
          add(transfer, conversion);
    }
    return std::move(routes);
  }

private:
  ElementType typeOf(const Conversion &conversion) const {
    return plan.buffer(program, conversion.from.buffer).type;
  }

  bool follows(const Distributed &first, const Distributed &second, int64_t distanceBytes) const {
    const Buffer &a = plan.buffer(program, first.buffer), &b = plan.buffer(program, second.buffer);
    return first.state != Distributed::Split && first.buffer.space == second.buffer.space &&
           a.type == b.type && a.slotCount == 1 && b.slotCount == 1 && first.reduction == second.reduction &&
           llvm::all_of(first.group.devices, [&](int device) {
             return b.onDevice[device].offsetBytes - a.onDevice[device].offsetBytes == distanceBytes;
           });
  }

  std::vector<Conversion> coalesced() const {
    std::vector<Conversion> result;
    for (const Conversion &next : std::get<Collective>(step.work).conversions) {
      int64_t count = elementCount(next.from.extents), elementBytes = sizeInBytes(typeOf(next));
      if (count == 0)
        continue;
      Conversion *last = result.empty() ? nullptr : &result.back();
      int64_t distanceBytes = last ? padded(elementCount(last->from.extents) * elementBytes) : 0;
      if (!last || !follows(last->from, next.from, distanceBytes) ||
          !follows(last->to, next.to, distanceBytes)) {
        result.push_back(next);
        continue;
      }
      for (Distributed *side : {&last->from, &last->to}) {
        side->extents = {distanceBytes / elementBytes + count};
        side->order = {0};
      }
    }
    return result;
  }

  std::optional<CollectiveKind> libraryKindOf(const Conversion &conversion) const {
    const auto &[from, to] = conversion;
    int memberCount = static_cast<int>(step.devices.size());
    bool fromAll = from.group.size() == memberCount, toAll = to.group.size() == memberCount;
    bool toReplicas = to.state == Distributed::Replicated;
    if (memberCount == 1)
      return std::nullopt;
    if (from.group.size() == 1 && toAll && toReplicas)
      return CollectiveKind::Broadcast;
    if (fromAll && toAll && toReplicas && isEvenBlocks(from))
      return CollectiveKind::AllGather;
    // The libraries' maximum of floats drops NaN.
    if (!fromAll || from.state != Distributed::Partial ||
        (from.reduction == ReduceKind::Max && isFloat(typeOf(conversion))))
      return std::nullopt;
    if (to.group.size() == 1)
      return CollectiveKind::Reduce;
    if (toAll && toReplicas)
      return CollectiveKind::AllReduce;
    if (toAll && isEvenBlocks(to))
      return CollectiveKind::ReduceScatter;
    return std::nullopt;
  }

  std::optional<LibraryCall> libraryCallFor(const Conversion &conversion) const {
    std::optional<CollectiveKind> kind = libraryKindOf(conversion);
    if (!kind)
      return std::nullopt;
    const auto &[from, to] = conversion;
    int device = step.devices.front();
    bool isSplit = kind == CollectiveKind::AllGather || kind == CollectiveKind::ReduceScatter;
    return LibraryCall{.kind = *kind,
                       .from = from.buffer,
                       .to = to.buffer,
                       .type = typeOf(conversion),
                       .reduction = from.reduction,
                       .count = isSplit
                                    ? std::min(pieceElementCount(from, device), pieceElementCount(to, device))
                                    : elementCount(from.extents),
                       .root = (kind == CollectiveKind::Broadcast ? from : to).group.devices.front()};
  }

  /// Room for the box of `work`, packed.
  Location reserve(int device, const LocalTransfer &work) {
    Location area{.scratchOffsetBytes = routes[device].scratchBytes, .strides = work.extents};
    int64_t count = 1;
    for (int64_t &stride : llvm::reverse(area.strides))
      count *= std::exchange(stride, count);
    routes[device].scratchBytes += padded(count * sizeInBytes(work.type));
    return area;
  }

  void addMessage(int round, const LocalTransfer &work, int sender, const Location &from, int receiver,
                  const Location &to) {
    int64_t count = llvm::product_of(work.extents);
    routes[sender].rounds[round].sends.push_back({receiver, from, work.type, count});
    routes[receiver].rounds[round].receives.push_back({sender, to, work.type, count});
  }

  /// Sends a source to `target` on the worker.
  void fetch(const LocalTransfer &work, int device, Location source, int worker, const Location &target) {
    if (!isContiguous(work.extents, source.strides)) {
      Location packed = reserve(device, work);
      routes[device].rounds[0].transfers.push_back(
          {.type = work.type, .extents = work.extents, .sources = {source}, .destination = packed});
      source = packed;
    }
    addMessage(0, work, device, source, worker, target);
  }

  void add(const Transfer &transfer, const Conversion &conversion) {
    auto locate = [](const Distributed &side, const Window &window) {
      return Location{.buffer = side.buffer, .offset = window.offset, .strides = window.strides};
    };
    int worker = transfer.worker;
    auto isOnWorker = [&](const Window &window) { return window.device == worker; };
    LocalTransfer work{
        .type = typeOf(conversion), .reduction = conversion.from.reduction, .extents = transfer.extents};
    const Window *own = llvm::find_if(transfer.destinations, isOnWorker);
    work.destination =
        own != transfer.destinations.end() ? locate(conversion.to, *own) : reserve(worker, work);

    bool landsInPlace = transfer.sources.size() == 1 && !isOnWorker(transfer.sources.front()) &&
                        isContiguous(work.extents, work.destination.strides);
    for (const Window &window : transfer.sources) {
      Location source = locate(conversion.from, window);
      if (isOnWorker(window)) {
        work.sources.push_back(source);
        continue;
      }
      work.sources.push_back(landsInPlace ? work.destination : reserve(worker, work));
      fetch(work, window.device, source, worker, work.sources.back());
    }
    // Only the slices of a shared reduction go to others, and they are flat.
    for (const Window &window : transfer.destinations)
      if (!isOnWorker(window))
        addMessage(1, work, worker, work.destination, window.device, locate(conversion.to, window));
    if (!landsInPlace)
      routes[worker].rounds[1].transfers.push_back(std::move(work));
  }

  const Step &step;
  const Plan &plan;
  const Program &program;
  std::vector<Route> routes;
};

} // namespace

bool sharesHardware(const Plan &plan) {
  return std::set(plan.deviceOrdinals.begin(), plan.deviceOrdinals.end()).size() < plan.deviceOrdinals.size();
}

std::vector<Route> routesOf(const Step &step, const Plan &plan, const Program &program, bool mayShareGpus) {
  return Router(step, plan, program).build(mayShareGpus || !sharesHardware(plan));
}

bool isContiguous(llvm::ArrayRef<int64_t> extents, llvm::ArrayRef<int64_t> strides) {
  int64_t expected = 1;
  for (size_t axis = extents.size(); axis-- > 0; expected *= extents[axis])
    if (extents[axis] != 1 && strides[axis] != expected)
      return false;
  return true;
}

} // namespace allot::plan
