// Writes the data that the scripts in page/ draw. That data is no format of its own: the two change together.
#include "ir/plan/Loops.h"
#include "ir/support/Text.h"
#include "ir/support/Units.h"
#include "tools/report/Explanation.h"
#include "tools/report/Findings.h"
#include "tools/report/StepFacts.h"

#include <llvm/ADT/MapVector.h>
#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/FormatVariadic.h>
#include <llvm/Support/JSON.h>

#include <cmath>

namespace allot {

/// page/page.html, with a "%FIELD%" each for the title, the report as text and the data.
extern const char pageTemplate[];

namespace {
namespace json = llvm::json;

/// Memory is drawn in this many levels, so that devices that differ by a few bytes share a curve.
constexpr int64_t memoryLevels = 4096;

/// Beyond this many, only the first micro-batch's steps are drawn.
constexpr size_t mostSpans = 100'000;

template <class Range, class Convert> json::Array arrayOf(const Range &items, Convert convert) {
  json::Array array;
  for (const auto &item : items)
    array.push_back(convert(item));
  return array;
}

/// Numbers distinct values in the order that they come.
template <class Value> class Pool {
public:
  int64_t add(const Value &value) { return entries.try_emplace(value, std::ssize(entries)).first->second; }
  auto values() const { return llvm::make_first_range(entries); }

private:
  llvm::MapVector<Value, int64_t, std::map<Value, unsigned>> entries;
};

struct Curve {
  int64_t weights = 0, state = 0, peak = 0, capacity = 0;
  /// Nanoseconds and bytes, in turn.
  std::vector<int64_t> live;
  friend auto operator<=>(const Curve &, const Curve &) = default;
};

Curve curveOf(const MemoryCurve &memory, const Report::Device &device) {
  int64_t grain = static_cast<int64_t>(llvm::bit_floor<uint64_t>(device.peakBytes / memoryLevels | 1));
  auto rounded = [&](int64_t bytes) { return (bytes + grain / 2) / grain * grain; };
  Curve curve{rounded(memory.weightBytes), rounded(memory.optimizerBytes), rounded(device.peakBytes),
              device.capacityBytes};
  for (const MemoryCurve::Point &point : memory.live)
    if (curve.live.empty() || curve.live.back() != rounded(point.liveBytes))
      curve.live.insert(curve.live.end(), {toNanoseconds(point.seconds), rounded(point.liveBytes)});
  return curve;
}

/// For each stage of a pipeline, when it works on each micro-batch: the section's kind, the micro-batch, the
/// chunk, and its begin and length. The time between is the bubble.
json::Array stageData(const plan::Program &program, const Timeline &timeline) {
  json::Array stages;
  // An earlier loop may count the labels.
  auto loops = llvm::reverse(program.loops);
  auto pipeline = llvm::find_if(loops, [](const plan::Loop &loop) { return loop.stageCount > 1; });
  if (pipeline == loops.end())
    return stages;
  struct Visit {
    const plan::Section *section;
    int microBatch;
    double begin, end;
  };
  std::map<int, std::pair<int, std::vector<Visit>>> byStage;
  for (const SimulatedStep &span : timeline.steps) {
    const plan::Section *section = sectionOf(program, span.step);
    if (!section || span.step < pipeline->begin() || span.step >= pipeline->end() ||
        section->kind == plan::Section::Send || span.queue != SimulatedStep::Compute)
      continue;
    auto &[device, visits] =
        byStage.try_emplace(section->stage, span.device, std::vector<Visit>()).first->second;
    if (device != span.device)
      continue;
    if (visits.empty() || visits.back().section != section || visits.back().microBatch != span.microBatch)
      visits.push_back({section, span.microBatch, span.beginSeconds, 0});
    visits.back().end = span.endSeconds;
  }
  for (const auto &[stage, own] : byStage)
    stages.push_back(arrayOf(own.second, [](const Visit &visit) {
      return json::Array{visit.section->kind == plan::Section::Backward, visit.microBatch,
                         visit.section->chunk, toNanoseconds(visit.begin),
                         toNanoseconds(visit.end - visit.begin)};
    }));
  return stages;
}

json::Object programData(const plan::Plan &plan, const plan::Program &program, const Report &report,
                         const Cluster &cluster) {
  Timeline timeline = simulateTimeline(plan, program, cluster);
  Pool<llvm::StringRef> names;
  json::Array steps = arrayOf(program.steps, [&](const plan::Step &step) {
    json::Array fields{names.add(nameOf(step).layer), names.add(nameOf(step).work)};
    if (std::optional<int64_t> bytes = transferredBytes(plan, program, step, plan.maxBatch))
      fields.push_back(*bytes);
    return fields;
  });

  std::vector<std::vector<int64_t>> spans(plan.deviceCount());
  bool showsFirstOnly = timeline.microBatchCount > 1 && timeline.steps.size() > mostSpans;
  for (const SimulatedStep &span : timeline.steps)
    if (!showsFirstOnly || span.microBatch == 0)
      llvm::append_values(spans[span.device], span.step, toNanoseconds(span.beginSeconds),
                          toNanoseconds(span.endSeconds - span.beginSeconds));
  std::vector<MemoryCurve> memories = memoryCurves(plan, program, timeline);
  Pool<std::vector<int64_t>> tracks;
  Pool<Curve> curves;
  std::map<int, std::pair<int64_t, int64_t>> rowsOfStandIns;
  json::Array devices = arrayOf(plan::usedDevices(plan), [&](int device) {
    int standIn = timeline.standIns[device];
    auto [known, isNew] = rowsOfStandIns.try_emplace(standIn);
    if (isNew)
      known->second = {tracks.add(spans[standIn]),
                       curves.add(curveOf(memories[standIn], report.devices[standIn]))};
    return json::Object{{"id", device}, {"track", known->second.first}, {"curve", known->second.second}};
  });
  auto curveData = [](const Curve &curve) {
    return json::Object{{"weights", curve.weights},
                        {"state", curve.state},
                        {"peak", curve.peak},
                        {"capacity", curve.capacity},
                        {"live", curve.live}};
  };
  return json::Object{{"name", printable(program.name)},
                      {"ms", std::max(1e3 * timeline.simulatedSeconds, 1e-6)},
                      {"microBatches", plan::microBatchCount(program, plan.maxBatch)},
                      {"microBatchesShown", timeline.microBatchCount},
                      {"showsFirstOnly", showsFirstOnly},
                      {"stages", stageData(program, timeline)},
                      {"names", arrayOf(names.values(), printable)},
                      {"steps", std::move(steps)},
                      {"devices", std::move(devices)},
                      {"tracks", arrayOf(tracks.values(), llvm::identity())},
                      {"curves", arrayOf(curves.values(), curveData)}};
}

json::Object layerData(const Report::Layer &layer) {
  auto operandData = [](const Report::Layer::Operand &operand) {
    return json::Object{{"layer", operand.layer}, {"transfer", operand.transfer}};
  };
  return json::Object{{"name", printable(layer.name)},
                      {"isModule", layer.isModule},
                      {"isInput", layer.placement.empty()},
                      {"placement", layer.placement},
                      {"devices", layer.devices},
                      {"op", printable(layer.op)},
                      {"result", layer.result},
                      {"parameterBytes", layer.parameterBytes},
                      {"operands", arrayOf(layer.operands, operandData)}};
}

json::Object segmentData(const Report::Segment &segment) {
  return json::Object{{"placement", segment.placement},
                      {"description", describe(segment)},
                      {"devices", segment.devices},
                      {"modules", arrayOf(abbreviateModules(segment.modules), printable)},
                      {"parameterBytes", segment.parameterBytes}};
}

json::Object alternativeData(const Alternative &row) {
  return json::Object{{"name", row.name},           {"label", row.label}, {"remark", row.remark},
                      {"caution", row.caution},     {"ms", row.stepMs},   {"computeMs", row.computeMs},
                      {"peakBytes", row.peakBytes}, {"fits", row.fits},   {"isVariant", row.isVariant}};
}

json::Value pageData(const plan::Plan &plan, const Report &report, const std::string &title) {
  Cluster cluster = clusterOf(report);
  auto deviceData = [](const Report::Device &device) {
    return json::Object{{"peak", device.peakBytes}, {"capacity", device.capacityBytes}};
  };
  std::vector<Note> notes = factsOf(report);
  llvm::append_range(notes, notesOf(report));
  auto noteData = [](const Note &note) {
    return json::Object{{"heading", note.heading}, {"text", printable(note.text)}};
  };
  return json::Object{{"title", title},
                      {"verdict", verdictOf(report)},
                      {"rates", arrayOf(ratesOf(report), llvm::identity())},
                      {"settings", arrayOf(settingsOf(report), printable)},
                      {"extrapolated", arrayOf(report.extrapolated, printable)},
                      {"devices", arrayOf(report.devices, deviceData)},
                      {"memoryParts", llvm::join(memoryPartsOf(report.fullest().memory), ", ")},
                      {"segments", arrayOf(report.segments, segmentData)},
                      {"layers", arrayOf(report.layers, layerData)},
                      {"alternatives", arrayOf(alternativesOf(report), alternativeData)},
                      {"notes", arrayOf(notes, noteData)},
                      {"programs", arrayOf(plan.programs, [&](const plan::Program &program) {
                         return programData(plan, program, report, cluster);
                       })}};
}

/// In JSON a '<' can only be within a string. With none left, no name can end the script element.
void printInScript(const json::Value &data, llvm::raw_ostream &out) {
  std::string text = llvm::formatv("{0}", data);
  llvm::interleave(llvm::split(text, '<'), out, "\\u003c");
}

} // namespace

std::string explainAsHtml(const plan::Plan &plan, const Report &report) {
  std::string title = printable(llvm::join(report.files, " + ")), page;
  llvm::raw_string_ostream out(page);
  llvm::SmallVector<llvm::StringRef> parts;
  llvm::StringRef(pageTemplate).split(parts, "%FIELD%");
  out << parts[0];
  llvm::printHTMLEscaped(title, out);
  out << parts[1];
  llvm::printHTMLEscaped(explainAsText(report), out);
  out << parts[2];
  printInScript(pageData(plan, report, title), out);
  out << parts[3];
  return page;
}

} // namespace allot
