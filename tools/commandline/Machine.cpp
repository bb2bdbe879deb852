#include "tools/commandline/Machine.h"

#include "ir/cluster/ClusterFile.h"
#include "ir/cluster/Gpus.h"
#include "ir/cluster/Links.h"
#include "ir/support/Diagnostics.h"
#include "ir/support/Files.h"
#include "runtime/distributed/Job.h"
#include "tools/calibrate/SavedMeasurements.h"
#include "tools/commandline/JobCluster.h"

#include <dlfcn.h>
#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/FileSystem.h>
#include <llvm/Support/FormatVariadic.h>
#include <llvm/TargetParser/Host.h>

#include <map>
#include <numeric>
#include <set>

namespace allot {
namespace {

using runtime::DeviceInfo;

/// Looks only for the driver's own libraries, since loading CUDA's takes far longer.
bool hasDriver() {
  return dlopen("libcuda.so.1", RTLD_LAZY | RTLD_LOCAL) ||
         dlopen("libnvidia-ml.so.1", RTLD_LAZY | RTLD_LOCAL);
}

DeviceModel modelOfGpu(const DeviceInfo &gpu, int64_t reservedBytes, int64_t sharerCount) {
  const GpuSheet *preset = presetOfDriverName(gpu.name);
  DeviceModel device = modelOf(preset ? *preset
                                      : estimateSheet(gpu.computeCapability, gpu.multiprocessorCount,
                                                      gpu.clockHertz, gpu.memoryBytesPerSecond));
  device.name = gpu.name;
  device.ordinal = gpu.ordinal;
  device.memoryBytes = (gpu.memoryBytes - std::min(reservedBytes, gpu.memoryBytes / 2)) / sharerCount;
  for (double *rate : {&device.fp32Flops, &device.tf32Flops, &device.bf16Flops, &device.memoryBytesPerSecond})
    *rate /= static_cast<double>(sharerCount);
  return device;
}

Link linkBetween(const DeviceInfo &from, const DeviceInfo &to) {
  const runtime::PeerLink &link = from.links[to.ordinal];
  bool hasPeerAccess = link.peerAccess && to.links[from.ordinal].peerAccess;
  if (hasPeerAccess && link.nvLinkCount > 0)
    return nvLink(link.nvLinkCount, nvlinkGbpsEach(from.computeCapability), link.throughSwitch,
                  /*reducesInSwitch=*/from.computeCapability >= 90);
  int generation = std::min(from.pcieGeneration, to.pcieGeneration);
  int laneCount = std::min(from.pcieWidth, to.pcieWidth);
  return pcieLink(
      usualPcieRoute(generation > 0 ? generation : 3, hasPeerAccess, laneCount > 0 ? laneCount : 16));
}

/// Empty for "cuda", which is all of them.
llvm::Expected<std::vector<int>> ordinalsOf(llvm::StringRef spec) {
  if (!spec.contains(':'))
    return std::vector<int>();
  llvm::Expected<std::vector<int>> ordinals =
      runtime::parseOrdinals("--cluster " + spec, spec.split(':').second);
  if (!ordinals)
    return asUsageError(ordinals.takeError());
  if (std::ssize(*ordinals) > maxHostDevices)
    return usageError("--cluster", "there are too many devices",
                      "list at most " + llvm::Twine(maxHostDevices));
  return ordinals;
}

llvm::Expected<Cluster> findGpus(llvm::StringRef spec) {
  ALLOT_ASSIGN(std::vector<int> ordinals, ordinalsOf(spec));
  if (!hasDriver())
    return userError(
        "--cluster " + spec, "this machine has no NVIDIA driver",
        "install one, use --cluster cpu, or describe the GPUs to plan for, as in 4xa100-80gb:nvswitch");
  ALLOT_ASSIGN(std::vector<DeviceInfo> gpus, runtime::listCudaDevices());
  if (ordinals.empty()) {
    ordinals.resize(gpus.size());
    std::iota(ordinals.begin(), ordinals.end(), 0);
  }
  for (int ordinal : ordinals)
    if (ordinal >= std::ssize(gpus))
      return userError(
          "--cluster " + spec,
          llvm::formatv("there is no GPU {0}: the last visible one is {1}", ordinal, gpus.size() - 1),
          "count from 0, among the GPUs that CUDA_VISIBLE_DEVICES leaves visible");
  Cluster cluster = clusterOfGpus(gpus, ordinals);
  cluster.spec = spec;
  return cluster;
}

llvm::Expected<Cluster> parseSpec(llvm::StringRef spec) {
  llvm::Expected<Cluster> cluster = parseCluster(spec);
  if (!cluster)
    return asUsageError(cluster.takeError());
  return cluster;
}

/// A machine whose GPUs cannot be used gets a warning, unless its user has hidden them all.
llvm::StringRef defaultSpec() {
  const char *visible = std::getenv("CUDA_VISIBLE_DEVICES");
  if ((visible && llvm::is_contained({"", "-1"}, llvm::StringRef(visible))) || !hasDriver())
    return "cpu";
  llvm::Error failure = runtime::listCudaDevices().takeError();
  if (!failure)
    return "cuda";
  warn("using the CPU, because of " + llvm::toString(std::move(failure)));
  return "cpu";
}

} // namespace

Cluster clusterOfGpus(llvm::ArrayRef<DeviceInfo> gpus, llvm::ArrayRef<int> ordinals) {
  std::set<int> distinct(ordinals.begin(), ordinals.end());
  int64_t reservedBytes = reservedGpuBytes(static_cast<int>(distinct.size()));
  Cluster cluster{.backend = "cuda", .overlaps = distinct.size() > 1};
  for (int ordinal : ordinals)
    cluster.devices.push_back(modelOfGpu(gpus[ordinal], reservedBytes, llvm::count(ordinals, ordinal)));

  auto network = std::make_shared<Network>(cluster.size(), Link());
  for (int a = 0; a < cluster.size(); ++a)
    for (int b = 0; b < a; ++b)
      network->connect(a, b,
                       ordinals[a] == ordinals[b] ? memoryLink(cluster.devices[a], /*isGpu=*/true)
                                                  : linkBetween(gpus[ordinals[b]], gpus[ordinals[a]]));
  cluster.network = std::move(network);
  return cluster;
}

bool namesThisMachine(llvm::StringRef spec) {
  llvm::StringRef backend = spec.trim().split(':').first;
  return spec.empty() || backend.equals_insensitive("cpu") || backend.equals_insensitive("cuda");
}

static llvm::Expected<Cluster> findHardwareHere(llvm::StringRef spec) {
  if (spec.empty()) {
    static const llvm::StringRef found = defaultSpec();
    spec = found;
  }
  if (std::string text = spec.trim().lower(); text == "cuda" || text.starts_with("cuda:"))
    return findGpus(text);
  return parseSpec(spec);
}

llvm::Expected<Cluster> findHardware(llvm::StringRef spec) {
  return job::rankCount() > 1 ? findJobCluster(spec, findHardwareHere) : findHardwareHere(spec);
}

llvm::Expected<Cluster> findCluster(llvm::StringRef spec) {
  if (namesThisMachine(spec)) {
    ALLOT_ASSIGN(Cluster cluster, findHardware(spec));
    ALLOT_TRY(applySavedMeasurements(cluster));
    return cluster;
  }
  bool looksLikePath = spec.contains('/') || (spec.contains('.') && !spec.contains(':'));
  if (!looksLikePath && !llvm::sys::fs::is_regular_file(spec))
    return parseSpec(spec);
  ALLOT_ASSIGN(std::string text, readTextFile(spec, "cluster"));
  return parseClusterFile(text, spec);
}

llvm::Expected<std::string> describeHardware(llvm::StringRef backend, llvm::ArrayRef<int> ordinals) {
  std::string inRanks = job::rankCount() > 1 ? " in " + std::to_string(job::rankCount()) + " ranks" : "";
  if (backend == "cpu")
    return ("CPU (" + llvm::sys::getHostCPUName() + ")" + inRanks).str();
  ALLOT_ASSIGN(std::vector<DeviceInfo> gpus, runtime::listCudaDevices());
  if (job::rankCount() > 1)
    return llvm::formatv("{0} GPUs{1}, of which the first has {2}", ordinals.size(), inRanks,
                         gpus.front().name);
  std::map<std::string, int> counts;
  for (const DeviceInfo &gpu : gpus)
    if (llvm::is_contained(ordinals, gpu.ordinal))
      ++counts[gpu.name];
  std::vector<std::string> parts;
  for (const auto &[name, count] : counts)
    parts.push_back(count == 1 ? name : std::to_string(count) + " x " + name);
  return llvm::join(parts, " and ");
}

} // namespace allot
