#include "runtime/backend/CacheFolder.h"
#include "runtime/cuda/CudaDevice.h"
#include "runtime/cuda/Discovery.h"

#include <llvm/Support/FormatVariadic.h>

#include <set>

namespace allot::cuda {
namespace {

std::vector<int> communicatingDevices(const plan::Plan &plan) {
  std::set<int> devices;
  for (const plan::Program &program : plan.programs)
    for (const plan::Step &step : program.steps)
      if (std::holds_alternative<plan::Collective>(step.work) && step.devices.size() > 1)
        devices.insert(step.devices.begin(), step.devices.end());
  return {devices.begin(), devices.end()};
}

/// Short, and before the executor's deadline, whose message cannot name the link.
double linkLimitSeconds(double deadlineSeconds) { return std::min(deadlineSeconds / 2, 30.0); }

class CudaBackend final : public runtime::Backend {
public:
  CudaBackend(const plan::Plan &plan, const runtime::BackendSetup &setup)
      : shared(plan, setup, communicatingDevices(plan), cache, linkLimitSeconds(setup.deadlineSeconds)) {}

  /// Creates no context.
  Status findGpus() {
    int count = 0;
    ALLOT_CHECK(countGpus(count));
    for (int device : plan::usedDevices(shared.plan)) {
      if (!shared.peers.isLocal(device))
        continue;
      int ordinal = shared.peers.setup.ordinals[device];
      if (ordinal < 0 || ordinal >= count)
        return {.problem = llvm::formatv("the plan needs GPU {0}, and only {1} visible", ordinal,
                                         count == 1 ? "GPU 0 is"
                                                    : "GPUs 0 to " + std::to_string(count - 1) + " are"),
                .remedy = "check CUDA_VISIBLE_DEVICES, or compile for this machine with --cluster cuda"};
      Target &target = targets[device];
      ALLOT_CHECK(describeGpu(ordinal, target.info));
      ALLOT_CHECK(chooseArchitecture(target.info, target.architecture));
      multiprocessorCount = std::max(multiprocessorCount, target.info.multiprocessorCount);
      shared.nccl.messageChannels = std::min(
          shared.nccl.messageChannels, affordableChannels(shared.plan, shared.peers, shared.nccl.members,
                                                          device, target.info.memoryBytes));
    }
    // Kernels split their sums by this number, so replicas must agree on it.
    ALLOT_CHECK(agreeOn(multiprocessorCount, std::ranges::max));
    return agreeOn(shared.nccl.messageChannels, std::ranges::min);
  }

  Status open(int index, std::unique_ptr<runtime::Device> &device) override {
    const Target &target = targets.at(index);
    return openDevice(index, target.info, shared,
                      Kernels(shareKernels(), target.architecture, multiprocessorCount), device);
  }

  void abort() override {
    shared.aborted = true;
    shared.nccl.wakeUp.notify();
  }

private:
  struct Target {
    runtime::DeviceInfo info;
    Architecture architecture;
  };

  /// Gives `value` the choice among those of all ranks.
  Status agreeOn(int &value, llvm::function_ref<int(int, int)> choose) const {
    std::vector<std::string> values;
    if (runtime::Ranks *ranks = shared.peers.setup.ranks)
      ALLOT_CHECK(ranks->gather("describing the GPUs", std::to_string(value), values));
    for (const std::string &text : values)
      value = choose(value, std::stoi(text));
    return {};
  }

  /// The devices own the library, so that one of their threads destroys it.
  std::shared_ptr<KernelLibrary> shareKernels() {
    std::scoped_lock lock(mutex);
    std::shared_ptr<KernelLibrary> library = kernels.lock();
    if (!library)
      kernels = library = std::make_shared<KernelLibrary>(cache);
    return library;
  }

  FileCache cache{runtime::cacheFolder()};
  Shared shared;
  std::map<int, Target> targets;
  int multiprocessorCount = 1;
  std::mutex mutex;
  std::weak_ptr<KernelLibrary> kernels;
};

} // namespace

extern "C" [[gnu::visibility("default")]] runtime::BackendEntry allotCreateBackend5;
extern "C" [[gnu::visibility("default")]] runtime::DevicesEntry allotListDevices2;

void allotCreateBackend5(const plan::Plan &plan, const runtime::BackendSetup &setup,
                         std::unique_ptr<runtime::Backend> &backend, Status &status) {
  auto created = std::make_unique<CudaBackend>(plan, setup);
  status = created->findGpus();
  backend = std::move(created);
}

void allotListDevices2(std::vector<runtime::DeviceInfo> &devices, Status &status) {
  status = listGpus(devices);
}

} // namespace allot::cuda
