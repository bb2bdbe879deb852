#include "runtime/cuda/Discovery.h"

#include "runtime/cuda/Nvml.h"

#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/FormatVariadic.h>

namespace allot::cuda {
namespace {

constexpr int toolkitMajor = CUDART_VERSION / 1000;
constexpr const char *oldestDriver = toolkitMajor == 13 ? "580" : "525";
constexpr const char *orUseTheCpu = ", or run on the CPU with --backend cpu or --cluster cpu";

std::string versionStr(int version) { return llvm::formatv("{0}.{1}", version / 1000, version % 1000 / 10); }

Status noGpu() {
  const char *visible = std::getenv("CUDA_VISIBLE_DEVICES");
  if (visible)
    return {.problem = llvm::formatv("no GPU is visible with CUDA_VISIBLE_DEVICES='{0}'", visible),
            .remedy = std::string("name a GPU in that variable or unset it") + orUseTheCpu};
  return {.problem = "the NVIDIA driver finds no GPU",
          .remedy = std::string("check that nvidia-smi lists one") + orUseTheCpu};
}

} // namespace

Status countGpus(int &count) {
  int driver = 0;
  count = 0;
  ALLOT_CALL(cudaDriverGetVersion, &driver);
  cudaError_t code = cudaGetDeviceCount(&count);
  if (driver == 0 || code == cudaErrorStubLibrary)
    return {.problem = "this machine has no NVIDIA driver",
            .remedy = llvm::formatv("install driver {0} or later{1}", oldestDriver, orUseTheCpu)};
  if (driver / 1000 < toolkitMajor || code == cudaErrorInsufficientDriver)
    return {.problem =
                llvm::formatv("the NVIDIA driver is too old: it supports CUDA {0}, and Allot was built "
                              "with CUDA {1}",
                              versionStr(driver), versionStr(CUDART_VERSION)),
            .remedy = llvm::formatv("install driver {0} or later{1}", oldestDriver,
                                    toolkitMajor == 13 ? ", or build Allot with CUDA 12.9" : "")};
  if (code == cudaErrorNoDevice || (code == cudaSuccess && count == 0))
    return noGpu();
  return statusOf(code, "cudaGetDeviceCount");
}

Status describeGpu(int ordinal, runtime::DeviceInfo &gpu) {
  cudaDeviceProp properties;
  int kilohertz = 0, memoryKilohertz = 0;
  ALLOT_CALL(cudaGetDeviceProperties, &properties, ordinal);
  ALLOT_CALL(cudaDeviceGetAttribute, &kilohertz, cudaDevAttrClockRate, ordinal);
  ALLOT_CALL(cudaDeviceGetAttribute, &memoryKilohertz, cudaDevAttrMemoryClockRate, ordinal);
  // Memory moves data on both edges of its clock.
  gpu = {.name = properties.name,
         .uuid = llvm::toHex(llvm::StringRef(properties.uuid.bytes, sizeof(properties.uuid.bytes))),
         .ordinal = ordinal,
         .memoryBytes = static_cast<int64_t>(properties.totalGlobalMem),
         .multiprocessorCount = properties.multiProcessorCount,
         .clockHertz = 1e3 * kilohertz,
         .memoryBytesPerSecond = 2e3 * memoryKilohertz * properties.memoryBusWidth / 8,
         .computeCapability = 10 * properties.major + properties.minor};
  return {};
}

Status listGpus(std::vector<runtime::DeviceInfo> &gpus) {
  int count = 0;
  ALLOT_CHECK(countGpus(count));
  gpus.resize(count);
  std::vector<std::string> busIds;
  for (int ordinal = 0; ordinal < count; ++ordinal) {
    ALLOT_CHECK(describeGpu(ordinal, gpus[ordinal]));
    for (int peer = 0; peer < count; ++peer) {
      int access = 0;
      if (peer != ordinal)
        ALLOT_CALL(cudaDeviceCanAccessPeer, &access, ordinal, peer);
      gpus[ordinal].links.push_back({.peerAccess = access != 0});
    }
    char busId[32] = "";
    ALLOT_CALL(cudaDeviceGetPCIBusId, busId, sizeof(busId), ordinal);
    busIds.emplace_back(busId);
  }
  addNvmlLinks(busIds, gpus);
  return {};
}

} // namespace allot::cuda
