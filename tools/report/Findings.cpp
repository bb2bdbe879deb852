#include "tools/report/Findings.h"

#include "ir/support/ProgramName.h"
#include "ir/support/Text.h"
#include "ir/support/Units.h"

#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/FormatVariadic.h>

#include <cmath>

namespace allot {
namespace {

using Baseline = Report::Baseline;

/// Times closer than this factor count as equal.
constexpr double noticeable = 1.005;

size_t usedCount(const Report &report) { return std::max<size_t>(report.usedDevices().size(), 1); }

std::string comparison(double stepMs, const Baseline &baseline) {
  double ratio = baseline.stepMs / stepMs;
  if (ratio > noticeable)
    return llvm::formatv("{0:F2}x as fast as {1}", ratio, baseline.name);
  if (ratio < 1 / noticeable)
    return llvm::formatv("{0:F2}x as slow as {1}", 1 / ratio, baseline.name);
  return "as fast as " + baseline.name;
}

std::string exposedTime(double stepMs, double computeMs) {
  return formatMilliseconds(std::max(stepMs - computeMs, 0.0));
}

std::optional<Note> whyFasterThanDdp(const Report &report) {
  const Baseline *ddp = report.find("ddp");
  if (usedCount(report) == 1 || !ddp || !ddp->fits || ddp->stepMs <= noticeable * report.stepMs)
    return std::nullopt;
  std::string text = llvm::formatv(
      "ddp computes for {0}, and loses {1} to transfers that it cannot hide. This plan computes for {2}, and "
      "loses {3}.",
      formatMilliseconds(ddp->computeMs), exposedTime(ddp->stepMs, ddp->computeMs),
      formatMilliseconds(report.computeMs), exposedTime(report.stepMs, report.computeMs));
  int64_t allBytes = 0, residentBytes = 0;
  for (const Report::Segment &segment : report.segments) {
    allBytes += segment.parameterBytes;
    if (segment.placement == "device")
      residentBytes += segment.parameterBytes;
    else if (segment.placement == "model-parallel" && segment.columns == 1)
      residentBytes += segment.shardedBytes;
  }
  if (residentBytes > 0 && isDifferentiated(report.program))
    text += llvm::formatv(" Of {0} of parameters, {1} stay where they are used, with their gradients.",
                          formatBytes(allBytes), formatBytes(residentBytes));
  return Note{"Against ddp", text};
}

/// What ddp on every device would gain and lose.
std::string costOfAllDevices(const Report &report, const Baseline &ddp) {
  std::string start = llvm::formatv("On all {0}, ddp would ", report.devices.size());
  std::string added = exposedTime(ddp.stepMs - ddp.computeMs, report.stepMs - report.computeMs);
  if (noticeable * ddp.computeMs >= report.computeMs)
    return start + "compute no faster, as the work is too small to share, and would add " + added +
           " of transfers and waiting.";
  return start + "save " + formatMilliseconds(report.computeMs - ddp.computeMs) + " of compute, but add " +
         added + " of transfers and waiting.";
}

std::string whenMoreDevicesPay(const Report &report, const Baseline &ddp) {
  if (const std::optional<Report::BreakEven> &even = report.breakEven) {
    if (even->devices == 0)
      return llvm::formatv(" More devices do not pay at any batch tried, up to {0:N}.", even->batch);
    return llvm::formatv(" More devices pay from a batch of about {0:N}, where the search takes {1}.",
                         even->batch, even->devices);
  }
  if (noticeable * ddp.computeMs >= report.computeMs)
    return "";
  double saved = report.computeMs - ddp.computeMs, added = saved + ddp.stepMs - report.stepMs;
  return llvm::formatv(
      " If only compute grew with the batch, ddp would draw level at a batch of about {0:N}.",
      std::llround(std::ceil(static_cast<double>(report.batch) * added / saved)));
}

std::optional<Note> whyFewerDevices(const Report &report) {
  const Baseline *single = report.find("single"), *ddp = report.find("ddp");
  if (usedCount(report) > 1 && single && single->fits && noticeable * single->stepMs < report.stepMs)
    return Note{"One device would be faster",
                llvm::formatv("It would take {0}. The strategy or the pins rule that out.",
                              formatMilliseconds(single->stepMs))};
  if (usedCount(report) >= report.devices.size() || !ddp || !ddp->fits || ddp->stepMs <= report.stepMs)
    return std::nullopt;
  return Note{"Fewer devices win", costOfAllDevices(report, *ddp) + whenMoreDevicesPay(report, *ddp)};
}

/// Such as "2 broadcasts become 1", for the kinds of launch that merging changes.
std::string launchesSaved(const Baseline &apart, const Baseline &joined) {
  std::vector<std::string> changes;
  auto compare = [&](llvm::StringRef noun, llvm::ArrayRef<const char *> kinds) {
    auto count = [&](const Baseline &plan) {
      int total = 0;
      for (const auto &[kind, launches] : plan.collectives)
        total += llvm::is_contained(kinds, kind) ? launches : 0;
      return total;
    };
    if (count(apart) != count(joined))
      changes.push_back(llvm::formatv("{0} from {1} to {2}", noun, count(apart), count(joined)));
  };
  compare("broadcasts", {"broadcast"});
  compare("gathers and scatters", {"gather", "scatter"});
  return changes.empty() ? "" : " It takes " + llvm::join(changes, ", and ") + ".";
}

std::optional<Note> whatMergingSaves(const Report &report) {
  const Baseline *unmerged = report.find(Report::unmerged), *merged = report.find(Report::merged);
  if (!unmerged && !merged)
    return std::nullopt;
  Baseline own{.stepMs = report.stepMs, .collectives = report.collectives};
  const Baseline &apart = unmerged ? *unmerged : own, &joined = unmerged ? own : *merged;
  std::string saving = apart.stepMs <= joined.stepMs
                           ? "no time"
                           : llvm::formatv("{0} of {1}", formatMilliseconds(apart.stepMs - joined.stepMs),
                                           formatMilliseconds(apart.stepMs))
                                 .str();
  return Note{"Merging",
              llvm::formatv("Joining neighbouring parallel regions {0} {1}.{2}",
                            unmerged ? "saves" : "would save", saving, launchesSaved(apart, joined))};
}

std::optional<Note> whyNotTheFastest(const Report &report) {
  std::vector<std::string> faster;
  for (const Baseline &baseline : report.baselines)
    if (!baseline.fits && noticeable * baseline.stepMs < report.stepMs)
      faster.push_back(baseline.name);
  if (faster.empty())
    return std::nullopt;
  return Note{"Memory decides",
              llvm::formatv("{0} would be faster, but would not fit.", llvm::join(faster, " and "))};
}

std::optional<Note> whatGlobalStatisticsCost(const Report &report) {
  const Baseline *perDevice = report.find(Report::ddpPerDevice);
  if (!perDevice || !perDevice->fits || noticeable * perDevice->stepMs >= report.stepMs)
    return std::nullopt;
  return Note{
      "BatchNorm",
      llvm::formatv("PyTorch's DDP normalises each device's rows apart, which changes the result, and would "
                    "take {0}. --batch-norm per-device does the same.",
                    formatMilliseconds(perDevice->stepMs))};
}

std::optional<Note> limitsOfSearch(const Report &report) {
  if (report.searchGap > 0)
    return Note{"Search", llvm::formatv("Another placement that fits in memory may be up to {0:F0}% faster.",
                                        std::ceil(100 * report.searchGap))};
  if (!report.searchExact)
    return Note{"Search",
                "The search was bounded or rests on estimates, and may have missed the best placement."};
  return std::nullopt;
}

/// Empty if no block computes anything again.
std::string recomputationOf(const Report::Degrees &degrees) {
  std::vector<std::string> kinds;
  for (auto [count, kind] :
       {std::pair(degrees.selectiveBlocks, "selective"), std::pair(degrees.fullBlocks, "full")})
    if (count > 0)
      kinds.push_back(llvm::formatv("{0} in {1}", kind, count));
  return kinds.empty() ? "" : llvm::join(kinds, " and ") + " of " + formatCount(degrees.blocks, "block");
}

/// How a baseline saves memory.
std::string remarkOn(const Baseline &baseline) {
  std::vector<std::string> words;
  if (baseline.isEstimate)
    words.emplace_back("estimated");
  if (baseline.degrees && baseline.degrees->microBatches > 1)
    words.push_back("micro-batch " + std::to_string(baseline.degrees->microBatch));
  if (baseline.degrees && !recomputationOf(*baseline.degrees).empty())
    words.emplace_back("recomputes");
  return llvm::join(words, ", ");
}

std::string describeDegrees(const Report::Degrees &degrees) {
  std::string text =
      llvm::formatv("Data {0}, tensor {1}{2}, pipeline {3}", degrees.data, degrees.tensor,
                    degrees.splitsSequence ? " with the sequence split" : "", degrees.pipeline);
  if (degrees.interleave > 1)
    text += llvm::formatv(" with {0} interleaved runs of layers on each stage", degrees.interleave);
  text += ".";
  if (degrees.shard != "none")
    text += degrees.shard == "full" ? " Weights, gradients and optimizer state are sharded (ZeRO-3)."
                                    : " The optimizer's state is sharded (ZeRO-1).";
  if (degrees.microBatches > 1)
    text += llvm::formatv(" Each replica takes {0:N} micro-batches of {1}.", degrees.microBatches,
                          formatCount(degrees.microBatch, "row"));
  if (std::string recomputation = recomputationOf(degrees); !recomputation.empty())
    text += " Recomputation is " + recomputation + ".";
  return text + " As flags: " + flagsOf(degrees);
}

Alternative asVariant(const Baseline &variant) {
  Alternative row{variant, variant.name};
  row.isVariant = true;
  auto word = [&](llvm::StringRef name, llvm::StringRef label, llvm::StringRef remark) {
    if (variant.name == name)
      std::tie(row.label, row.remark) = std::pair(label.str(), remark.str());
  };
  word(Report::unmerged, "unmerged", "--no-merge");
  word(Report::merged, "merged", "without --no-merge");
  word(Report::ddpPerDevice, "ddp, per-device BatchNorm", "as PyTorch's DDP; changes the result");
  word(Report::tf32, "this plan in tf32", "--precision tf32");
  word(Report::bf16, "this plan in bf16", "--precision bf16");
  return row;
}

} // namespace

bool isExtrapolated(const Report &report) { return !report.extrapolated.empty(); }

std::string verdictOf(const Report &report) {
  std::string text =
      llvm::formatv("Predicted: {0}{1} for {2} step on {3} of {4}", formatMilliseconds(report.stepMs),
                    isExtrapolated(report) ? " (extrapolated)" : "",
                    isDifferentiated(report.program) ? "a training" : "an inference", usedCount(report),
                    formatCount(std::ssize(report.devices), "device"));
  const Baseline *best = nullptr;
  for (const Baseline &baseline : report.baselines)
    if (baseline.fits && (!best || baseline.stepMs < best->stepMs))
      best = &baseline;
  if (report.devices.size() > 1)
    text +=
        ", " + (best ? comparison(report.stepMs, *best) + ", the best baseline" : "where no baseline fits");
  return text + ".";
}

std::vector<std::string> settingsOf(const Report &report) {
  std::string batch = llvm::formatv("batch {0}", report.batch);
  if (report.replicas > 1)
    batch += llvm::formatv(" over {0} replicas", report.replicas);
  if (report.accumulation > 1)
    batch += llvm::formatv(", {0} to an update", report.accumulation);
  std::vector<std::string> settings = {report.cluster, batch, report.precision};
  if (report.hasBatchNorm)
    settings.push_back(report.batchNorm + " BatchNorm");
  settings.push_back("strategy " + report.strategy);
  return settings;
}

std::vector<std::string> ratesOf(const Report &report) {
  auto rate = [](double count, llvm::StringRef unit) {
    return (count < 99.95 ? llvm::formatv("{0:F2}", count).str()
                          : llvm::formatv("{0:N}", std::llround(count)).str()) +
           " " + unit.str() + "/s";
  };
  std::vector<std::string> rates = {report.tokensPerRow > 0 ? rate(report.tokensPerSecond(), "tokens")
                                                            : rate(report.rowsPerSecond(), "rows")};
  if (report.flops > 0)
    rates.push_back(llvm::formatv("{0:P1} of peak FLOP/s", report.shareOfPeak()));
  return rates;
}

std::string flagsOf(const Report::Degrees &degrees) {
  std::string flags = llvm::formatv("--strategy data={0},tensor={1},pipeline={2}", degrees.data,
                                    degrees.tensor, degrees.pipeline);
  if (degrees.data > 1)
    flags += " --shard " + degrees.shard;
  if (degrees.microBatches > 1)
    flags += " --micro-batch " + std::to_string(degrees.microBatch);
  if (degrees.interleave > 1)
    flags += " --interleave " + std::to_string(degrees.interleave);
  return flags;
}

std::string describe(const Report::Segment &segment) {
  if (segment.columns > 1)
    return llvm::formatv("{0}, {1}x{2} grid", segment.placement, segment.devices.size() / segment.columns,
                         segment.columns);
  if (segment.shardedBytes > 0 && segment.placement != "model-parallel")
    return llvm::formatv("{0}, {1}sharded", segment.placement,
                         segment.shardedBytes < segment.parameterBytes ? "partly " : "");
  return segment.placement;
}

std::vector<Alternative> alternativesOf(const Report &report) {
  std::vector<Alternative> rows = {{summarize("plan", report), "this plan"}};
  // On one device, the baselines are all the plan itself.
  if (report.devices.size() > 1)
    for (const Baseline &baseline : report.baselines)
      rows.push_back({baseline, baseline.name, remarkOn(baseline)});
  llvm::transform(report.variants, std::back_inserter(rows), asVariant);
  for (Alternative &row : rows) {
    // Where the verdict has the label, it stands for every row.
    if (!isExtrapolated(report) && !row.extrapolated.empty())
      row.caution = "extrapolated";
  }
  return rows;
}

std::vector<Note> factsOf(const Report &report) {
  std::vector<Note> facts;
  if (const std::optional<Report::Degrees> &degrees = report.degrees;
      degrees && (usedCount(report) > 1 || degrees->microBatches > 1 || !recomputationOf(*degrees).empty()))
    facts.push_back({"Degrees", describeDegrees(*degrees)});
  std::vector<std::string> traffic;
  for (const auto &[link, bytes] : report.linkBytes)
    traffic.push_back(formatBytes(bytes) + " over " + link);
  if (!traffic.empty())
    facts.push_back(
        {"Traffic", "In each step, all devices together send " + llvm::join(traffic, " and ") + "."});
  return facts;
}

std::vector<Note> notesOf(const Report &report) {
  std::vector<Note> notes;
  for (auto find : {whyFewerDevices, whyFasterThanDdp, whyNotTheFastest, whatMergingSaves,
                    whatGlobalStatisticsCost, limitsOfSearch})
    if (std::optional<Note> note = find(report))
      notes.push_back(std::move(*note));
  if (isExtrapolated(report))
    notes.push_back({"Extrapolated", whatIsUnmeasured(report.extrapolated)});
  return notes;
}

std::string whatIsUnmeasured(llvm::ArrayRef<std::string> reasons) {
  std::string text;
  for (llvm::StringRef reason : reasons)
    if (text.empty())
      text = ("There is " + reason).str();
    else if (reason.consume_front("no measurement "))
      text += (", nor " + reason).str();
    else
      text += (", and " + reason).str();
  return text + ".";
}

std::vector<std::string> listCollectives(const std::map<std::string, int> &counts) {
  std::vector<std::string> launches;
  for (const auto &[name, count] : counts)
    if (count > 0)
      launches.push_back(llvm::formatv("{0} {1}", count, name));
  return launches;
}

std::string printable(llvm::StringRef name) {
  std::string whole = asUtf8(name), text;
  for (size_t at = 0; at < whole.size(); ++at) {
    auto byte = static_cast<uint8_t>(whole[at]);
    // The controls from U+0080 to U+009F take two bytes.
    bool isWideControl = byte == 0xC2 && static_cast<uint8_t>(whole[at + 1]) < 0xA0;
    if (isWideControl)
      byte = whole[++at];
    if (isWideControl || byte < 0x20 || byte == 0x7F)
      text += "\\x" + llvm::utohexstr(byte, /*LowerCase=*/false, /*Width=*/2);
    else
      text += whole[at];
  }
  return text;
}

} // namespace allot
