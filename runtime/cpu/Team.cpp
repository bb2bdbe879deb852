#include "runtime/cpu/Team.h"

#include <llvm/ADT/STLExtras.h>
#include <omp.h>
#include <sched.h>

#include <array>
#include <fstream>

namespace allot::cpu {
namespace {

/// Room for more processors than Linux supports.
using CoreMask = std::array<cpu_set_t, 16>;

int topologyOf(int core, const char *property) {
  int value = 0;
  std::ifstream("/sys/devices/system/cpu/cpu" + std::to_string(core) + "/topology/" + property) >> value;
  return value;
}

} // namespace

std::vector<int> allowedCores() {
  CoreMask mask{};
  if (sched_getaffinity(0, sizeof(mask), mask.data()) != 0)
    return {0};
  std::vector<std::array<int, 3>> places;
  for (int core = 0; core < static_cast<int>(mask.size()) * CPU_SETSIZE; ++core)
    if (CPU_ISSET_S(core, sizeof(mask), mask.data()))
      places.push_back({topologyOf(core, "physical_package_id"), topologyOf(core, "core_id"), core});
  llvm::sort(places);
  std::vector<int> cores;
  for (const auto &place : places)
    cores.push_back(place.back());
  return cores;
}

llvm::ArrayRef<int> coresOfDevice(llvm::ArrayRef<int> cores, int device, int deviceCount) {
  size_t each = std::max<size_t>(cores.size() / deviceCount, 1);
  return cores.slice(device * each % cores.size(), each);
}

Team::Team(llvm::ArrayRef<int> cores)
    : threadCount(std::min({static_cast<int>(cores.size()), omp_get_max_threads(), omp_get_thread_limit()})) {
  // Each thread gets all of the device's cores and not one of them, because GNU's runtime replaces threads
  // whenever oneDNN changes the size of the team, and the new ones inherit the leader's mask.
  CoreMask mask{};
  for (int core : cores)
    CPU_SET_S(core, sizeof(mask), mask.data());
  omp_set_dynamic(0);
  omp_set_max_active_levels(1);
  omp_set_num_threads(threadCount);
  // LLVM's runtime undoes any pinning from before its first parallel region. A refusal only costs speed.
#pragma omp parallel
  sched_setaffinity(0, sizeof(mask), mask.data());
}

int Team::threadsFor(int64_t work, int64_t grain) const {
  return static_cast<int>(std::clamp<int64_t>(work / grain, 1, threadCount));
}

void Team::run(int jobCount, llvm::function_ref<void(int)> job) const {
  if (jobCount == 1 || threadCount == 1) {
    for (int index = 0; index < jobCount; ++index)
      job(index);
    return;
  }
#pragma omp parallel for schedule(static, 1)
  for (int index = 0; index < jobCount; ++index)
    job(index);
}

ShardBounds shareOf(int64_t count, int job, int jobCount, int64_t multiple) {
  int64_t units = (count + multiple - 1) / multiple;
  auto boundary = [&](int index) { return std::min(count, units * index / jobCount * multiple); };
  return {.begin = boundary(job), .size = boundary(job + 1) - boundary(job)};
}

} // namespace allot::cpu
