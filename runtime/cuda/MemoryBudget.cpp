#include "runtime/cuda/MemoryBudget.h"

#include "ir/plan/Uploads.h"

#include <llvm/ADT/STLExtras.h>

#include <bit>

namespace allot::cuda {

ScratchSizes scratchSizesOf(const plan::Plan &plan, int device) {
  ScratchSizes sizes;
  for (const plan::Program &program : plan.programs)
    for (const plan::Step &step : program.steps)
      if (llvm::is_contained(step.devices, device)) {
        int64_t &largest = std::holds_alternative<plan::Collective>(step.work) ? sizes.communicationBytes
                                                                               : sizes.computeBytes;
        largest = std::max(largest, step.scratchBytes);
      }
  return sizes;
}

static int64_t peakBytesOf(const plan::Plan &plan, int device) {
  int64_t arenaBytes = 0;
  for (const plan::Program &program : plan.programs)
    arenaBytes = std::max(arenaBytes, program.arena.sizeBytes[device]);
  ScratchSizes scratch = scratchSizesOf(plan, device);
  return plan.store.sizeBytes[device] + arenaBytes + scratch.computeBytes + scratch.communicationBytes +
         plan::uploadBytesOf(plan, device);
}

int affordableChannels(const plan::Plan &plan, const Peers &peers, llvm::ArrayRef<int> members, int device,
                       int64_t gpuBytes) {
  // A channel's buffers for both directions, and an estimate for the context with the libraries' code.
  constexpr int64_t channelBytes = 12 << 20, contextBytes = 1 << 30;
  int64_t peerCount = llvm::count_if(
      members, [&](int member) { return member != device && peers.shareHost(member, device); });
  if (peerCount == 0)
    return allChannels;
  // The collectives of each group come first. Their ring takes as much as one peer.
  int64_t groupCount = llvm::count_if(runtime::channelsOfGroups(plan), [&](const auto &group) {
    return group.first.size() > 1 && llvm::is_contained(group.first, device);
  });
  int64_t spareBytes =
      gpuBytes - contextBytes - peakBytesOf(plan, device) - groupCount * allChannels * channelBytes;
  // NCCL would round up to a power of two.
  return static_cast<int>(
      std::bit_floor<uint64_t>(std::clamp<int64_t>(spareBytes / (peerCount * channelBytes), 1, allChannels)));
}

} // namespace allot::cuda
