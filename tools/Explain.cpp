#include "codegen/Report.h"
#include "ir/plan/PlanFile.h"
#include "ir/support/Units.h"
#include "runtime/data/Weights.h"
#include "tools/Source.h"
#include "tools/Text.h"

#include <llvm/Support/FormatVariadic.h>

#include <set>

namespace allot {
namespace {

constexpr size_t pageWidth = 100, moduleColumnWidth = 52;

std::string comparison(double stepMs, const Report::Baseline &baseline) {
  double ratio = baseline.stepMs / stepMs;
  if (ratio > 1.005)
    return llvm::formatv("{0:F2}x as fast as {1}", ratio, baseline.name);
  if (ratio < 1 / 1.005)
    return llvm::formatv("{0:F2}x as slow as {1}", 1 / ratio, baseline.name);
  return "as fast as " + baseline.name;
}

void printVerdict(const Report &report, llvm::raw_ostream &out) {
  std::set<int> used;
  for (const Report::Segment &segment : report.segments)
    used.insert(segment.devices.begin(), segment.devices.end());
  out << llvm::formatv("Predicted: {0} for {1} step on {2} of {3}", formatMilliseconds(report.stepMs),
                       report.program == trainProgram ? "a training" : "an inference",
                       std::max<size_t>(used.size(), 1), formatCount(std::ssize(report.devices), "device"));

  const Report::Baseline *best = nullptr;
  for (const Report::Baseline &baseline : report.baselines)
    if (baseline.fits && (!best || baseline.stepMs < best->stepMs))
      best = &baseline;
  if (report.devices.size() > 1)
    out << ", "
        << (best ? comparison(report.stepMs, *best) + ", the best baseline" : "where no baseline fits");
  out << ".\n";
}

void printSegments(const Report &report, llvm::raw_ostream &out) {
  Table table({"modules", "placement", "devices", ">parameters"});
  for (const Report::Segment &segment : report.segments) {
    std::vector<std::string> lines = wrapList(abbreviateModules(segment.modules), moduleColumnWidth);
    table.add({lines.front().empty() ? "(top level)" : lines.front(), segment.placement,
               formatDevices(segment.devices), formatBytes(segment.parameterBytes)});
    for (const std::string &line : llvm::drop_begin(lines))
      table.add({"  " + line});
  }
  out << "\nPlacement\n";
  table.print(out);
}

void printTimes(const Report &report, llvm::raw_ostream &out) {
  Table table({"strategy", ">step", ">relative", ""});
  table.add({"this plan", formatMilliseconds(report.stepMs), "1.00x"});
  for (const Report::Baseline &baseline : report.baselines)
    table.add({baseline.name, formatMilliseconds(baseline.stepMs),
               llvm::formatv("{0:F2}x", report.stepMs > 0 ? baseline.stepMs / report.stepMs : 1),
               baseline.fits ? "" : "does not fit in memory"});
  out << "\nTime (predicted)\n";
  table.print(out);
}

void printList(llvm::StringRef heading, llvm::ArrayRef<std::string> items, llvm::raw_ostream &out) {
  out << "\n" << heading << "\n";
  for (const std::string &line : wrapList(items, pageWidth - 2))
    out << "  " << (line.empty() ? "none" : line) << "\n";
}

void printCollectives(const Report &report, llvm::raw_ostream &out) {
  std::vector<std::string> launches;
  for (const auto &[name, count] : report.collectives)
    if (count > 0)
      launches.push_back(llvm::formatv("{0} {1}", count, name));
  printList("Collectives in each step", launches, out);
}

void printMemory(const Report &report, llvm::raw_ostream &out) {
  Table table({"device", ">peak", ">capacity"});
  for (const Report::Device &device : report.devices)
    table.add({std::to_string(device.id), device.peakBytes > 0 ? formatBytes(device.peakBytes) : "unused",
               formatBytes(device.capacityBytes)});
  out << "\nMemory (predicted)\n";
  table.print(out);
}

void printReport(const Report &report, llvm::raw_ostream &out) {
  printVerdict(report, out);
  out << llvm::formatv("Cluster {0}, batch {1}, {2}, {3} BatchNorm, strategy {4}{5}.\n", report.cluster,
                       report.batch, report.precision, report.batchNorm, report.strategy,
                       report.searchExact ? "" : " (a bounded search, which may miss the best placement)");
  printSegments(report, out);
  printTimes(report, out);
  printCollectives(report, out);
  printMemory(report, out);
  if (!report.untrained.empty())
    printList("Untrained parameters (frozen, or outside the loss)", report.untrained, out);
}

struct ExplainFlags : Flags {
  bool json = false;
};

struct WriteFlags : Flags {
  std::string outputPath;
};

llvm::Error explain(const ExplainFlags &flags) {
  ALLOT_ASSIGN(plan::Plan plan, loadPlan(flags));
  ALLOT_ASSIGN(Report report, reportOf(plan, flags));
  if (flags.json)
    llvm::outs() << llvm::StringRef(toJson(report)).rtrim() << "\n";
  else
    printReport(report, llvm::outs());
  return llvm::Error::success();
}

llvm::Error writePlan(const WriteFlags &flags) {
  ALLOT_TRY(refusePlan(flags, "compile"));
  ALLOT_TRY(checkOutput(flags, "-o", flags.outputPath, {flags.weightsPath}));
  ALLOT_ASSIGN(plan::Plan plan, loadPlan(flags));
  ALLOT_ASSIGN(Report report, reportOf(plan, flags));
  if (!flags.weightsPath.empty())
    ALLOT_TRY(loadWeights(plan, flags.weightsPath, {flags.partialWeights, flags.import.warn}));
  ALLOT_TRY(plan::writePlan(plan, flags.outputPath));
  llvm::errs() << "Wrote " << flags.outputPath << ". ";
  printVerdict(report, llvm::errs());
  return llvm::Error::success();
}

} // namespace

Action explainCommand(FlagList &list) {
  return makeAction(list, explain, [](FlagList &own, ExplainFlags &flags) {
    own.toggle("--json", "Print JSON", flags.json);
    declareSource(own, flags);
  });
}

Action compileCommand(FlagList &list) {
  return makeAction(list, writePlan, [](FlagList &own, WriteFlags &flags) {
    declareModels(own, flags);
    own.value("-o", "PLAN", "Where to write the plan", readText(flags.outputPath)).required();
    own.value("--weights", "FILE", "Give the plan these weights (safetensors)", readText(flags.weightsPath));
    declareCompileFlags(own, flags);
  });
}

} // namespace allot
