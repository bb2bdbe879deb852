#include "codegen/report/Describe.h"

#include "codegen/memory/Scratch.h"
#include "codegen/report/Layers.h"
#include "codegen/simulate/Extrapolation.h"
#include "codegen/simulate/Simulate.h"
#include "ir/cluster/ClusterFile.h"
#include "ir/graph/Ops.h"
#include "ir/plan/Printer.h"
#include "ir/support/ProgramName.h"

#include <llvm/ADT/StringSet.h>
#include <llvm/Support/Path.h>

namespace allot {
namespace {

std::vector<std::string> findFiles(const Graph &graph) {
  std::vector<std::string> files;
  for (const auto &node : graph.nodes)
    if (llvm::StringRef name = llvm::sys::path::filename(node->origin->file);
        !name.empty() && !llvm::is_contained(files, name))
      files.push_back(name.str());
  return files;
}

bool listsModule(const Report &report, llvm::StringRef path) {
  return llvm::any_of(report.segments, [&](const Report::Segment &segment) {
    return llvm::any_of(segment.modules,
                        [&](llvm::StringRef listed) { return isWithinModule(path, listed); });
  });
}

/// Another objective may train a part of the model that the main graph never runs.
void addSegmentsOfOtherGraphs(Report &report, const Module &module, int64_t batch) {
  llvm::StringSet<> listed;
  for (const Report::Segment &segment : report.segments)
    listed.insert_range(segment.parameters);
  auto isNewParameter = [&](const std::unique_ptr<Node> &node) {
    return node->is(ops::read) && module.findVariable(node->symbol())->role == VariableRole::Parameter &&
           !listed.contains(node->symbol());
  };
  for (const Graph &graph : module.graphs) {
    if (llvm::none_of(graph.nodes, isNewParameter))
      continue;
    for (const Report::Segment &other : segmentGraph(module, graph, batch).segments) {
      Report::Segment added{.placement = other.placement, .devices = other.devices, .columns = other.columns};
      for (const std::string &name : other.parameters)
        if (listed.insert(name).second)
          addParameter(added, *module.findVariable(name));
      llvm::copy_if(other.modules, std::back_inserter(added.modules),
                    [&](llvm::StringRef path) { return !listsModule(report, path); });
      if (!added.parameters.empty())
        report.segments.push_back(std::move(added));
    }
  }
}

std::map<std::string, int> countCollectives(const plan::Program &program) {
  using enum plan::CollectiveKind;
  std::map<std::string, int> counts;
  for (int kind = static_cast<int>(Broadcast); kind < plan::collectiveKindCount; ++kind)
    counts[nameOf(static_cast<plan::CollectiveKind>(kind)).str()] = 0;
  for (const plan::Step &step : program.steps)
    if (const auto *collective = std::get_if<plan::Collective>(&step.work);
        collective && collective->kind != Local)
      ++counts[nameOf(collective->kind == Broadcast && !collective->movesParameters ? Copy : collective->kind)
                   .str()];
  return counts;
}

const DeviceLoad &busiestOf(const Timeline &timeline) {
  return *std::ranges::max_element(timeline.loads, {}, &DeviceLoad::computeSeconds);
}

/// The main program, with the steps of its `backward` one if it has that. `joined` may hold the result.
const plan::Program &wholeStepOf(const plan::Plan &plan, std::optional<plan::Program> &joined) {
  const plan::Program &main = plan.programs.front();
  if (programKindOf(main.name) != ProgramName::Forward)
    return main;
  const plan::Program &backward = plan.programs[1];
  llvm::append_range(joined.emplace(main).steps, backward.steps);
  llvm::append_range(joined->inputs, backward.inputs);
  llvm::append_range(joined->outputs, backward.outputs);
  return *joined;
}

/// The same steps in a faster arithmetic, if any device has it.
void addEstimate(Report &report, const plan::Plan &plan, const Cluster &cluster, plan::Precision arithmetic,
                 double DeviceModel::*rate) {
  if (llvm::none_of(report.usedDevices(), [&](int device) { return cluster.devices[device].*rate > 0; }))
    return;
  std::optional<plan::Program> joined;
  const plan::Program &main = wholeStepOf(plan, joined);
  Timeline timeline = simulateTimeline(plan, main, cluster, arithmetic);
  report.variants.push_back({.name = nameOf(arithmetic).str(),
                             .stepMs = 1e3 * timeline.seconds,
                             .computeMs = 1e3 * busiestOf(timeline).computeSeconds,
                             .extrapolated = findExtrapolations(plan, main, cluster, arithmetic)});
}

} // namespace

void describePlacement(Report &report, const Module &module, const Graph &graph, int64_t batch) {
  Segmentation segmentation = segmentGraph(module, graph, batch);
  report.files = findFiles(graph);
  report.layers = findLayers(graph, segmentation, batch);
  report.segments = std::move(segmentation.segments);
  addSegmentsOfOtherGraphs(report, module, batch);
}

void describePlan(Report &report, const plan::Plan &plan, const CompileOptions &options) {
  std::optional<plan::Program> joined;
  const plan::Program &main = wholeStepOf(plan, joined);
  report.program = main.name;
  report.loss = options.loss ? nameOf(*options.loss) : "";
  report.cluster = options.cluster.spec;
  report.precision = plan::nameOf(options.precision);
  report.batchNorm = options.perDeviceBatchNorm ? "per-device" : "global";
  report.batch = options.batch;
  Timeline timeline = simulateTimeline(plan, main, options.cluster);
  report.stepMs = 1e3 * timeline.seconds;
  const DeviceLoad &busiest = busiestOf(timeline);
  report.computeMs = 1e3 * busiest.computeSeconds;
  report.launches = busiest.launches;
  report.bytesMoved = static_cast<int64_t>(busiest.bytesMoved);
  report.extrapolated = findExtrapolations(plan, main, options.cluster);
  report.collectives = countCollectives(main);
  report.devices.clear();
  for (auto [id, peak] : llvm::enumerate(peakBytes(plan)))
    report.devices.push_back({static_cast<int>(id), peak,
                              options.memoryCapBytes.value_or(options.cluster.devices[id].memoryBytes)});
}

void finishReport(Report &report, plan::Plan &plan, const CompileOptions &options) {
  report.programs.clear();
  for (const plan::Program &program : plan.programs)
    report.programs.push_back({program.name, 1e3 * simulate(plan, program, options.cluster)});
  if (plan.precision == plan::Precision::Fp32)
    addEstimate(report, plan, options.cluster, plan::Precision::Tf32, &DeviceModel::tf32Flops);
  if (plan.precision != plan::Precision::Bf16)
    addEstimate(report, plan, options.cluster, plan::Precision::Bf16, &DeviceModel::bf16Flops);
  report.machine = toJson(options.cluster);
  plan.report = toJson(report);
}

} // namespace allot
