#include "ir/cluster/ClusterFile.h"
#include "ir/cluster/import/NcclTests.h"
#include "ir/cluster/import/Topology.h"
#include "ir/support/Diagnostics.h"
#include "ir/support/Files.h"
#include "runtime/distributed/Job.h"
#include "tools/calibrate/Measure.h"
#include "tools/calibrate/SavedMeasurements.h"
#include "tools/commandline/Commands.h"
#include "tools/commandline/Machine.h"
#include "tools/commands/Overview.h"

#include <llvm/Support/FileSystem.h>

namespace allot {
namespace {

struct ClusterFlags {
  std::string spec, topologyPath, outputPath;
  TopologyFacts facts;
  std::vector<std::string> ncclPaths;
  bool measure = false, quick = false, json = false;
};

std::string pathOf(const std::string &argument) { return argument == "-" ? "/dev/stdin" : argument; }

llvm::Error checkFlags(const ClusterFlags &flags) {
  bool hasTopology = !flags.topologyPath.empty(), imports = hasTopology || !flags.ncclPaths.empty();
  if (hasTopology && !flags.spec.empty())
    return usageError("--topo", "the matrix describes a machine, and so does " + flags.spec,
                      "give only one of them");
  if (hasTopology && flags.facts.gpus.empty())
    return usageError("--topo", "the matrix does not say which GPUs these are",
                      "add the preset, as in --gpu a100-80gb");
  if (!flags.facts.gpus.empty() && (!imports || !flags.spec.empty()))
    return usageError("--gpu", "it names the GPUs of --topo or --nccl-tests, in place of a SPEC",
                      "to describe a machine, write a SPEC such as 4xa100-80gb:nvswitch");
  if (!flags.facts.pcie.empty() && !hasTopology)
    return usageError("--pcie", "it completes the matrix of --topo",
                      "add --topo FILE, or name the link in a SPEC");
  if (flags.quick && !flags.measure)
    return usageError("--quick", "there is nothing to shorten", "add --measure");
  if (flags.measure && (imports || !namesThisMachine(flags.spec)))
    return usageError("--measure", "a described machine cannot be measured",
                      "name devices of this one, such as cuda, cuda:2,3 or cpu:4");
  if (flags.outputPath.empty())
    return llvm::Error::success();
  auto isOutput = [&](const std::string &path) {
    return llvm::sys::fs::is_regular_file(flags.outputPath) &&
           llvm::sys::fs::equivalent(pathOf(path), flags.outputPath);
  };
  if ((!namesThisMachine(flags.spec) && isOutput(flags.spec)) || isOutput(flags.topologyPath) ||
      llvm::any_of(flags.ncclPaths, isOutput))
    return usageError("-o " + flags.outputPath, "this would replace the file that is imported",
                      "name another");
  return job::isFirstRank() ? checkWritable(flags.outputPath) : llvm::Error::success();
}

llvm::Expected<std::string> readPasted(const std::string &path, llvm::StringRef what) {
  ALLOT_ASSIGN(Blob file, readFile(pathOf(path), what));
  return std::string(file.bytes().begin(), file.bytes().end());
}

llvm::Expected<Cluster> describedCluster(const ClusterFlags &flags, llvm::ArrayRef<NcclRun> runs) {
  if (!flags.topologyPath.empty()) {
    ALLOT_ASSIGN(std::string text, readPasted(flags.topologyPath, "topology"));
    return parseTopology(text, flags.topologyPath, flags.facts);
  }
  if (runs.empty() || !flags.spec.empty())
    return findCluster(flags.spec);
  ALLOT_ASSIGN(Cluster cluster, clusterOfRun(runs.front(), flags.facts.gpus));
  cluster.spec = flags.ncclPaths.front();
  return cluster;
}

llvm::Expected<Cluster> importCluster(const ClusterFlags &flags) {
  std::vector<NcclRun> runs;
  for (const std::string &path : flags.ncclPaths) {
    ALLOT_ASSIGN(std::string text, readPasted(path, "nccl-tests output"));
    ALLOT_ASSIGN(std::vector<NcclRun> ofFile, parseNcclTests(text, path));
    llvm::append_range(runs, ofFile);
  }
  // The widest run shows the whole machine, and a narrower one says more of its own links.
  llvm::stable_sort(runs, [](const NcclRun &a, const NcclRun &b) { return a.ranks.size() > b.ranks.size(); });
  ALLOT_ASSIGN(Cluster cluster, describedCluster(flags, runs));
  for (const NcclRun &run : runs)
    ALLOT_TRY(addNcclRun(cluster, run));
  return cluster;
}

llvm::Expected<Cluster> measureCluster(const ClusterFlags &flags) {
  ALLOT_ASSIGN(Cluster cluster, findHardware(flags.spec));
  if (job::isFirstRank() && flags.outputPath.empty())
    ALLOT_TRY(checkCanSave(cluster));
  llvm::errs() << "Timing training steps on " << cluster.spec << "; the machine should be otherwise idle.\n";
  ALLOT_TRY(measureDevices(cluster, flags.quick));
  if (cluster.size() > 1)
    llvm::errs() << "Timing collectives.\n";
  ALLOT_TRY(measureLinks(cluster, flags.quick));
  return cluster;
}

llvm::Error keepMeasurements(const Cluster &cluster) {
  ALLOT_ASSIGN(std::string path, saveMeasurements(cluster));
  llvm::errs() << "Later plans for this machine use the result, which is in " << path << "\n";
  return llvm::Error::success();
}

llvm::Error showCluster(const ClusterFlags &flags) {
  ALLOT_TRY(checkFlags(flags));
  ALLOT_ASSIGN(Cluster cluster, flags.measure ? measureCluster(flags) : importCluster(flags));
  if (!job::isFirstRank())
    return llvm::Error::success();
  if (flags.json)
    llvm::outs() << overviewJson(cluster);
  else
    printOverview(cluster, llvm::outs());
  llvm::outs().flush();
  if (!flags.outputPath.empty()) {
    ALLOT_TRY(writeFileAtomically(flags.outputPath, [&](llvm::raw_ostream &out) {
      out << toJson(cluster);
      return llvm::Error::success();
    }));
    llvm::errs() << "Plan for it with --cluster " << flags.outputPath << "\n";
  }
  llvm::Error failure = flags.measure ? keepMeasurements(cluster) : llvm::Error::success();
  if (!failure || flags.outputPath.empty())
    return failure;
  warn(llvm::toString(std::move(failure)));
  return llvm::Error::success();
}

void declareClusterFlags(FlagList &list, ClusterFlags &flags) {
  list.value(
      "spec", "SPEC",
      "cuda, cuda:2,3, cpu:N, a machine such as 4xrtx2080ti:pcie3-nop2p or 2x8xh100-sxm:nvswitch:8xib400, or "
      "a cluster file (default the GPUs, else the CPU)",
      readText(flags.spec));
  list.toggle("--measure", "Time this machine's devices and links, and keep the result for later plans",
              flags.measure);
  list.toggle("--quick", "Measure with small probes only: faster, and rougher", flags.quick);
  list.value("--topo", "FILE", "Import the output of `nvidia-smi topo -m`; - is standard input",
             readText(flags.topologyPath));
  list.value("--gpu", "NAME", "The preset of the imported GPUs, or one for each with commas between",
             [&flags](llvm::StringRef names) {
               for (llvm::StringRef name : llvm::split(names, ','))
                 flags.facts.gpus.push_back(name.trim().str());
               return llvm::Error::success();
             });
  list.value("--pcie", "LINK", "The PCIe link of --topo, such as pcie3-nop2p (default the GPU's own)",
             readText(flags.facts.pcie));
  list.value("--nccl-tests", "FILE", "Import the output of all_reduce_perf or its siblings; may repeat",
             readList(flags.ncclPaths));
  list.toggle("--json", "Print JSON", flags.json);
  list.value("-o", "FILE", "Write a cluster file, to edit or to give to --cluster",
             readText(flags.outputPath));
}

} // namespace

Action clusterCommand(FlagList &list) { return makeAction(list, showCluster, declareClusterFlags); }

} // namespace allot
