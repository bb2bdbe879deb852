#include "runtime/cuda/Trials.h"

#include "ir/plan/Views.h"

#include <cmath>

namespace allot::cuda {

Status Trials::open() {
  ALLOT_CALL(cudaEventCreateWithFlags, Out(start), cudaEventDefault);
  ALLOT_CALL(cudaEventCreateWithFlags, Out(end), cudaEventDefault);
  return Gpu::allocatePinned(sizeof(float), staged);
}

Status Trials::targetFor(const plan::View &result, const Site &site, float *&target) {
  target = site.floatsOf(result);
  if (result.buffer.space == plan::Space::Arena)
    return {};
  uint8_t *address = nullptr;
  ALLOT_CHECK(spare.reserve(plan::elementCount(result.extents) * sizeInBytes(ElementType::F32), address));
  target = reinterpret_cast<float *>(address);
  return {};
}

Status Trials::makeNans(int64_t count, float *&address) {
  int64_t sizeBytes = count * sizeInBytes(ElementType::F32);
  uint8_t *bytes = nullptr;
  ALLOT_CHECK(nans.reserve(sizeBytes, bytes));
  ALLOT_CALL(cudaMemsetAsync, bytes, 0xFF, sizeBytes, gpu.compute());
  address = reinterpret_cast<float *>(bytes);
  return {};
}

Status Trials::isNan(const float *element, bool &result) {
  ALLOT_CALL(cudaMemcpyAsync, staged.get(), element, sizeof(float), cudaMemcpyDeviceToHost, gpu.compute());
  ALLOT_CHECK(gpu.drain(gpu.compute()));
  result = std::isnan(*static_cast<float *>(staged.get()));
  return {};
}

Status Trials::time(llvm::function_ref<Status()> work, double &seconds) {
  ALLOT_CALL(cudaEventRecord, start.get(), gpu.compute());
  ALLOT_CHECK(work());
  ALLOT_CALL(cudaEventRecord, end.get(), gpu.compute());
  ALLOT_CHECK(gpu.drain(gpu.compute()));
  float milliseconds = 0;
  ALLOT_CALL(cudaEventElapsedTime, &milliseconds, start.get(), end.get());
  seconds = 1e-3 * milliseconds;
  return {};
}

} // namespace allot::cuda
