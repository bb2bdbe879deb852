#pragma once

#include "runtime/backend/Devices.h"
#include "runtime/cuda/Status.h"

#include <llvm/ADT/FunctionExtras.h>

#include <atomic>
#include <chrono>

namespace allot::cuda {

using DeviceMemory = Owned<void *, cudaFree>;
using PinnedMemory = Owned<void *, cudaFreeHost>;
using Event = Owned<cudaEvent_t, cudaEventDestroy>;

/// Queues some work on a stream. It neither allocates nor waits for the GPU.
using Action = llvm::unique_function<Status(cudaStream_t)>;

/// What a wait gives once the backend has been aborted.
inline Status stopped() { return {.problem = "stopped"}; }

/// One logical device's streams on its GPU. The GPU is current on the thread that opened it, and only that
/// thread uses this.
class Gpu {
public:
  Gpu(int index, runtime::DeviceInfo info, const std::atomic<bool> &aborted)
      : index(index), info(std::move(info)), aborted(aborted) {}

  Status open();
  /// Waits for all its streams to end, even after an abort.
  void close() const;

  cudaStream_t compute() const { return computeStream.get(); }
  cudaStream_t communication() const { return communicationStream.get(); }
  cudaStream_t upload() const { return uploadStream.get(); }
  /// Such as "GPU 2 (NVIDIA L40S)".
  std::string name() const;

  Status allocate(int64_t sizeBytes, DeviceMemory &memory) const;
  static Status allocatePinned(int64_t sizeBytes, PinnedMemory &memory);
  static Status createEvent(Event &event);

  /// Polls until `isDone` says so or fails, the backend is aborted, or `timeLimit` passes. No call of ours
  /// blocks inside CUDA, where neither could end it.
  Status waitUntil(llvm::function_ref<Status(bool &)> isDone) const;
  Status drain(cudaStream_t stream) const;
  bool isPastTimeLimit() const { return timeLimit && std::chrono::steady_clock::now() > *timeLimit; }

  /// Its position in the plan.
  const int index;
  const runtime::DeviceInfo info;
  const std::atomic<bool> &aborted;
  std::optional<std::chrono::steady_clock::time_point> timeLimit;

private:
  Owned<cudaStream_t, cudaStreamDestroy> computeStream, communicationStream, uploadStream;
};

/// Reads the result of querying a stream or an event.
Status statusOfQuery(cudaError_t code, bool &complete);

/// Memory that the launches of one stream use in turn. Graphs hold its addresses, so it never moves.
class Scratch {
public:
  explicit Scratch(const Gpu &gpu) : gpu(gpu) {}

  /// The first request is met exactly. A later one that is larger gets a block of its own.
  Status reserve(int64_t sizeBytes, uint8_t *&address);

  /// Keeps the front of the scratch for a step's own temporaries. While it lasts, `reserve` gives what
  /// follows.
  class Hold {
  public:
    explicit Hold(Scratch &scratch) : scratch(scratch) {}
    Hold(const Hold &) = delete;
    Hold &operator=(const Hold &) = delete;
    ~Hold() { scratch.heldBytes = 0; }

    /// `sizeBytes` is a multiple of `plan::bufferAlignment`. `followingBytes` will be asked for after it.
    Status take(int64_t sizeBytes, int64_t followingBytes);
    uint8_t *address() const { return start; }

  private:
    Scratch &scratch;
    uint8_t *start = nullptr;
  };

private:
  const Gpu &gpu;
  int64_t heldBytes = 0;
  std::vector<std::pair<DeviceMemory, int64_t>> blocks;
};

} // namespace allot::cuda
