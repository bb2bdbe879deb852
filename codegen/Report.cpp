#include "codegen/Report.h"

#include <llvm/Support/JSON.h>

namespace allot {
namespace json = llvm::json;

namespace {

/// Names from a model are bytes, and JSON takes only UTF-8.
json::Value text(llvm::StringRef value) { return json::isUTF8(value) ? value.str() : json::fixUTF8(value); }

void writeTexts(json::OStream &out, llvm::StringRef key, llvm::ArrayRef<std::string> values) {
  out.attributeArray(key, [&] {
    for (const std::string &value : values)
      out.value(text(value));
  });
}

template <class T, class Writer>
void writeObjects(json::OStream &out, llvm::StringRef key, const std::vector<T> &items, Writer write) {
  out.attributeArray(key, [&] {
    for (const T &item : items)
      out.object([&] { write(item); });
  });
}

void writePlacement(json::OStream &out, const Report &report) {
  writeObjects(out, "devices", report.devices, [&](const Report::Device &device) {
    out.attribute("id", device.id);
    out.attribute("peak_bytes", device.peakBytes);
    out.attribute("capacity_bytes", device.capacityBytes);
  });
  writeObjects(out, "segments", report.segments, [&](const Report::Segment &segment) {
    out.attribute("placement", segment.placement);
    out.attribute("devices", json::Array(segment.devices));
    writeTexts(out, "modules", segment.modules);
    writeTexts(out, "parameters", segment.parameters);
    out.attribute("parameter_bytes", segment.parameterBytes);
  });
  out.attributeObject("collectives", [&] {
    for (const auto &[name, count] : report.collectives)
      out.attribute(name, count);
  });
}

struct SearchSummary {
  double seconds = 0;
  bool exact = true;
};

// NOLINTNEXTLINE(readability-identifier-naming): LLVM's hook.
bool fromJSON(const json::Value &value, SearchSummary &search, json::Path path) {
  json::ObjectMapper in(value, path);
  return in && in.map("seconds", search.seconds) && in.map("exact", search.exact);
}

} // namespace

// LLVM finds these by argument-dependent lookup, so they are in the namespace of their types.
// NOLINTBEGIN(readability-identifier-naming,misc-use-anonymous-namespace)
static bool fromJSON(const json::Value &value, Report::Device &device, json::Path path) {
  json::ObjectMapper in(value, path);
  return in && in.map("id", device.id) && in.map("peak_bytes", device.peakBytes) &&
         in.map("capacity_bytes", device.capacityBytes);
}

static bool fromJSON(const json::Value &value, Report::Segment &segment, json::Path path) {
  json::ObjectMapper in(value, path);
  return in && in.map("placement", segment.placement) && in.map("devices", segment.devices) &&
         in.map("modules", segment.modules) && in.map("parameters", segment.parameters) &&
         in.map("parameter_bytes", segment.parameterBytes);
}

static bool fromJSON(const json::Value &value, Report::Baseline &baseline, json::Path path) {
  json::ObjectMapper in(value, path);
  return in && in.map("step_ms", baseline.stepMs) && in.map("fits", baseline.fits);
}

static bool fromJSON(const json::Value &value, Report &report, json::Path path) {
  json::ObjectMapper in(value, path);
  std::map<std::string, Report::Baseline> baselines;
  SearchSummary search;
  if (!in || !in.map("program", report.program) || !in.map("loss", report.loss) ||
      !in.map("cluster", report.cluster) || !in.map("strategy", report.strategy) ||
      !in.map("precision", report.precision) || !in.map("batch_norm", report.batchNorm) ||
      !in.map("batch", report.batch) || !in.map("step_ms", report.stepMs) ||
      !in.map("devices", report.devices) || !in.map("segments", report.segments) ||
      !in.map("collectives", report.collectives) || !in.map("baselines", baselines) ||
      !in.map("untrained", report.untrained) || !in.map("search", search))
    return false;
  // Backwards, the names are in the order that they are written in: single, ddp, dataparallel.
  for (auto &[name, baseline] : llvm::reverse(baselines))
    report.baselines.push_back({name, baseline.stepMs, baseline.fits});
  report.searchSeconds = search.seconds;
  report.searchExact = search.exact;
  return true;
}
// NOLINTEND(readability-identifier-naming,misc-use-anonymous-namespace)

std::string toJson(const Report &report) {
  std::string result;
  llvm::raw_string_ostream stream(result);
  json::OStream out(stream, /*IndentSize=*/2);
  out.object([&] {
    out.attribute("program", report.program);
    out.attribute("loss", text(report.loss));
    out.attribute("cluster", text(report.cluster));
    out.attribute("strategy", report.strategy);
    out.attribute("precision", report.precision);
    out.attribute("batch_norm", report.batchNorm);
    out.attribute("batch", report.batch);
    out.attribute("step_ms", report.stepMs);
    writePlacement(out, report);
    out.attributeObject("baselines", [&] {
      for (const Report::Baseline &baseline : report.baselines)
        out.attribute(baseline.name, json::Object{{"step_ms", baseline.stepMs}, {"fits", baseline.fits}});
    });
    writeTexts(out, "untrained", report.untrained);
    out.attribute("search", json::Object{{"seconds", report.searchSeconds}, {"exact", report.searchExact}});
  });
  return result;
}

llvm::Expected<Report> parseReport(llvm::StringRef text, llvm::StringRef file) {
  llvm::Expected<Report> report = json::parse<Report>(text, "report");
  if (!report)
    return userError(file, "the plan's report cannot be read: " + llvm::toString(report.takeError()),
                     "compile the model again");
  return report;
}

} // namespace allot
