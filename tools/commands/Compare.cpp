#include "codegen/driver/Predict.h"
#include "ir/support/Diagnostics.h"
#include "ir/support/ProgramName.h"
#include "ir/support/Text.h"
#include "ir/support/Units.h"
#include "tools/commandline/Machine.h"
#include "tools/commandline/Source.h"
#include "tools/report/Findings.h"

#include <llvm/ADT/SetVector.h>
#include <llvm/Support/FormatVariadic.h>
#include <llvm/Support/JSON.h>
#include <llvm/Support/Parallel.h>

namespace allot {
namespace {
namespace json = llvm::json;

struct CompareFlags : Flags {
  std::vector<std::string> clusters;
  bool json = false;
};

/// One machine's best plan, or its smallest if none fits.
struct Entry {
  Report report;
  /// At the same batch, whether or not that fits on it.
  double singleRowsPerSecond = 0;
  /// None if ddp does not fit.
  std::optional<double> ddpRowsPerSecond;

  double scaling() const { return report.rowsPerSecond() / singleRowsPerSecond; }
};

llvm::Expected<Entry> predictEntry(const Module &module, CompileOptions options, bool findsBatch) {
  if (findsBatch) {
    ALLOT_ASSIGN(int64_t largest, largestBatch(module, options));
    options.batch = std::max<int64_t>(largest, 1);
  }
  Entry entry;
  ALLOT_ASSIGN(entry.report, predict(module, options));
  options.batch = entry.report.batch;
  options.goal = InferenceGoal::Latency;
  options.pins.clear();
  options.sharding.reset();
  // These are the plain ways, which save no memory unless a flag says so.
  options.microBatch = options.microBatch.value_or(options.batch);
  options.recomputation = options.recomputation.value_or(Recomputation::None);
  options.strategy = {Strategy::Single};
  ALLOT_ASSIGN(Report single, predict(module, options));
  entry.singleRowsPerSecond = single.rowsPerSecond();
  options.strategy = {Strategy::Ddp};
  ALLOT_ASSIGN(Report ddp, predict(module, options));
  if (ddp.fits())
    entry.ddpRowsPerSecond = ddp.rowsPerSecond();
  return entry;
}

std::string placementsOf(const Report &report) {
  llvm::SetVector<llvm::StringRef> kinds;
  for (const Report::Segment &segment : report.segments)
    kinds.insert(segment.placement);
  return llvm::join(kinds, " + ");
}

std::string formatRate(double rowsPerSecond) {
  return rowsPerSecond < 99.95 ? llvm::formatv("{0:F2}", rowsPerSecond).str()
                               : llvm::formatv("{0:N}", std::llround(rowsPerSecond)).str();
}

std::vector<std::string> rowOf(const Entry &entry, double fastest) {
  const Report &report = entry.report;
  auto times = [](double ratio) { return llvm::formatv("{0:F2}x", ratio).str(); };
  std::string name = printable(report.cluster) + (isExtrapolated(report) ? " *" : ""),
              batch = std::to_string(report.batch),
              memory = formatBytes(entry.report.fullest().peakBytes) + " of " +
                       formatBytes(entry.report.fullest().capacityBytes);
  if (!report.fits())
    return {name, batch, "", "", "", "", "", "", memory, "does not fit"};
  return {name,
          batch,
          formatMilliseconds(report.stepMs),
          formatRate(report.rowsPerSecond()),
          times(report.rowsPerSecond() / fastest),
          llvm::formatv("{0} of {1}", report.usedDevices().size(), report.devices.size()),
          times(entry.scaling()),
          entry.ddpRowsPerSecond ? times(report.rowsPerSecond() / *entry.ddpRowsPerSecond) : "no fit",
          memory,
          placementsOf(report)};
}

void printTable(llvm::ArrayRef<Entry> entries, bool foundBatches) {
  auto speed = [](const Entry &entry) { return entry.report.fits() ? entry.report.rowsPerSecond() : 0; };
  const Report &best =
      llvm::max_element(entries, [&](const Entry &a, const Entry &b) { return speed(a) < speed(b); })->report;
  llvm::raw_ostream &out = llvm::outs();
  if (best.fits())
    out << llvm::formatv("Predicted: {0} {1} fastest, at {2} rows/s{3}.\n", printable(best.cluster),
                         isDifferentiated(best.program) ? "trains" : "infers",
                         formatRate(best.rowsPerSecond()), isExtrapolated(best) ? " (extrapolated)" : "");
  else
    out << "Predicted: the model fits on none of these machines.\n";
  out << llvm::formatv("{0}, {1}{2}.\n\n",
                       foundBatches ? "Each at the largest batch that fits" : "All at one batch",
                       best.precision, best.hasBatchNorm ? ", " + best.batchNorm + " BatchNorm" : "");

  Table table({"machine", ">batch", ">step", ">rows/s", ">relative", ">devices", ">vs one", ">vs ddp",
               ">fullest device", "placement"});
  for (const Entry &entry : entries)
    table.add(rowOf(entry, best.rowsPerSecond()));
  table.print(out);

  std::vector<std::string> reasons;
  for (const Entry &entry : entries)
    for (const std::string &reason : entry.report.extrapolated)
      if (!llvm::is_contained(reasons, reason))
        reasons.push_back(reason);
  if (!reasons.empty())
    out << "\n* Extrapolated. " << printable(whatIsUnmeasured(reasons)) << "\n";
}

void printJson(llvm::ArrayRef<Entry> entries) {
  json::Array machines;
  for (const Entry &entry : entries) {
    const Report &report = entry.report;
    machines.push_back(json::Object{{"cluster", asUtf8(report.cluster)},
                                    {"batch", report.batch},
                                    {"fits", report.fits()},
                                    {"step_ms", report.stepMs},
                                    {"rows_per_second", report.rowsPerSecond()},
                                    {"single_rows_per_second", entry.singleRowsPerSecond},
                                    {"ddp_rows_per_second", entry.ddpRowsPerSecond},
                                    {"used_devices", report.usedDevices()},
                                    {"peak_bytes", entry.report.fullest().peakBytes},
                                    {"capacity_bytes", entry.report.fullest().capacityBytes},
                                    {"extrapolated", report.extrapolated}});
  }
  llvm::outs() << llvm::formatv("{0:2}\n", json::Value(json::Object{{"machines", std::move(machines)}}));
}

llvm::Error compare(const CompareFlags &flags) {
  ALLOT_TRY(refusePlan(flags, "compare"));
  std::vector<Cluster> clusters;
  for (const std::string &spec : flags.clusters) {
    ALLOT_ASSIGN(clusters.emplace_back(), findCluster(spec));
  }
  Flags first = flags;
  first.cluster = flags.clusters.front();
  ALLOT_ASSIGN(LoadedModel model, loadModel(first));
  bool findsBatch = !flags.batch && !model.isBatchFixed;

  std::vector<Entry> entries(clusters.size());
  std::vector<std::string> failures(clusters.size());
  llvm::parallelFor(0, clusters.size(), [&](size_t index) {
    CompileOptions options = model.options;
    options.cluster = clusters[index];
    if (llvm::Error failure = predictEntry(model.module, options, findsBatch).moveInto(entries[index]))
      failures[index] = llvm::toString(std::move(failure));
  });
  for (const std::string &failure : failures)
    if (!failure.empty())
      return llvm::createStringError(failure);
  if (flags.json)
    printJson(entries);
  else
    printTable(entries, findsBatch);
  return llvm::Error::success();
}

void declareCompareFlags(FlagList &list, CompareFlags &flags) {
  list.value("--cluster", "SPEC",
             "A machine to compare; give several. Without --batch, each takes the largest batch that fits",
             readList(flags.clusters))
      .required();
  list.toggle("--json", "Print JSON", flags.json);
  declareModels(list, flags);
  declareCompileFlags(list, flags);
}

} // namespace

Action compareCommand(FlagList &list) { return makeAction(list, compare, declareCompareFlags); }

} // namespace allot
