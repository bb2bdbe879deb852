#include "runtime/cuda/Gpu.h"

#include "ir/support/Units.h"
#include "runtime/backend/Signal.h"

#include <llvm/Support/FormatVariadic.h>
#include <llvm/Support/MathExtras.h>

#include <thread>

namespace allot::cuda {
using namespace std::chrono_literals;

Status Gpu::open() {
  ALLOT_CALL(cudaSetDevice, info.ordinal);
  // A collective that waits for room on a busy GPU holds up all the others.
  int lowest = 0, highest = 0;
  ALLOT_CALL(cudaDeviceGetStreamPriorityRange, &lowest, &highest);
  ALLOT_CALL(cudaStreamCreateWithPriority, Out(computeStream), cudaStreamNonBlocking, lowest);
  ALLOT_CALL(cudaStreamCreateWithPriority, Out(communicationStream), cudaStreamNonBlocking, highest);
  ALLOT_CALL(cudaStreamCreateWithPriority, Out(uploadStream), cudaStreamNonBlocking, lowest);
  return {};
}

void Gpu::close() const {
  for (cudaStream_t stream : {communication(), compute(), upload()})
    while (stream && cudaStreamQuery(stream) == cudaErrorNotReady)
      std::this_thread::sleep_for(1ms);
}

std::string Gpu::name() const { return llvm::formatv("GPU {0} ({1})", info.ordinal, info.name); }

Status Gpu::allocate(int64_t sizeBytes, DeviceMemory &memory) const {
  cudaError_t code = cudaMalloc(Out(memory), sizeBytes);
  Status status = statusOf(code, "cudaMalloc");
  size_t freeBytes = 0, totalBytes = 0;
  if (code == cudaErrorMemoryAllocation && cudaMemGetInfo(&freeBytes, &totalBytes) == cudaSuccess)
    status.problem =
        llvm::formatv("out of memory: it needs {0} more, and {1} has {2} free of {3}", formatBytes(sizeBytes),
                      name(), formatBytes(freeBytes), formatBytes(totalBytes));
  return status;
}

Status Gpu::allocatePinned(int64_t sizeBytes, PinnedMemory &memory) {
  cudaError_t code = cudaHostAlloc(Out(memory), sizeBytes, cudaHostAllocDefault);
  Status status = statusOf(code, "cudaHostAlloc");
  if (code == cudaErrorMemoryAllocation)
    return {.problem = "cannot pin " + formatBytes(sizeBytes) + " of the host's memory",
            .remedy = "use a smaller batch, or free some of the host's memory"};
  return status;
}

Status Gpu::createEvent(Event &event) {
  ALLOT_CALL(cudaEventCreateWithFlags, Out(event), cudaEventDisableTiming);
  return {};
}

Status Gpu::waitUntil(llvm::function_ref<Status(bool &)> isDone) const {
  Status status;
  runtime::pollUntil([&] {
    bool done = false;
    status = aborted ? stopped() : isDone(done);
    if (status.ok() && !done && isPastTimeLimit())
      status = stopped();
    return done || !status.ok();
  });
  return status;
}

Status Gpu::drain(cudaStream_t stream) const {
  return waitUntil([&](bool &done) { return statusOfQuery(cudaStreamQuery(stream), done); });
}

Status statusOfQuery(cudaError_t code, bool &complete) {
  complete = code == cudaSuccess;
  return code == cudaErrorNotReady ? Status{} : statusOf(code, "work on the GPU");
}

Status Scratch::reserve(int64_t sizeBytes, uint8_t *&address) {
  address = nullptr;
  if (sizeBytes == 0)
    return {};
  sizeBytes += heldBytes;
  if (blocks.empty() || blocks.back().second < sizeBytes) {
    // Rounding keeps a run of growing requests from adding up to much more than the last.
    int64_t blockBytes = blocks.empty() ? sizeBytes : static_cast<int64_t>(llvm::PowerOf2Ceil(sizeBytes));
    DeviceMemory memory;
    ALLOT_CHECK(gpu.allocate(blockBytes, memory));
    blocks.emplace_back(std::move(memory), blockBytes);
  }
  address = static_cast<uint8_t *>(blocks.back().first.get()) + heldBytes;
  return {};
}

Status Scratch::Hold::take(int64_t sizeBytes, int64_t followingBytes) {
  ALLOT_CHECK(scratch.reserve(sizeBytes + followingBytes, start));
  scratch.heldBytes = sizeBytes;
  return {};
}

} // namespace allot::cuda
