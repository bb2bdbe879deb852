#include "tools/report/Explanation.h"

#include "ir/cluster/ClusterFile.h"
#include "tools/report/StepLayers.h"

#include <llvm/Support/Path.h>

namespace allot {

llvm::Error completeReport(Report &report, const plan::Plan &plan, llvm::StringRef file) {
  const plan::Program *main = plan.findProgram(report.program);
  if (!main || std::ssize(report.devices) < plan.deviceCount())
    return userError(file, "the plan's report describes another plan", "compile the model again");
  if (report.files.empty())
    report.files = {llvm::sys::path::filename(file).str()};
  if (!report.extrapolated)
    report.extrapolated = {"no measurement of the rates that an earlier release assumed for this plan"};
  if (report.layers.empty())
    report.layers = layersFromSteps(plan, *main, report.segments);
  return llvm::Error::success();
}

std::optional<Cluster> clusterOf(const plan::Plan &plan, const Report &report) {
  std::optional<Cluster> cluster =
      llvm::expectedToOptional(report.machine.empty() ? parseCluster(report.cluster)
                                                      : parseClusterFile(report.machine, report.cluster));
  return cluster && cluster->size() >= plan.deviceCount() ? cluster : std::nullopt;
}

} // namespace allot
