#include "runtime/cuda/Trials.h"

#include "ir/plan/Views.h"

#include <cmath>

namespace allot::cuda {

Status Trials::open() {
  ALLOT_CALL(cudaEventCreateWithFlags, Out(start), cudaEventDefault);
  ALLOT_CALL(cudaEventCreateWithFlags, Out(end), cudaEventDefault);
  return Gpu::allocatePinned(sizeof(float), staged);
}

Status Trials::targetFor(const plan::View &result, const PrepareContext &context, uint8_t *&target,
                         int spare) {
  target = context.addressOf(result);
  if (result.buffer.space == plan::Space::Arena)
    return {};
  return spares[spare].reserve(plan::elementCount(result.extents) * sizeInBytes(context.typeOf(result)),
                               target);
}

Status Trials::makeNans(int64_t count, uint8_t *&address) {
  int64_t sizeBytes = count * sizeInBytes(ElementType::F32);
  ALLOT_CHECK(nans.reserve(sizeBytes, address));
  ALLOT_CALL(cudaMemsetAsync, address, 0xFF, sizeBytes, gpu.compute());
  return {};
}

Status Trials::isNan(const void *element, ElementType type, bool &result) {
  ALLOT_CALL(cudaMemcpyAsync, staged.get(), element, sizeInBytes(type), cudaMemcpyDeviceToHost,
             gpu.compute());
  ALLOT_CHECK(gpu.drain(gpu.compute()));
  result = std::isnan(Scalar::load(type, staged.get()).real);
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

double Trials::kernelSeconds(int64_t movedBytes) const {
  constexpr double launchSeconds = 2e-6;
  return movedBytes == 0 ? 0 : launchSeconds + movedBytes / std::max(gpu.info.memoryBytesPerSecond, 1e11);
}

} // namespace allot::cuda
