#pragma once

// The part of NVML that the double has. Not every toolkit has nvml.h.

struct NvmlGpu;

struct NvmlPciInfo {
  char legacyBusId[16];
  unsigned domain, bus, device, deviceId, subsystemId;
  char busId[32];
};

struct NvmlMemory {
  unsigned long long total, free, used;
};

// NOLINTBEGIN(readability-identifier-naming): the names are NVML's.
extern "C" {
int nvmlInit_v2();
int nvmlShutdown();
const char *nvmlErrorString(int result);
int nvmlDeviceGetHandleByPciBusId_v2(const char *busId, NvmlGpu **gpu);
int nvmlDeviceGetName(NvmlGpu *gpu, char *name, unsigned length);
int nvmlDeviceGetMemoryInfo(NvmlGpu *gpu, NvmlMemory *memory);
int nvmlDeviceGetMaxPcieLinkGeneration(NvmlGpu *gpu, unsigned *generation);
int nvmlDeviceGetCurrPcieLinkGeneration(NvmlGpu *gpu, unsigned *generation);
int nvmlDeviceGetMaxPcieLinkWidth(NvmlGpu *gpu, unsigned *width);
int nvmlDeviceGetCurrPcieLinkWidth(NvmlGpu *gpu, unsigned *width);
int nvmlDeviceGetNvLinkState(NvmlGpu *gpu, unsigned link, int *isActive);
int nvmlDeviceGetNvLinkRemotePciInfo_v2(NvmlGpu *gpu, unsigned link, NvmlPciInfo *pci);
int nvmlDeviceGetNvLinkRemoteDeviceType(NvmlGpu *gpu, unsigned link, int *type);
}
// NOLINTEND(readability-identifier-naming)
