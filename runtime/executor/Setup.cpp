#include "runtime/executor/Setup.h"

#include "ir/plan/Printer.h"
#include "ir/support/FileCache.h"
#include "runtime/backend/Devices.h"
#include "runtime/distributed/Job.h"
#include "runtime/distributed/Launcher.h"

#include <llvm/ADT/STLExtras.h>
#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/FormatVariadic.h>
#include <llvm/Support/xxhash.h>

#include <set>

namespace allot::runtime {
namespace {

std::string shortDigestOf(llvm::StringRef text) {
  return "checksum " + FileCache::digestOf(text).substr(0, 12);
}

llvm::Error requireSamePlan(const plan::Plan &plan, llvm::StringRef backend, const SessionOptions &options) {
  std::string steps, weights;
  llvm::raw_string_ostream stream(steps);
  plan::print(plan, stream);
  ALLOT_TRY(
      job::requireSame("their plans", shortDigestOf(steps),
                       "give every rank the same model, flags and build of Allot, or one compiled plan"));
  for (const plan::Variable &variable : plan.variables) {
    ALLOT_ASSIGN(Blob value, variable.initial.load());
    weights += std::to_string(llvm::xxh3_64bits(value.bytes())) + " ";
  }
  ALLOT_TRY(job::requireSame("their starting weights", shortDigestOf(weights),
                             "give every rank the same copy of the model and of --weights"));
  std::string settings = llvm::formatv("backend {0} and seed {1}", backend, options.seed);
  for (const plan::Control &control : plan.controls)
    if (control.name == learningRateInput)
      settings += llvm::formatv(", at a rate of {0:E}", control.initial);
  return job::requireSame("their settings", settings, "give every rank the same flags");
}

/// The GPUs that the plan uses of each island are dealt out among the island's ranks.
llvm::Error dealGpus(const plan::Plan &plan, BackendSetup &setup) {
  ALLOT_ASSIGN(std::vector<GpuIsland> islands, listGpuIslands());
  std::vector<int> used = plan::usedDevices(plan);
  int gpuCount = 0;
  std::set<int> busyRanks;
  for (const GpuIsland &island : islands) {
    int first = std::exchange(gpuCount, gpuCount + static_cast<int>(island.ordinals.size()));
    std::set<int> gpus;
    for (int device : used)
      if (int gpu = plan.deviceOrdinals[device]; gpu >= first && gpu < gpuCount)
        gpus.insert(gpu);
    for (int device : used)
      if (auto gpu = gpus.find(plan.deviceOrdinals[device]); gpu != gpus.end()) {
        int viewer = blockOf(static_cast<int>(std::distance(gpus.begin(), gpu)),
                             static_cast<int>(gpus.size()), static_cast<int>(island.ranks.size()));
        setup.deviceRanks[device] = island.ranks[viewer];
        setup.ordinals[device] = island.ordinals[*gpu - first][viewer];
        busyRanks.insert(island.ranks[viewer]);
      }
  }
  for (int device : used)
    if (int gpu = plan.deviceOrdinals[device]; gpu < 0 || gpu >= gpuCount)
      return userError(
          "backend 'cuda'",
          llvm::formatv("the plan needs GPU {0}, counting from 0, and all ranks together see {1}", gpu,
                        gpuCount),
          "start ranks on more hosts, or compile for these with --cluster cuda");
  if (busyRanks.size() > 1 &&
      std::set(plan.deviceOrdinals.begin(), plan.deviceOrdinals.end()).size() < plan.deviceOrdinals.size())
    return userError("backend 'cuda'", "devices share a GPU, which NCCL does not allow among several ranks",
                     "list each GPU once in --cluster, or run the plan in one process");
  return llvm::Error::success();
}

} // namespace

llvm::Expected<std::vector<GpuIsland>> listGpuIslands() {
  ALLOT_ASSIGN(std::vector<DeviceInfo> own, listCudaDevices());
  ALLOT_ASSIGN(std::vector<std::string> lists,
               job::gather(llvm::join(llvm::map_range(own, std::mem_fn(&DeviceInfo::uuid)), " ")));
  // Each GPU starts as an island of its own.
  std::vector<GpuIsland> gpus;
  std::map<std::pair<std::string, llvm::StringRef>, size_t> positions;
  for (int rank = 0; rank < job::rankCount(); ++rank) {
    int ordinal = 0;
    for (llvm::StringRef uuid : llvm::split(lists[rank], ' ')) {
      auto [entry, isNew] = positions.try_emplace({job::hostOf(rank), uuid}, gpus.size());
      if (isNew)
        gpus.emplace_back().ordinals.resize(1);
      gpus[entry->second].ranks.push_back(rank);
      gpus[entry->second].ordinals.front().push_back(ordinal++);
    }
  }
  std::vector<GpuIsland> islands;
  for (GpuIsland &gpu : gpus) {
    auto island = llvm::find_if(islands, [&](const GpuIsland &other) { return other.ranks == gpu.ranks; });
    if (island == islands.end())
      islands.push_back(std::move(gpu));
    else
      island->ordinals.push_back(gpu.ordinals.front());
  }
  return islands;
}

llvm::Expected<BackendSetup> setUpBackend(const plan::Plan &plan, llvm::StringRef backend,
                                          const SessionOptions &options) {
  BackendSetup setup{.deadlineSeconds = options.deadlineSeconds,
                     .ordinals = plan.deviceOrdinals,
                     .ranks = options.acrossRanks ? job::ranks() : nullptr};
  if (!setup.ranks)
    return setup;
  ALLOT_TRY(requireSamePlan(plan, backend, options));
  setup.rank = job::rank();
  for (int device = 0; device < plan.deviceCount(); ++device)
    setup.deviceRanks.push_back(blockOf(device, plan.deviceCount(), job::rankCount()));
  if (backend == "cuda")
    ALLOT_TRY(dealGpus(plan, setup));
  return setup;
}

} // namespace allot::runtime
