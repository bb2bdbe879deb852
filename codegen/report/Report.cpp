#include "codegen/report/Report.h"

#include "ir/support/JsonNesting.h"
#include "ir/support/Units.h"

#include <llvm/Support/JSON.h>

#include <set>

namespace allot {
namespace json = llvm::json;

namespace {

void writeTexts(json::OStream &out, llvm::StringRef key, llvm::ArrayRef<std::string> values) {
  out.attributeArray(key, [&] {
    for (const std::string &value : values)
      out.value(asUtf8(value));
  });
}

template <class T, class Writer>
void writeObjects(json::OStream &out, llvm::StringRef key, const std::vector<T> &items, Writer write) {
  out.attributeArray(key, [&] {
    for (const T &item : items)
      out.object([&] { write(item); });
  });
}

void writeCollectives(json::OStream &out, const std::map<std::string, int> &counts) {
  out.attributeObject("collectives", [&] {
    for (const auto &[name, count] : counts)
      out.attribute(name, count);
  });
}

void writeDegrees(json::OStream &out, const std::optional<Report::Degrees> &degrees) {
  if (!degrees)
    return;
  out.attributeObject("degrees", [&] {
    out.attribute("data", degrees->data);
    out.attribute("tensor", degrees->tensor);
    out.attribute("pipeline", degrees->pipeline);
    out.attribute("interleave", degrees->interleave);
    out.attribute("shard", degrees->shard);
    out.attribute("micro_batch", degrees->microBatch);
    out.attribute("micro_batches", degrees->microBatches);
    out.attribute("blocks", degrees->blocks);
    out.attribute("selective_blocks", degrees->selectiveBlocks);
    out.attribute("full_blocks", degrees->fullBlocks);
    out.attribute("splits_sequence", degrees->splitsSequence);
  });
}

void writeRates(json::OStream &out, const Report &report) {
  out.attribute("rows_per_second", report.rowsPerSecond());
  if (report.tokensPerRow > 0) {
    out.attribute("tokens_per_row", report.tokensPerRow);
    out.attribute("tokens_per_second", report.tokensPerSecond());
  }
  out.attribute("flops", report.flops);
  out.attribute("peak_flops_per_second", report.peakFlopsPerSecond);
  out.attribute("share_of_peak", report.shareOfPeak());
  out.attributeObject("link_bytes", [&] {
    for (const auto &[name, bytes] : report.linkBytes)
      out.attribute(asUtf8(name), bytes);
  });
}

void writePlacement(json::OStream &out, const Report &report) {
  writeObjects(out, "devices", report.devices, [&](const Report::Device &device) {
    out.attribute("id", device.id);
    out.attribute("peak_bytes", device.peakBytes);
    out.attribute("capacity_bytes", device.capacityBytes);
    out.attribute("weight_bytes", device.memory.weightBytes);
    out.attribute("optimizer_bytes", device.memory.optimizerBytes);
    out.attribute("gradient_bytes", device.memory.gradientBytes);
    out.attribute("activation_bytes", device.memory.activationBytes);
    out.attribute("scratch_bytes", device.memory.scratchBytes);
  });
  writeDegrees(out, report.degrees);
  writeObjects(out, "stages", report.stages, [&](const Report::Stage &stage) {
    out.attribute("devices", json::Array(stage.devices));
    writeTexts(out, "modules", stage.modules);
    out.attribute("compute_ms", stage.computeMs);
    out.attribute("bubble_ms", stage.bubbleMs);
  });
  writeObjects(out, "segments", report.segments, [&](const Report::Segment &segment) {
    out.attribute("placement", segment.placement);
    out.attribute("devices", json::Array(segment.devices));
    out.attribute("columns", segment.columns);
    writeTexts(out, "modules", segment.modules);
    writeTexts(out, "parameters", segment.parameters);
    out.attribute("parameter_bytes", segment.parameterBytes);
    out.attribute("sharded_bytes", segment.shardedBytes);
  });
  writeCollectives(out, report.collectives);
}

void writeBaselines(json::OStream &out, llvm::StringRef key, llvm::ArrayRef<Report::Baseline> baselines) {
  out.attributeObject(key, [&] {
    for (const Report::Baseline &baseline : baselines)
      out.attributeObject(baseline.name, [&] {
        out.attribute("step_ms", baseline.stepMs);
        out.attribute("fits", baseline.fits);
        out.attribute("compute_ms", baseline.computeMs);
        writeTexts(out, "extrapolated", baseline.extrapolated);
        if (baseline.peakBytes > 0)
          out.attribute("peak_bytes", baseline.peakBytes);
        if (!baseline.collectives.empty())
          writeCollectives(out, baseline.collectives);
        writeDegrees(out, baseline.degrees);
        if (baseline.isEstimate)
          out.attribute("estimated", true);
      });
  });
}

void writePublic(json::OStream &out, const Report &report) {
  writeTexts(out, "files", report.files);
  out.attribute("program", asUtf8(report.program));
  out.attribute("loss", asUtf8(report.loss));
  out.attribute("cluster", asUtf8(report.cluster));
  out.attribute("strategy", report.strategy);
  out.attribute("precision", report.precision);
  out.attribute("batch_norm", report.batchNorm);
  out.attribute("has_batch_norm", report.hasBatchNorm);
  out.attribute("batch", report.batch);
  out.attribute("accumulate", report.accumulation);
  out.attribute("replicas", report.replicas);
  out.attribute("step_ms", report.stepMs);
  out.attribute("compute_ms", report.computeMs);
  out.attribute("launches", report.launches);
  out.attribute("bytes_moved", report.bytesMoved);
  writeRates(out, report);
  writeTexts(out, "extrapolated", report.extrapolated);
  writePlacement(out, report);
  writeBaselines(out, "baselines", report.baselines);
  writeBaselines(out, "variants", report.variants);
  if (report.breakEven)
    out.attribute("break_even",
                  json::Object{{"batch", report.breakEven->batch}, {"devices", report.breakEven->devices}});
  writeObjects(out, "programs", report.programs, [&](const Report::Program &program) {
    out.attribute("name", asUtf8(program.name));
    out.attribute("step_ms", program.stepMs);
  });
  writeTexts(out, "untrained", report.untrained);
  out.attribute("search", json::Object{{"seconds", report.searchSeconds},
                                       {"exact", report.searchExact},
                                       {"gap", report.searchGap}});
}

void writeLayer(json::OStream &out, const Report::Layer &layer) {
  out.attribute("name", asUtf8(layer.name));
  out.attribute("is_module", layer.isModule);
  out.attribute("placement", layer.placement);
  out.attribute("devices", json::Array(layer.devices));
  out.attribute("op", layer.op);
  out.attribute("result", layer.result);
  out.attribute("parameter_bytes", layer.parameterBytes);
  writeObjects(out, "operands", layer.operands, [&](const Report::Layer::Operand &operand) {
    out.attribute("layer", operand.layer);
    if (!operand.transfer.empty())
      out.attribute("transfer", operand.transfer);
  });
}

std::string objectText(unsigned indent, llvm::function_ref<void(json::OStream &)> write) {
  std::string result;
  llvm::raw_string_ostream stream(result);
  json::OStream out(stream, indent);
  out.object([&] { write(out); });
  return result;
}

struct SearchSummary {
  double seconds = 0;
  bool exact = true;
  double gap = 0;
};

// NOLINTNEXTLINE(readability-identifier-naming): LLVM's hook.
bool fromJSON(const json::Value &value, SearchSummary &search, json::Path path) {
  json::ObjectMapper in(value, path);
  return in && in.map("seconds", search.seconds) && in.map("exact", search.exact) &&
         in.mapOptional("gap", search.gap);
}

/// A JSON object keeps no order, so the known names come first, as `order` lists them.
std::vector<Report::Baseline> inOrder(const std::map<std::string, Report::Baseline> &byName,
                                      llvm::ArrayRef<llvm::StringRef> order) {
  std::vector<Report::Baseline> baselines;
  for (const auto &[name, baseline] : byName)
    baselines.emplace_back(baseline).name = name;
  llvm::stable_sort(baselines, [&](const Report::Baseline &a, const Report::Baseline &b) {
    return llvm::find(order, a.name) < llvm::find(order, b.name);
  });
  return baselines;
}

} // namespace

// LLVM finds these by argument-dependent lookup, so they are in the namespace of their types.
// NOLINTBEGIN(readability-identifier-naming,misc-use-anonymous-namespace)
static bool fromJSON(const json::Value &value, Report::Device &device, json::Path path) {
  json::ObjectMapper in(value, path);
  return in && in.map("id", device.id) && in.map("peak_bytes", device.peakBytes) &&
         in.map("capacity_bytes", device.capacityBytes) &&
         in.mapOptional("weight_bytes", device.memory.weightBytes) &&
         in.mapOptional("optimizer_bytes", device.memory.optimizerBytes) &&
         in.mapOptional("gradient_bytes", device.memory.gradientBytes) &&
         in.mapOptional("activation_bytes", device.memory.activationBytes) &&
         in.mapOptional("scratch_bytes", device.memory.scratchBytes);
}

static bool fromJSON(const json::Value &value, Report::Degrees &degrees, json::Path path) {
  json::ObjectMapper in(value, path);
  return in && in.map("data", degrees.data) && in.map("tensor", degrees.tensor) &&
         in.map("pipeline", degrees.pipeline) && in.map("interleave", degrees.interleave) &&
         in.map("shard", degrees.shard) && in.map("micro_batch", degrees.microBatch) &&
         in.map("micro_batches", degrees.microBatches) && in.map("blocks", degrees.blocks) &&
         in.map("selective_blocks", degrees.selectiveBlocks) && in.map("full_blocks", degrees.fullBlocks) &&
         in.map("splits_sequence", degrees.splitsSequence);
}

static bool fromJSON(const json::Value &value, Report::Stage &stage, json::Path path) {
  json::ObjectMapper in(value, path);
  return in && in.map("devices", stage.devices) && in.map("modules", stage.modules) &&
         in.map("compute_ms", stage.computeMs) && in.map("bubble_ms", stage.bubbleMs);
}

static bool fromJSON(const json::Value &value, Report::Segment &segment, json::Path path) {
  json::ObjectMapper in(value, path);
  return in && in.map("placement", segment.placement) && in.map("devices", segment.devices) &&
         in.map("modules", segment.modules) && in.map("parameters", segment.parameters) &&
         in.map("parameter_bytes", segment.parameterBytes) &&
         in.mapOptional("sharded_bytes", segment.shardedBytes) && in.mapOptional("columns", segment.columns);
}

static bool fromJSON(const json::Value &value, Report::Layer::Operand &operand, json::Path path) {
  json::ObjectMapper in(value, path);
  return in && in.map("layer", operand.layer) && in.mapOptional("transfer", operand.transfer);
}

static bool fromJSON(const json::Value &value, Report::Layer &layer, json::Path path) {
  json::ObjectMapper in(value, path);
  return in && in.map("name", layer.name) && in.map("is_module", layer.isModule) &&
         in.map("placement", layer.placement) && in.map("devices", layer.devices) && in.map("op", layer.op) &&
         in.map("result", layer.result) && in.map("parameter_bytes", layer.parameterBytes) &&
         in.map("operands", layer.operands);
}

static bool fromJSON(const json::Value &value, Report::Baseline &baseline, json::Path path) {
  json::ObjectMapper in(value, path);
  return in && in.map("step_ms", baseline.stepMs) && in.map("fits", baseline.fits) &&
         in.map("compute_ms", baseline.computeMs) && in.map("extrapolated", baseline.extrapolated) &&
         in.mapOptional("peak_bytes", baseline.peakBytes) &&
         in.mapOptional("collectives", baseline.collectives) && in.map("degrees", baseline.degrees) &&
         in.mapOptional("estimated", baseline.isEstimate);
}

static bool fromJSON(const json::Value &value, Report::Program &program, json::Path path) {
  json::ObjectMapper in(value, path);
  return in && in.map("name", program.name) && in.map("step_ms", program.stepMs);
}

static bool fromJSON(const json::Value &value, Report::BreakEven &breakEven, json::Path path) {
  json::ObjectMapper in(value, path);
  return in && in.map("batch", breakEven.batch) && in.map("devices", breakEven.devices);
}

static bool fromJSON(const json::Value &value, Report &report, json::Path path) {
  json::ObjectMapper in(value, path);
  std::map<std::string, Report::Baseline> baselines, variants;
  SearchSummary search;
  if (!in || !in.map("program", report.program) || !in.map("loss", report.loss) ||
      !in.map("cluster", report.cluster) || !in.map("strategy", report.strategy) ||
      !in.map("precision", report.precision) || !in.map("batch_norm", report.batchNorm) ||
      !in.map("batch", report.batch) || !in.map("step_ms", report.stepMs) ||
      !in.map("devices", report.devices) || !in.map("segments", report.segments) ||
      !in.map("collectives", report.collectives) || !in.map("baselines", baselines) ||
      !in.map("untrained", report.untrained) || !in.map("search", search) || !in.map("files", report.files) ||
      !in.map("compute_ms", report.computeMs) || !in.map("extrapolated", report.extrapolated) ||
      !in.map("variants", variants) || !in.map("break_even", report.breakEven) ||
      !in.map("programs", report.programs) || !in.map("layers", report.layers) ||
      !in.map("machine", report.machine) || !in.map("replicas", report.replicas))
    return false;
  // The reports of older plans lack these.
  if (!in.mapOptional("launches", report.launches) || !in.mapOptional("bytes_moved", report.bytesMoved) ||
      !in.mapOptional("has_batch_norm", report.hasBatchNorm) ||
      !in.mapOptional("accumulate", report.accumulation) ||
      !in.mapOptional("tokens_per_row", report.tokensPerRow) || !in.mapOptional("flops", report.flops) ||
      !in.mapOptional("peak_flops_per_second", report.peakFlopsPerSecond) ||
      !in.mapOptional("link_bytes", report.linkBytes) || !in.map("degrees", report.degrees) ||
      !in.mapOptional("stages", report.stages))
    return false;
  report.baselines = inOrder(baselines, {"single", "ddp", "dataparallel", "fsdp"});
  report.variants =
      inOrder(variants, {Report::unmerged, Report::merged, Report::ddpPerDevice, Report::tf32, Report::bf16});
  report.searchSeconds = search.seconds;
  report.searchExact = search.exact;
  report.searchGap = search.gap;
  for (auto [index, layer] : llvm::enumerate(report.layers))
    for (const Report::Layer::Operand &operand : layer.operands)
      if (std::cmp_greater_equal(operand.layer, index) || operand.layer < 0) {
        path.field("layers").report("an operand is not an earlier layer");
        return false;
      }
  return true;
}
// NOLINTEND(readability-identifier-naming,misc-use-anonymous-namespace)

const Report::Baseline *Report::find(llvm::StringRef name) const {
  for (const Baseline &baseline : llvm::concat<const Baseline>(baselines, variants))
    if (baseline.name == name)
      return &baseline;
  return nullptr;
}

bool Report::fits() const {
  return llvm::all_of(devices, [](const Device &device) { return device.peakBytes <= device.capacityBytes; });
}

const Report::Device &Report::fullest() const {
  return *std::ranges::max_element(devices, {}, [](const Device &device) {
    return static_cast<double>(device.peakBytes) / static_cast<double>(device.capacityBytes);
  });
}

std::vector<int> Report::usedDevices() const {
  std::set<int> used;
  for (const Segment &segment : segments)
    used.insert(segment.devices.begin(), segment.devices.end());
  for (const Device &device : devices)
    if (device.peakBytes > 0)
      used.insert(device.id);
  return {used.begin(), used.end()};
}

Report::Baseline summarize(llvm::StringRef name, const Report &report) {
  Report::Baseline baseline{.name = name.str(),
                            .stepMs = report.stepMs,
                            .fits = report.fits(),
                            .computeMs = report.computeMs,
                            .extrapolated = report.extrapolated,
                            .collectives = report.collectives,
                            .degrees = report.degrees,
                            .isEstimate = report.isEstimate};
  for (const Report::Device &device : report.devices)
    baseline.peakBytes = std::max(baseline.peakBytes, device.peakBytes);
  return baseline;
}

std::vector<std::string> memoryPartsOf(const Report::Memory &memory) {
  std::vector<std::pair<int64_t, llvm::StringRef>> parts = {{memory.weightBytes, "weights"},
                                                            {memory.optimizerBytes, "optimizer state"},
                                                            {memory.gradientBytes, "gradients"},
                                                            {memory.activationBytes, "activations"},
                                                            {memory.scratchBytes, "scratch"}};
  llvm::sort(parts, std::greater());
  std::vector<std::string> words;
  for (auto [bytes, name] : parts)
    if (bytes > 0 && 100 * bytes >= memory.total())
      words.push_back(formatBytes(bytes) + " of " + name.str());
  return words;
}

bool isWithinModule(llvm::StringRef path, llvm::StringRef module) {
  return path.consume_front(module) && (path.empty() || path.front() == '.');
}

std::string asUtf8(llvm::StringRef name) { return json::isUTF8(name) ? name.str() : json::fixUTF8(name); }

std::string toJson(const Report &report) {
  return objectText(0, [&](json::OStream &out) {
    writePublic(out, report);
    writeObjects(out, "layers", report.layers, [&](const Report::Layer &layer) { writeLayer(out, layer); });
    out.attribute("machine", asUtf8(report.machine));
  });
}

std::string toPublicJson(const Report &report) {
  return objectText(2, [&](json::OStream &out) { writePublic(out, report); });
}

llvm::Expected<Report> parseReport(llvm::StringRef text, llvm::StringRef file) {
  llvm::Expected<Report> report = nestsTooDeeply(text) ? llvm::createStringError("it nests too deeply")
                                                       : json::parse<Report>(text, "report");
  if (!report)
    return userError(file, "the plan's report cannot be read: " + llvm::toString(report.takeError()),
                     "compile the model again");
  return report;
}

} // namespace allot
