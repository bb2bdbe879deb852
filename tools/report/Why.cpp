#include "tools/report/Why.h"

#include "codegen/driver/Predict.h"
#include "ir/plan/Loops.h"
#include "ir/support/Glob.h"
#include "tools/report/Explanation.h"
#include "tools/report/StepFacts.h"

#include <llvm/ADT/MapVector.h>
#include <llvm/ADT/SetVector.h>
#include <llvm/ADT/StringExtras.h>
#include <llvm/ADT/StringSet.h>
#include <llvm/Support/Parallel.h>

namespace allot {
namespace {

std::vector<llvm::StringRef> namesIn(const Report &report) {
  std::vector<llvm::StringRef> names;
  for (const Report::Layer &layer : report.layers)
    if (layer.isModule)
      names.emplace_back(layer.name);
  for (const Report::Segment &segment : report.segments) {
    llvm::append_range(names, segment.modules);
    llvm::append_range(names, segment.parameters);
  }
  return names;
}

/// A name that the model has stands for itself, whatever its characters mean in a glob.
std::string patternOf(llvm::StringRef name, llvm::ArrayRef<llvm::StringRef> known) {
  if (llvm::none_of(known, [&](llvm::StringRef path) { return isWithinModule(path, name); }))
    return name.str();
  std::string pattern;
  for (char c : name) {
    if (llvm::StringRef("*?[]{}\\").contains(c))
      pattern += '\\';
    pattern += c;
  }
  return pattern;
}

void addPlace(Why &why, const std::string &placement, const std::vector<int> &devices) {
  if (llvm::none_of(why.places, [&](const Report::Segment &place) {
        return place.placement == placement && place.devices == devices;
      }))
    why.places.push_back({.placement = placement, .devices = devices});
}

std::vector<Why::Work> findWork(const plan::Plan &plan, const Report &report,
                                llvm::ArrayRef<std::string> modules) {
  const plan::Program &program = *plan.findProgram(report.program);
  Timeline timeline = simulateTimeline(plan, program, clusterOf(report));
  llvm::StringSet<> owners(llvm::from_range, modules);
  llvm::MapVector<llvm::StringRef, std::map<int, Why::Work>> byKindAndDevice;
  for (const SimulatedStep &span : timeline.steps) {
    // The first micro-batch stands for all, of which the timeline may lack some.
    if (span.microBatch > 0)
      continue;
    int64_t count = sectionOf(program, span.step) ? plan::microBatchCount(program, plan.maxBatch) : 1;
    const plan::Step &step = program.steps[span.step];
    if (!owners.contains(nameOf(step).layer))
      continue;
    std::optional<int64_t> bytes = transferredBytes(plan, program, step, plan.maxBatch);
    llvm::StringRef kind = bytes ? nameOf(std::get<plan::Collective>(step.work).kind) : "compute";
    Why::Work &work = byKindAndDevice[kind][span.device];
    work = {kind.str(), work.launches + count, work.bytes + count * bytes.value_or(0),
            work.ms + 1e3 * static_cast<double>(count) * (span.endSeconds - span.beginSeconds)};
  }
  std::vector<Why::Work> found;
  for (const auto &[kind, byDevice] : byKindAndDevice) {
    found.push_back(llvm::max_element(byDevice, [](const auto &a, const auto &b) {
                      return a.second.ms < b.second.ms;
                    })->second);
  }
  return found;
}

/// One device of each kind, starting with the one that the part is on, and then the parallel placements.
std::vector<Pin> pinsToTry(const Why &why, const Cluster &cluster) {
  std::vector<Pin> pins;
  llvm::StringSet<> kinds;
  auto addDevice = [&](int device) {
    if (kinds.insert(cluster.devices[device].name).second)
      pins.push_back({why.pattern, Pin::Device, device});
  };
  addDevice(why.places.front().devices.front());
  for (int device = 0; device < cluster.size(); ++device)
    addDevice(device);
  for (Pin::Kind kind : {Pin::DataParallel, Pin::Broadcast, Pin::ModelParallel})
    pins.push_back({why.pattern, kind});
  return pins;
}

/// Each is the outermost module all of whose layers moved.
std::vector<std::string> findMoved(const Report &before, const Report &after,
                                   llvm::ArrayRef<std::string> pinned) {
  llvm::StringMap<const Report::Layer *> earlier;
  for (const Report::Layer &layer : before.layers)
    earlier.try_emplace(layer.name, &layer);
  std::vector<llvm::StringRef> moved;
  llvm::StringSet<> seen, holdsUnmoved;
  for (const Report::Layer &layer : after.layers) {
    const Report::Layer *old = earlier.lookup(layer.name);
    if (!layer.isModule || !old || !seen.insert(layer.name).second)
      continue;
    if ((old->placement != layer.placement || old->devices != layer.devices) &&
        !llvm::is_contained(pinned, layer.name))
      moved.emplace_back(layer.name);
    else
      for (llvm::StringRef path = layer.name; holdsUnmoved.insert(path).second;)
        path = path.rsplit('.').first;
  }
  llvm::SetVector<llvm::StringRef> outermost;
  for (llvm::StringRef path : moved) {
    while (path.contains('.') && !holdsUnmoved.contains(path.rsplit('.').first))
      path = path.rsplit('.').first;
    outermost.insert(path);
  }
  return {outermost.begin(), outermost.end()};
}

} // namespace

llvm::Expected<Why> findPart(const plan::Plan &plan, const Report &report, llvm::StringRef name) {
  std::vector<llvm::StringRef> known = namesIn(report);
  Why why{.name = name.str(), .pattern = patternOf(name, known)};
  ALLOT_ASSIGN(NameGlob glob, NameGlob::create(why.pattern, "--why"));
  llvm::SetVector<llvm::StringRef> modules;
  for (const Report::Layer &layer : report.layers)
    if (layer.isModule && glob.matchesModule(layer.name)) {
      modules.insert(layer.name);
      addPlace(why, layer.placement, layer.devices);
    }
  if (modules.empty())
    for (const Report::Segment &segment : report.segments)
      for (llvm::StringRef part : llvm::concat<const std::string>(segment.parameters, segment.modules))
        if (glob.matchesParameter(part)) {
          modules.insert(llvm::is_contained(segment.modules, part) ? part : part.rsplit('.').first);
          addPlace(why, segment.placement, segment.devices);
        }
  if (why.places.empty())
    return userError(llvm::join(report.files, ", ") + ": --why " + name, "no module or parameter matches",
                     "use the model's own names, which start with: " + topLevelNames(known));
  why.modules.assign(modules.begin(), modules.end());
  why.work = findWork(plan, report, why.modules);
  return why;
}

void addAlternatives(Why &why, const Report &report, const Module &module, const CompileOptions &options) {
  if (options.cluster.size() == 1)
    return;
  std::vector<Pin> pins = pinsToTry(why, options.cluster);
  why.alternatives.resize(pins.size());
  llvm::parallelFor(0, pins.size(), [&](size_t index) {
    const Pin &pin = pins[index];
    Why::Forced &forced = why.alternatives[index];
    forced.placement =
        nameOf(pin.kind).str() + (pin.kind == Pin::Device ? ":" + llvm::itostr(pin.device) : "");
    CompileOptions pinned = options;
    pinned.pins.push_back(pin);
    llvm::Expected<Report> predicted = predict(module, pinned);
    if (!predicted) {
      forced.refusal = llvm::StringRef(llvm::toString(predicted.takeError())).split('\n').first;
      return;
    }
    forced.moved = findMoved(report, *predicted, why.modules);
    forced.report = std::move(*predicted);
  });
  // Those that fit come first, and among them the fastest.
  auto rank = [](const Why::Forced &forced) {
    return std::tuple(!forced.report, forced.report && !forced.report->fits(),
                      forced.report ? -forced.report->rowsPerSecond() : 0);
  };
  llvm::stable_sort(why.alternatives,
                    [&](const Why::Forced &a, const Why::Forced &b) { return rank(a) < rank(b); });
}

} // namespace allot
