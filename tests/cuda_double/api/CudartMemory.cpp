// The runtime's allocations and copies.
#include "tests/cuda_double/api/Cudart.h"

#include <cstring>

using namespace allot::cuda_double;

static void allocateInto(void **pointer, size_t sizeBytes, bool isPinned) {
  requireNoCapture();
  int device = machine().useCurrentDevice();
  out(pointer) = nullptr;
  if (!sizeBytes)
    return;
  if (machine().faults.strikes(isPinned ? "fail-host-alloc" : "fail-malloc") ||
      !(*pointer = allocate(isPinned ? pinnedHost : device, sizeBytes)))
    throw Outcome{cudaErrorMemoryAllocation};
}

/// Waits for the device, as the real calls may, but orders nothing, as they may not.
static void freeBlock(void *pointer, bool isPinned) {
  requireNoCapture();
  int device = machine().useCurrentDevice();
  if (!pointer)
    return;
  std::shared_ptr<Allocation> allocation = findAllocation(pointer);
  require(allocation && allocation->address == pointer && (allocation->owner == pinnedHost) == isPinned,
          pointer, " is not the start of a live ", isPinned ? "pinned" : "device", " allocation");
  History users = allocationHistory(*allocation),
          others = deviceHistory(isPinned ? device : allocation->owner);
  blockUntil([&] { return runUntil(users) && runUntil(others); }, "queued work that cannot finish");
  release(*allocation);
  allocation->checkPadding();
}

cudaError_t cudaMalloc(void **devPtr, size_t size) {
  return cudartCall([&] { allocateInto(devPtr, size, false); });
}

cudaError_t cudaMallocHost(void **ptr, size_t size) {
  return cudartCall([&] { allocateInto(ptr, size, true); });
}

cudaError_t cudaHostAlloc(void **pHost, size_t size, unsigned) {
  return cudartCall([&] { allocateInto(pHost, size, true); });
}

cudaError_t cudaFree(void *devPtr) {
  return cudartCall([&] { freeBlock(devPtr, false); });
}

cudaError_t cudaFreeHost(void *ptr) {
  return cudartCall([&] { freeBlock(ptr, true); });
}

cudaError_t cudaMemGetInfo(size_t *free, size_t *total) {
  return cudartCall([&] {
    const Device &device = machine().device(machine().useCurrentDevice());
    out(free) = device.capacityBytes - device.usedBytes;
    out(total) = device.capacityBytes;
  });
}

static void submitCopy(Stream &stream, void *destination, int to, const void *source, int from,
                       size_t count) {
  machine().useCurrentDevice();
  if (!count)
    return;
  Access read{"the source", source, count, from}, write{"the destination", destination, count, to, true};
  const void *sourceBytes = resolve(read);
  void *destinationBytes = resolve(write);
  require(!read.overlaps(write), "the source and the destination overlap");
  bool crossesLink = from != to && from != pinnedHost && to != pinnedHost;
  Work work{"a copy", {read, write}, [=] {
              if (crossesLink && machine().faults.strikesLink("zero-link", from, to))
                std::memset(destinationBytes, 0, count);
              else
                std::memcpy(destinationBytes, sourceBytes, count);
            }};
  if (crossesLink)
    work.isReady = [=] { return !machine().faults.strikesLink("hung-link", from, to); };
  submit(stream, std::move(work));
}

cudaError_t cudaMemcpyAsync(void *dst, const void *src, size_t count, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  return cudartCall([&] {
    Stream &queue = findStream(stream);
    // Whose the memory should be, which `submitCopy` then checks.
    auto owner = [&](const void *address, cudaMemcpyKind hostKind) {
      std::shared_ptr<Allocation> allocation = findAllocation(address);
      int actual = allocation ? allocation->owner : pinnedHost;
      if (kind == cudaMemcpyDefault)
        return actual;
      if (kind == hostKind || kind == cudaMemcpyHostToHost)
        return pinnedHost;
      return actual == pinnedHost ? queue.device : actual;
    };
    int to = owner(dst, cudaMemcpyDeviceToHost), from = owner(src, cudaMemcpyHostToDevice);
    require(!count || to != pinnedHost || from != pinnedHost, "a copy within the host blocks the caller");
    submitCopy(queue, dst, to, src, from, count);
  });
}

cudaError_t cudaMemcpy2DAsync(void *dst, size_t dpitch, const void *src, size_t spitch, size_t width,
                              size_t height, cudaMemcpyKind kind, cudaStream_t stream) {
  return cudartCall([&] {
    std::shared_ptr<Allocation> to = findAllocation(dst), from = findAllocation(src);
    require(kind == cudaMemcpyDefault && to && from,
            "the double models only cudaMemcpyDefault between allocations");
    require(width <= std::min(dpitch, spitch) && std::max(dpitch, spitch) <= INT32_MAX,
            "a pitch is out of range");
    for (size_t row = 0; row < height; ++row)
      submitCopy(findStream(stream), static_cast<std::byte *>(dst) + row * dpitch, to->owner,
                 static_cast<const std::byte *>(src) + row * spitch, from->owner, width);
  });
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes *attributes, const void *ptr) {
  return cudartCall([&] {
    out(attributes) = {.type = cudaMemoryTypeUnregistered, .device = cudaInvalidDeviceId};
    if (std::shared_ptr<Allocation> allocation = findAllocation(ptr)) {
      attributes->type = allocation->owner == pinnedHost ? cudaMemoryTypeHost : cudaMemoryTypeDevice;
      attributes->device = allocation->owner;
    }
  });
}

cudaError_t cudaMemcpyPeerAsync(void *dst, int dstDevice, const void *src, int srcDevice, size_t count,
                                cudaStream_t stream) {
  return cudartCall([&] {
    Stream &queue = findStream(stream);
    require(!queue.capture, "a peer copy cannot be captured");
    machine().device(dstDevice).hasContext = machine().device(srcDevice).hasContext = true;
    submitCopy(queue, dst, dstDevice, src, srcDevice, count);
  });
}

cudaError_t cudaMemsetAsync(void *devPtr, int value, size_t count, cudaStream_t stream) {
  return cudartCall([&] {
    Stream &queue = findLaunchStream(stream);
    Access write{"the destination", devPtr, count, queue.device, true};
    if (void *bytes = resolve(write))
      submit(queue, {"a memset", {write}, [=] { std::memset(bytes, value, count); }});
  });
}
