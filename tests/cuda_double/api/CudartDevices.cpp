// The runtime's errors, versions and devices.
#include "tests/cuda_double/api/Cudart.h"

#include <cstdio>
#include <utility>

using namespace allot::cuda_double;

cudaError_t allot::cuda_double::cudartCall(const std::function<void()> &body, const char *function) {
  constexpr Statuses statuses = {cudaErrorInvalidValue, cudaErrorInsufficientDriver, cudaErrorNoDevice,
                                 cudaErrorLaunchFailure};
  auto status = cudaError_t(runCall(function, statuses, body));
  if (status != cudaSuccess && status != cudaErrorNotReady)
    withLock([&] { thisThread().lastError = status; });
  return status;
}

static std::pair<const char *, const char *> describe(cudaError_t error) {
  switch (error) {
  case cudaSuccess:
    return {"cudaSuccess", "no error"};
  case cudaErrorInvalidValue:
    return {"cudaErrorInvalidValue", "invalid argument"};
  case cudaErrorMemoryAllocation:
    return {"cudaErrorMemoryAllocation", "out of memory"};
  case cudaErrorInsufficientDriver:
    return {"cudaErrorInsufficientDriver", "CUDA driver version is insufficient for CUDA runtime version"};
  case cudaErrorNoDevice:
    return {"cudaErrorNoDevice", "no CUDA-capable device is detected"};
  case cudaErrorInvalidKernelImage:
    return {"cudaErrorInvalidKernelImage", "device kernel image is invalid"};
  case cudaErrorSymbolNotFound:
    return {"cudaErrorSymbolNotFound", "named symbol not found"};
  case cudaErrorNotReady:
    return {"cudaErrorNotReady", "device not ready"};
  case cudaErrorPeerAccessAlreadyEnabled:
    return {"cudaErrorPeerAccessAlreadyEnabled", "peer access is already enabled"};
  case cudaErrorLaunchFailure:
    return {"cudaErrorLaunchFailure", "unspecified launch failure"};
  case cudaErrorStreamCaptureInvalidated:
    return {"cudaErrorStreamCaptureInvalidated", "operation failed due to a previous error during capture"};
  default:
    return {"unrecognized error code", "unrecognized error code"};
  }
}

const char *cudaGetErrorName(cudaError_t error) { return describe(error).first; }
const char *cudaGetErrorString(cudaError_t error) { return describe(error).second; }

cudaError_t cudaGetLastError() {
  int error = 0;
  withLock([&] {
    error = machine().isPoisoned ? cudaErrorLaunchFailure : std::exchange(thisThread().lastError, 0);
  });
  return cudaError_t(error);
}

cudaError_t cudaRuntimeGetVersion(int *runtimeVersion) {
  return cudaError_t(
      runCall(__func__, {cudaErrorInvalidValue}, [&] { out(runtimeVersion) = CUDART_VERSION; }));
}

cudaError_t cudaDriverGetVersion(int *driverVersion) {
  return cudaError_t(runCall(__func__, {cudaErrorInvalidValue}, [&] {
    out(driverVersion) = machine().faults.strikes("no-driver")    ? 0
                         : machine().faults.strikes("old-driver") ? (CUDART_VERSION / 1000 - 1) * 1000 + 40
                                                                  : CUDART_VERSION;
  }));
}

cudaError_t cudaGetDeviceCount(int *count) {
  return cudartCall([&] { out(count) = machine().devices.size(); });
}

cudaError_t cudaSetDevice(int device) {
  return cudartCall([&] {
    machine().device(device).hasContext = true;
    thisThread().device = device;
  });
}

cudaError_t cudaGetDevice(int *device) {
  return cudartCall([&] { out(device) = thisThread().device; });
}

/// An H100's, apart from the name and what the settings give.
static cudaDeviceProp properties(const Device &device) {
  cudaDeviceProp p = {};
  std::snprintf(p.name, sizeof p.name, "%s", gpuName);
  std::snprintf(p.uuid.bytes, sizeof p.uuid.bytes, "allot-double-%c", '0' + device.gpu);
  p.major = machine().settings.architecture / 10;
  p.minor = machine().settings.architecture % 10;
  p.totalGlobalMem = device.capacityBytes;
  p.pciBusID = pciBus(device.gpu);
  p.multiProcessorCount = 132;
  p.warpSize = 32;
  p.maxThreadsPerBlock = p.maxThreadsDim[0] = p.maxThreadsDim[1] = 1024;
  p.maxThreadsDim[2] = 64;
  p.maxGridSize[0] = INT32_MAX;
  p.maxGridSize[1] = p.maxGridSize[2] = 65535;
  p.maxThreadsPerMultiProcessor = 2048;
  p.maxBlocksPerMultiProcessor = 32;
  p.regsPerBlock = p.regsPerMultiprocessor = 65536;
  p.sharedMemPerBlock = 48 << 10;
  p.sharedMemPerBlockOptin = 227 << 10;
  p.sharedMemPerMultiprocessor = 228 << 10;
  p.l2CacheSize = 50 << 20;
  p.memoryBusWidth = 5120;
  p.asyncEngineCount = 3;
  p.unifiedAddressing = p.concurrentKernels = p.streamPrioritiesSupported = 1;
  return p;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp *prop, int device) {
  return cudartCall([&] { out(prop) = properties(machine().device(device)); });
}

cudaError_t cudaDeviceGetAttribute(int *value, cudaDeviceAttr attr, int device) {
  return cudartCall([&] {
    cudaDeviceProp p = properties(machine().device(device));
    const std::map<cudaDeviceAttr, int> values = {
        {cudaDevAttrComputeCapabilityMajor, p.major},
        {cudaDevAttrComputeCapabilityMinor, p.minor},
        {cudaDevAttrComputeMode, cudaComputeModeDefault},
        {cudaDevAttrClockRate, 1980000},
        {cudaDevAttrMemoryClockRate, 2619000},
        {cudaDevAttrGlobalMemoryBusWidth, p.memoryBusWidth},
        {cudaDevAttrL2CacheSize, p.l2CacheSize},
        {cudaDevAttrMultiProcessorCount, p.multiProcessorCount},
        {cudaDevAttrWarpSize, p.warpSize},
        {cudaDevAttrMaxThreadsPerBlock, p.maxThreadsPerBlock},
        {cudaDevAttrMaxThreadsPerMultiProcessor, p.maxThreadsPerMultiProcessor},
        {cudaDevAttrMaxGridDimX, p.maxGridSize[0]},
        {cudaDevAttrMaxGridDimY, p.maxGridSize[1]},
        {cudaDevAttrMaxGridDimZ, p.maxGridSize[2]},
        {cudaDevAttrMaxSharedMemoryPerBlock, p.sharedMemPerBlock},
        {cudaDevAttrMaxSharedMemoryPerBlockOptin, p.sharedMemPerBlockOptin},
        {cudaDevAttrAsyncEngineCount, p.asyncEngineCount},
        {cudaDevAttrUnifiedAddressing, p.unifiedAddressing},
        {cudaDevAttrPciDomainId, p.pciDomainID},
        {cudaDevAttrPciBusId, p.pciBusID},
        {cudaDevAttrPciDeviceId, p.pciDeviceID}};
    require(values.contains(attr), "the double does not model attribute ", attr);
    out(value) = values.at(attr);
  });
}

cudaError_t cudaDeviceGetPCIBusId(char *pciBusId, int len, int device) {
  return cudartCall([&] {
    require(len >= 13, "the bus id needs 13 bytes");
    std::snprintf(&out(pciBusId), len, "0000:%02X:00.0", pciBus(machine().device(device).gpu));
  });
}

static bool canAccessPeer(int device, int peer) {
  return &machine().device(device) != &machine().device(peer) && machine().settings.links != Links::None;
}

cudaError_t cudaDeviceCanAccessPeer(int *canAccess, int device, int peerDevice) {
  return cudartCall([&] { out(canAccess) = canAccessPeer(device, peerDevice); });
}

cudaError_t cudaDeviceEnablePeerAccess(int peerDevice, unsigned flags) {
  return cudartCall([&] {
    int device = machine().useCurrentDevice();
    require(flags == 0, "the flags must be 0");
    require(canAccessPeer(device, peerDevice), "device ", device, " cannot access device ", peerDevice);
    machine().device(peerDevice).hasContext = true;
    if (!machine().device(device).enabledPeers.insert(peerDevice).second)
      throw Outcome{cudaErrorPeerAccessAlreadyEnabled};
  });
}
