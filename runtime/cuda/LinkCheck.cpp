#include "runtime/cuda/LinkCheck.h"

#include <llvm/Support/FormatVariadic.h>

namespace allot::cuda {
namespace {

/// Enough to take the path that large transfers take.
constexpr size_t wordCount = 1 << 16, patternBytes = wordCount * sizeof(uint32_t);

/// Never 0, and not the same for two links, so that neither an untouched buffer nor an old one passes.
uint32_t patternAt(size_t position, int turn) { return ((position + turn * wordCount) * 2654435761U) | 1; }

} // namespace

Status LinkCheck::allocate() {
  ALLOT_CHECK(gpu.allocate(patternBytes, onDevice));
  packet = {.address = static_cast<uint8_t *>(onDevice.get()), .sizeBytes = patternBytes};
  return Gpu::allocatePinned(patternBytes, staged);
}

Status LinkCheck::run(Transport &transport) {
  int turn = 0;
  for (int sender : links.members)
    for (int receiver : links.members) {
      ++turn;
      if (links.ordinals[sender] != links.ordinals[receiver] &&
          (gpu.index == sender || gpu.index == receiver))
        ALLOT_CHECK(check(transport, sender, receiver, turn));
    }
  return {};
}

Status LinkCheck::check(Transport &transport, int sender, int receiver, int turn) {
  // The clock starts once both are here, so that a bad link is not blamed on those that come after it.
  bool sends = gpu.index == sender;
  links.turns[gpu.index] = turn;
  ALLOT_CHECK(gpu.waitUntil([&](bool &done) {
    done = links.turns[sends ? receiver : sender] >= turn;
    return Status{};
  }));
  using Clock = std::chrono::steady_clock;
  gpu.timeLimit = Clock::now() + std::chrono::duration_cast<Clock::duration>(
                                     std::chrono::duration<double>(links.limitSeconds));
  Status status = sends ? send(transport, receiver, turn) : receive(transport, sender);
  bool isLate = gpu.isPastTimeLimit();
  gpu.timeLimit.reset();

  auto fault = [&](const std::string &problem) {
    return Status{.problem = llvm::formatv("a test pattern from GPU {0} to GPU {1} {2}",
                                           links.ordinals[sender], links.ordinals[receiver], problem),
                  .remedy = transport.linkRemedy()};
  };
  if (!status.ok())
    return isLate ? fault(llvm::formatv("did not arrive in {0:F1} s", links.limitSeconds)) : status;
  for (size_t position = 0; position < wordCount; ++position)
    if (static_cast<const uint32_t *>(staged.get())[position] != patternAt(position, turn))
      return fault("arrived corrupted");
  return {};
}

Status LinkCheck::send(Transport &transport, int receiver, int turn) {
  for (size_t position = 0; position < wordCount; ++position)
    static_cast<uint32_t *>(staged.get())[position] = patternAt(position, turn);
  packet.peer = receiver;
  ALLOT_CALL(cudaMemcpyAsync, packet.address, staged.get(), patternBytes, cudaMemcpyHostToDevice,
             gpu.communication());
  ALLOT_CHECK(transport.exchange(packet, {}));
  return transport.drain(gpu);
}

Status LinkCheck::receive(Transport &transport, int sender) {
  packet.peer = sender;
  ALLOT_CALL(cudaMemsetAsync, packet.address, 0, patternBytes, gpu.communication());
  ALLOT_CHECK(transport.exchange({}, packet));
  ALLOT_CALL(cudaMemcpyAsync, staged.get(), packet.address, patternBytes, cudaMemcpyDeviceToHost,
             gpu.communication());
  return transport.drain(gpu);
}

} // namespace allot::cuda
