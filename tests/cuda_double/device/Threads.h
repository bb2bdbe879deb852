#pragma once

#include "tests/cuda_double/device/HostKernels.h"
#include "tests/cuda_double/device/Prelude.h"

#include <span>

namespace allot::test {

/// A compiled entry, and the variables that its code uses.
struct HostCode {
  void (*run)(void **arguments) = nullptr;
  HostGpu *gpu = nullptr;
  std::span<char> sharedMemory;
};

/// `HostEntry::launch`, for dimensions that are within the limits. Launches take turns.
std::string runGrid(const HostCode &code, HostEntry::Dimensions grid, HostEntry::Dimensions block,
                    void **arguments, uint64_t seed);

} // namespace allot::test
