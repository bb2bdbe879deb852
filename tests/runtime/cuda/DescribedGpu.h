#pragma once

#include "runtime/cuda/CudnnGraph.h"

#include <gtest/gtest.h>

namespace allot::test {

/// An H100 as its data sheet describes it, but for the architecture.
inline cuda::Descriptor describeGpu(int architecture) {
  std::string json =
      R"({"deviceVer":)" + std::to_string(10 * architecture) + R"(,"multiProcessorCount":132,"warpSize":32,
    "maxSharedMemoryPerBlock":49152,"maxSharedMemoryPerBlockOptin":232448,"reservedSharedMemoryPerBlock":1024,
    "maxRegistersPerSM":65536,"maxCtasPerSM":32,"maxThreadsPerBlock":1024,"maxThreadsPerSM":2048,
    "regsPerBlock":65536,"totalGlobalMem":85000000000,"smClockRateKHz":1980000,"l2CacheSize":52428800,
    "maxBlockSize":[1024,1024,64],"memClockRateKHz":2619000,"maxGridSize":[2147483647,65535,65535],
    "supportCoopLaunch":1,"pciDeviceId":0,"isTccDriver":0,"cudaDeviceId":0,"driverVer":13000,
    "deviceName":"NVIDIA H100 80GB HBM3"})";
  cuda::Descriptor gpu(CUDNN_BACKEND_DEVICEPROP_DESCRIPTOR);
  gpu.set(CUDNN_ATTR_DEVICEPROP_JSON_REPRESENTATION, CUDNN_TYPE_CHAR, json.size(), json.data());
  EXPECT_EQ(gpu.finalize().problem, "");
  return gpu;
}

} // namespace allot::test
