#include "runtime/cuda/Uploads.h"

#include "ir/plan/Uploads.h"

#include <llvm/Support/MathExtras.h>

namespace allot::cuda {

Status Uploads::open(int64_t sizeBytes) {
  capacityBytes = sizeBytes;
  if (sizeBytes == 0)
    return {};
  ALLOT_CHECK(gpu.allocate(sizeBytes, landing));
  ALLOT_CHECK(Gpu::createEvent(arrived));
  return Gpu::createEvent(delivered);
}

Status Uploads::copy(uint8_t *onDevice, const uint8_t *staged, int64_t sizeBytes) {
  if (!plan::uploadsAhead(sizeBytes) || sizeBytes > capacityBytes)
    return statusOf(cudaMemcpyAsync(onDevice, staged, sizeBytes, cudaMemcpyHostToDevice, gpu.compute()),
                    "cudaMemcpyAsync");
  // A destination that comes again begins the next run, which waits only until the last has taken its inputs.
  if (destinations.contains(onDevice) || usedBytes + sizeBytes > capacityBytes) {
    ALLOT_CALL(cudaStreamWaitEvent, gpu.upload(), delivered.get(), 0);
    destinations.clear();
    usedBytes = 0;
  }
  uint8_t *place = static_cast<uint8_t *>(landing.get()) + usedBytes;
  destinations.insert(onDevice);
  usedBytes += static_cast<int64_t>(llvm::alignTo(sizeBytes, plan::bufferAlignment));
  ALLOT_CALL(cudaMemcpyAsync, place, staged, sizeBytes, cudaMemcpyHostToDevice, gpu.upload());
  ALLOT_CALL(cudaEventRecord, arrived.get(), gpu.upload());
  ALLOT_CALL(cudaStreamWaitEvent, gpu.compute(), arrived.get(), 0);
  ALLOT_CALL(cudaMemcpyAsync, onDevice, place, sizeBytes, cudaMemcpyDeviceToDevice, gpu.compute());
  ALLOT_CALL(cudaEventRecord, delivered.get(), gpu.compute());
  return {};
}

} // namespace allot::cuda
