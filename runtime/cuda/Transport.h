#pragma once

#include "ir/plan/Route.h"
#include "runtime/cuda/PrepareContext.h"

namespace allot::cuda {

/// A `plan::Message` at its address.
struct Packet {
  int peer = 0;
  uint8_t *address = nullptr;
  int64_t sizeBytes = 0;
};

/// How one device reaches the others. All of its work goes on the device's communication stream.
class Transport {
public:
  virtual ~Transport() = default;

  /// Every device that communicates calls this at once.
  virtual Status connect() { return {}; }

  /// Every device calls this once it has checked its links. It frees what the check took.
  virtual Status finishLinkCheck() { return {}; }

  /// Queues the packets of one round. It may wait until the peers have queued theirs.
  virtual Status exchange(llvm::ArrayRef<Packet> sends, llvm::ArrayRef<Packet> receives) = 0;

  /// Whether it has collective operations of its own, which connect their members on first use.
  virtual bool hasCalls() const { return false; }
  /// Adds the calls of a route, as one action.
  virtual Status addCalls(llvm::ArrayRef<plan::LibraryCall> /*calls*/, const PrepareContext & /*context*/) {
    return {.problem = "the transport has no operations of its own"};
  }

  /// Reports a failure that no stream shows.
  virtual Status checkHealth() { return {}; }

  /// After this, nothing on the stream waits for another device.
  virtual void close() {}

  /// What to do about a link that hangs or corrupts its data.
  virtual const char *linkRemedy() const = 0;

  /// Waits for the communication stream.
  Status drain(const Gpu &gpu) {
    return gpu.waitUntil([&](bool &done) -> Status {
      ALLOT_CHECK(checkHealth());
      return statusOfQuery(cudaStreamQuery(gpu.communication()), done);
    });
  }
};

} // namespace allot::cuda
