#pragma once

#include "runtime/cuda/Transport.h"

namespace allot::cuda {

/// Where the threads of a session's devices tell each other what to copy, and after which event.
class Mailboxes {
public:
  /// From one device to another. It holds one round's packets, until they are taken.
  struct Box {
    std::atomic<bool> isFull = false;
    /// The sender's, to all of its peers, and the event after which they are ready.
    llvm::ArrayRef<Packet> packets;
    cudaEvent_t ready = nullptr;
    /// The receiver's, recorded after its copies.
    cudaEvent_t copied = nullptr;
  };

  explicit Mailboxes(std::vector<int> ordinals)
      : ordinals(std::move(ordinals)), boxes(this->ordinals.size() * this->ordinals.size()) {}
  Box &between(int sender, int receiver) { return boxes[sender * ordinals.size() + receiver]; }

  const std::vector<int> ordinals;

private:
  std::vector<Box> boxes;
};

/// For devices that share GPUs, which NCCL does not allow. The receiver copies, and events order the streams.
Status createCopyTransport(const Gpu &gpu, Mailboxes &mailboxes, std::unique_ptr<Transport> &transport);

} // namespace allot::cuda
