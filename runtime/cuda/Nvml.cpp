#include "runtime/cuda/Nvml.h"

#include <dlfcn.h>
#include <llvm/ADT/STLExtras.h>

// NVML comes with the driver, and not every toolkit has its header, so the little that we use is declared
// here.
namespace allot::cuda {
namespace {

using Handle = struct NvmlDevice *;

/// nvmlPciInfo_t.
struct PciInfo {
  char legacyBusId[16];
  unsigned domain, bus, device, deviceId, subsystemId;
  char busId[32];
};

/// NVML_NVLINK_DEVICE_TYPE_SWITCH.
constexpr int switchType = 2;
/// Links that a GPU lacks only fail their queries.
constexpr unsigned mostLinks = 36;

class Nvml {
public:
  Nvml() : library(dlopen("libnvidia-ml.so.1", RTLD_NOW | RTLD_LOCAL)), started(call("nvmlInit_v2")) {}
  Nvml(const Nvml &) = delete;
  Nvml &operator=(const Nvml &) = delete;
  ~Nvml() {
    if (started)
      call("nvmlShutdown");
  }

  /// Whether the function exists and succeeded.
  template <class... Arguments> bool call(const char *name, Arguments... arguments) const {
    void *function = library ? dlsym(library, name) : nullptr;
    return function && reinterpret_cast<int (*)(Arguments...)>(function)(arguments...) == 0;
  }

  Handle find(const char *busId) const {
    Handle handle = nullptr;
    return started && call("nvmlDeviceGetHandleByPciBusId_v2", busId, &handle) ? handle : nullptr;
  }

  int number(const char *name, Handle gpu) const {
    unsigned value = 0;
    return call(name, gpu, &value) ? static_cast<int>(value) : 0;
  }

private:
  void *library;
  bool started;
};

/// Counts direct links in `gpu.links`, and returns the number that lead to switches.
int countNvLinks(const Nvml &nvml, llvm::ArrayRef<Handle> handles, runtime::DeviceInfo &gpu) {
  Handle own = handles[gpu.ordinal];
  int toSwitches = 0;
  for (unsigned link = 0; link < mostLinks; ++link) {
    int active = 0, type = 0;
    PciInfo remote{};
    if (!nvml.call("nvmlDeviceGetNvLinkState", own, link, &active) || !active)
      continue;
    if (nvml.call("nvmlDeviceGetNvLinkRemoteDeviceType", own, link, &type) && type == switchType)
      ++toSwitches;
    else if (nvml.call("nvmlDeviceGetNvLinkRemotePciInfo_v2", own, link, &remote))
      if (Handle peer = nvml.find(remote.busId); peer && llvm::is_contained(handles, peer))
        ++gpu.links[llvm::find(handles, peer) - handles.begin()].nvLinkCount;
  }
  return toSwitches;
}

} // namespace

void addNvmlLinks(llvm::ArrayRef<std::string> busIds, llvm::MutableArrayRef<runtime::DeviceInfo> gpus) {
  Nvml nvml;
  std::vector<Handle> handles;
  for (const std::string &busId : busIds)
    handles.push_back(nvml.find(busId.c_str()));
  std::vector<int> toSwitches(gpus.size());
  for (auto [gpu, handle, switchLinks] : llvm::zip_equal(gpus, handles, toSwitches)) {
    if (!handle)
      continue;
    gpu.pcieGeneration = nvml.number("nvmlDeviceGetMaxPcieLinkGeneration", handle);
    gpu.pcieWidth = nvml.number("nvmlDeviceGetMaxPcieLinkWidth", handle);
    switchLinks = countNvLinks(nvml, handles, gpu);
  }
  for (runtime::DeviceInfo &gpu : gpus)
    for (auto [peer, link] : llvm::enumerate(gpu.links))
      if (link.nvLinkCount == 0 && std::cmp_not_equal(peer, gpu.ordinal)) {
        link.nvLinkCount = std::min(toSwitches[gpu.ordinal], toSwitches[peer]);
        link.throughSwitch = link.nvLinkCount > 0;
      }
}

} // namespace allot::cuda
