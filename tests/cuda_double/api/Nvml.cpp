// NVML, which sees every GPU whatever CUDA_VISIBLE_DEVICES says, and makes no contexts.
#include "tests/cuda_double/api/Nvml.h"

#include "tests/cuda_double/core/Machine.h"

#include <cstdio>

using namespace allot::cuda_double;

namespace {

enum Result {
  Success = 0,
  InvalidArgument = 2,
  NotSupported = 3,
  NotFound = 6,
  InsufficientSize = 7,
  DriverNotLoaded = 9
};

constexpr unsigned linkCount = 18, bridgeLinkCount = 4, switchBus = 0xF0;
constexpr int gpuType = 0, switchType = 2;

struct Gpu {
  static constexpr const char *kind = "NVML device";

  int number;
};

struct Nvml {
  int users = 0;
  std::map<int, NvmlGpu *> handles;
};

int call(const std::function<void()> &body, const char *function = __builtin_FUNCTION()) {
  return runCall(function, {InvalidArgument}, [&] {
    require(machine().state<Nvml>().users > 0, "NVML is not initialised");
    body();
  });
}

int numberOf(NvmlGpu *gpu) { return machine().lookup<Gpu>(gpu)->number; }

int answer(NvmlGpu *gpu, unsigned *result, unsigned value, const char *function = __builtin_FUNCTION()) {
  auto body = [&] {
    numberOf(gpu);
    out(result) = value;
  };
  return call(body, function);
}

/// The bus at the far end of a link, or 0 if it is down. Bridges join GPUs 0 and 1, 2 and 3, and so on.
unsigned remoteBus(NvmlGpu *gpu, unsigned link) {
  const Settings &settings = machine().settings;
  int partner = numberOf(gpu) ^ 1;
  if (settings.links != Links::NvLink && settings.links != Links::NvSwitch)
    throw Outcome{NotSupported};
  if (link >= linkCount)
    throw Outcome{InvalidArgument};
  if (settings.links == Links::NvSwitch)
    return switchBus;
  return link < bridgeLinkCount && partner < settings.gpuCount ? pciBus(partner) : 0;
}

unsigned activeRemoteBus(NvmlGpu *gpu, unsigned link) {
  unsigned bus = remoteBus(gpu, link);
  if (!bus)
    throw Outcome{NotSupported};
  return bus;
}

} // namespace

int nvmlInit_v2() {
  return runCall(__func__, {InvalidArgument}, [] {
    if (machine().faults.strikes("no-driver") || machine().faults.strikes("no-nvml"))
      throw Outcome{DriverNotLoaded};
    ++machine().state<Nvml>().users;
  });
}

int nvmlShutdown() {
  return call([] { --machine().state<Nvml>().users; });
}

const char *nvmlErrorString(int result) {
  switch (result) {
  case Success:
    return "Success";
  case InvalidArgument:
    return "Invalid Argument";
  case NotSupported:
    return "Not Supported";
  case NotFound:
    return "Not Found";
  case InsufficientSize:
    return "Insufficient Size";
  case DriverNotLoaded:
    return "Driver Not Loaded";
  default:
    return "Unknown Error";
  }
}

int nvmlDeviceGetHandleByPciBusId_v2(const char *busId, NvmlGpu **gpu) {
  return call([&] {
    std::istringstream fields(&out(busId));
    int domain = 0, bus = 0;
    char colon = 0;
    require(static_cast<bool>(fields >> std::hex >> domain >> colon >> bus), "'", busId, "' is not a bus id");
    for (int number = 0; number < machine().settings.gpuCount; ++number)
      if (domain == 0 && bus == pciBus(number)) {
        NvmlGpu *&handle = machine().state<Nvml>().handles[number];
        if (!handle)
          machine().publish(&handle, std::make_shared<Gpu>(number));
        out(gpu) = handle;
        return;
      }
    throw Outcome{NotFound};
  });
}

int nvmlDeviceGetName(NvmlGpu *gpu, char *name, unsigned length) {
  return call([&] {
    numberOf(gpu);
    if (static_cast<unsigned>(std::snprintf(&out(name), length, "%s", gpuName)) >= length)
      throw Outcome{InsufficientSize};
  });
}

int nvmlDeviceGetMemoryInfo(NvmlGpu *gpu, NvmlMemory *memory) {
  return call([&] {
    size_t total = machine().settings.memoryBytes[numberOf(gpu)], used = 0;
    for (const Device &device : machine().devices)
      if (device.gpu == numberOf(gpu))
        used = device.usedBytes;
    out(memory) = {total, total - used, used};
  });
}

int nvmlDeviceGetMaxPcieLinkGeneration(NvmlGpu *gpu, unsigned *generation) {
  return answer(gpu, generation, 4);
}

/// An idle GPU slows its link to save power.
int nvmlDeviceGetCurrPcieLinkGeneration(NvmlGpu *gpu, unsigned *generation) {
  return answer(gpu, generation, 1);
}

int nvmlDeviceGetMaxPcieLinkWidth(NvmlGpu *gpu, unsigned *width) { return answer(gpu, width, 16); }

int nvmlDeviceGetCurrPcieLinkWidth(NvmlGpu *gpu, unsigned *width) { return answer(gpu, width, 16); }

int nvmlDeviceGetNvLinkState(NvmlGpu *gpu, unsigned link, int *isActive) {
  return call([&] { out(isActive) = remoteBus(gpu, link) != 0; });
}

int nvmlDeviceGetNvLinkRemotePciInfo_v2(NvmlGpu *gpu, unsigned link, NvmlPciInfo *pci) {
  return call([&] {
    uint8_t bus = activeRemoteBus(gpu, link);
    out(pci) = {.bus = bus};
    std::snprintf(pci->legacyBusId, sizeof pci->legacyBusId, "0000:%02X:00.0", bus);
    std::snprintf(pci->busId, sizeof pci->busId, "00000000:%02X:00.0", bus);
  });
}

int nvmlDeviceGetNvLinkRemoteDeviceType(NvmlGpu *gpu, unsigned link, int *type) {
  return call([&] { out(type) = activeRemoteBus(gpu, link) == switchBus ? switchType : gpuType; });
}
