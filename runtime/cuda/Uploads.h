#pragma once

#include "runtime/cuda/Gpu.h"

#include <set>

namespace allot::cuda {

/// Brings a run's large inputs to the GPU on a stream of their own, while the run before it still computes.
/// That run is using the arena, so they land in memory beside it, and the compute stream copies them from
/// there.
class Uploads {
public:
  explicit Uploads(const Gpu &gpu) : gpu(gpu) {}

  /// `sizeBytes` is `plan::uploadBytesOf` the device.
  Status open(int64_t sizeBytes);
  /// Later work on the compute stream finds `staged` at `onDevice`.
  Status copy(uint8_t *onDevice, const uint8_t *staged, int64_t sizeBytes);

private:
  const Gpu &gpu;
  DeviceMemory landing;
  int64_t capacityBytes = 0, usedBytes = 0;
  /// Of what has landed since `usedBytes` was last 0.
  std::set<const uint8_t *> destinations;
  /// The latest input has landed, and has been copied on.
  Event arrived, delivered;
};

} // namespace allot::cuda
