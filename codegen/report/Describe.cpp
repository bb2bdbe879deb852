#include "codegen/report/Describe.h"

#include "codegen/report/Layers.h"
#include "codegen/report/Memory.h"
#include "codegen/simulate/Extrapolation.h"
#include "codegen/simulate/Simulate.h"
#include "ir/cluster/ClusterFile.h"
#include "ir/graph/Layout.h"
#include "ir/graph/Ops.h"
#include "ir/plan/Loops.h"
#include "ir/plan/Printer.h"
#include "ir/support/ProgramName.h"
#include "passes/memory/Blocks.h"
#include "passes/training/Analysis.h"

#include <llvm/ADT/StringSet.h>
#include <llvm/Support/MathExtras.h>
#include <llvm/Support/Path.h>

#include <cmath>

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

std::map<std::string, int> countCollectives(const plan::Program &program, int64_t batch) {
  using enum plan::CollectiveKind;
  std::map<std::string, int> counts;
  for (int kind = static_cast<int>(Broadcast); kind < plan::collectiveKindCount; ++kind)
    counts[nameOf(static_cast<plan::CollectiveKind>(kind)).str()] = 0;
  auto count = [&](int begin, int end, int64_t times) {
    for (const plan::Step &step : llvm::ArrayRef(program.steps).slice(begin, end - begin))
      if (const auto *collective = std::get_if<plan::Collective>(&step.work);
          collective && collective->kind != Local) {
        int &total =
            counts[nameOf(collective->kind == Broadcast && !collective->movesParameters ? Copy
                                                                                        : collective->kind)
                       .str()];
        total = static_cast<int>(std::min<int64_t>(total + times, INT_MAX));
      }
  };
  count(0, static_cast<int>(program.steps.size()), 1);
  for (const plan::Loop &loop : program.loops)
    count(loop.begin(), loop.end(), plan::microBatchCount(program, batch) - 1);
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

/// The runs of one step: with accumulation, all but the last only add to the gradients.
class StepRuns {
public:
  StepRuns(const plan::Plan &plan, int64_t accumulation) : main(wholeStepOf(plan, joined)), runs{{&main, 1}} {
    ProgramName name = ProgramName::parse(main.name).value_or(ProgramName());
    name.kind = ProgramName::Accumulate;
    if (const plan::Program *adding = plan.findProgram(name.str()); adding && accumulation > 1)
      runs.emplace_back(adding, static_cast<double>(accumulation - 1));
  }

  /// Only its `seconds`, `loads` and `standIns` are set.
  Timeline simulate(const plan::Plan &plan, const Cluster &cluster,
                    std::optional<plan::Precision> whatIf) const {
    Timeline whole{.loads = std::vector<DeviceLoad>(plan.deviceCount())};
    for (auto [program, count] : llvm::reverse(runs)) {
      Timeline one = allot::simulate(plan, *program, cluster, whatIf);
      whole.seconds += count * one.seconds;
      for (auto [sum, load] : llvm::zip(whole.loads, one.loads))
        sum.add(load, count);
      whole.standIns = std::move(one.standIns);
    }
    return whole;
  }

private:
  std::optional<plan::Program> joined;

public:
  const plan::Program &main;
  std::vector<std::pair<const plan::Program *, double>> runs;
};

/// The same steps in a faster arithmetic, if any device has it.
void addEstimate(Report &report, const plan::Plan &plan, const Cluster &cluster, plan::Precision arithmetic,
                 double DeviceModel::*rate) {
  if (llvm::none_of(report.usedDevices(), [&](int device) { return cluster.devices[device].*rate > 0; }))
    return;
  StepRuns step(plan, report.accumulation);
  Timeline timeline = step.simulate(plan, cluster, arithmetic);
  report.variants.push_back({.name = nameOf(arithmetic).str(),
                             .stepMs = 1e3 * timeline.seconds,
                             .computeMs = 1e3 * busiestOf(timeline).computeSeconds,
                             .extrapolated = findExtrapolations(plan, step.main, cluster, arithmetic)});
}

/// A product has one more of its size for each operand that takes a gradient.
double flopsOf(const Module &module, const Graph &graph, int64_t batch) {
  std::vector<bool> isActive =
      isDifferentiated(graph.name) ? findActiveNodes(module, graph) : std::vector<bool>(graph.nodes.size());
  double flops = 0;
  for (const auto &node : graph.nodes)
    if (node->op->isLibraryCall()) {
      Cost cost = node->op->cost(*node);
      auto gradientCount = llvm::count_if(
          node->inputs, [&](Value input) { return isActive[node->id] && isActive[input->id]; });
      flops += static_cast<double>(cost.points.at(batch) * (1 + std::min<int64_t>(gradientCount, 2))) *
               cost.flopsPerPoint;
    }
  return flops;
}

/// A model takes tokens if its first input has integers, in rows of one length.
int64_t tokensPerRowOf(const Graph &graph) {
  for (Value input : graph.inputs())
    if (!isControlInput(input->symbol()))
      return input->type.rank() == 2 && input->type.element == ElementType::I64
                 ? input->type.dim(1).size.at(1)
                 : 0;
  return 0;
}

bool scattersAlongSequence(const Node &node) {
  if (!node.is(ops::convert) || node.type.rank() != 3)
    return false;
  Sharing within = targetLayout(node).within;
  return sourceLayout(node).within.isPartial() && within.isSplit() && within.axis == 1;
}

/// For a free placement whose layers all came out alike.
std::optional<Strategy> degreesOfSegments(llvm::ArrayRef<Report::Segment> segments) {
  auto isAlike = [&](const Report::Segment &other) {
    const Report::Segment &first = segments.front();
    return other.placement == first.placement && other.devices == first.devices &&
           other.columns == first.columns;
  };
  if (segments.empty() || !llvm::all_of(segments, isAlike) || segments.front().placement == "broadcast")
    return std::nullopt;
  const Report::Segment &all = segments.front();
  int count = static_cast<int>(all.devices.size());
  int tensor = all.placement != "model-parallel" ? 1 : (all.columns > 1 ? all.columns : count);
  return Strategy{.kind = Strategy::Degrees, .data = count / tensor, .tensor = tensor};
}

/// A stage's modules are its blocks, and the layers outside all blocks.
std::vector<Report::Stage> findStages(const Graph &graph, llvm::ArrayRef<Report::Layer> layers,
                                      const Mesh &mesh) {
  std::vector<Block> blocks = findBlocks(graph);
  std::vector<Report::Stage> stages;
  for (const DeviceGroup &group : mesh.stages)
    stages.push_back({.devices = {group.devices.begin(), group.devices.end()}});
  for (const Report::Layer &layer : layers) {
    auto stage = std::ranges::find(stages, layer.devices, &Report::Stage::devices);
    if (stage == stages.end() || !layer.isModule)
      continue;
    auto block =
        llvm::find_if(blocks, [&](const Block &each) { return isWithinModule(layer.name, each.name); });
    const std::string &name = block == blocks.end() ? layer.name : block->name;
    if ((block != blocks.end() || layer.parameterBytes > 0 || layer.op == ops::matmul.name) &&
        !llvm::is_contained(stage->modules, name))
      stage->modules.push_back(name);
  }
  return stages;
}

double peakFlopsOf(const DeviceModel &device, plan::Precision precision) {
  if (precision == plan::Precision::Fp32)
    return device.fp32Flops;
  return std::max(
      {device.fp32Flops, device.tf32Flops, precision == plan::Precision::Bf16 ? device.bf16Flops : 0});
}

} // namespace

bool takesBatchStatistics(const Graph &graph) {
  return llvm::any_of(graph.nodes, [](const auto &node) {
    return node->is(ops::moment) && !node->type.elementCount().hasBatch() &&
           node->inputType(0).elementCount().hasBatch();
  });
}

void describeSettings(Report &report, const Module &module, const CompileOptions &options) {
  const Graph &graph = module.graphs.front();
  report.program = graph.name;
  report.loss = options.trains() ? nameOf(options.objectives.front().loss) : "";
  report.cluster = options.cluster.spec;
  report.precision = plan::nameOf(options.precision);
  report.batchNorm = options.perDeviceBatchNorm ? "per-device" : "global";
  report.hasBatchNorm = takesBatchStatistics(graph);
  report.batch = options.batch;
  report.accumulation = hasBackwardPass(graph.name) ? options.accumulation : 1;
  report.tokensPerRow = tokensPerRowOf(graph);
  report.flops = flopsOf(module, graph, options.batch) * static_cast<double>(report.accumulation);
  report.devices.clear();
  for (auto [id, device] : llvm::enumerate(options.cluster.devices))
    report.devices.push_back(
        {.id = static_cast<int>(id), .capacityBytes = options.memoryCapBytes.value_or(device.memoryBytes)});
}

Report::Degrees describeDegrees(const Graph &graph, const CompileOptions &options) {
  const Strategy &strategy = options.strategy;
  auto replicaRows = static_cast<int64_t>(llvm::divideCeil(options.batch, strategy.data));
  int64_t rows = std::min(replicaRows, options.microBatch.value_or(replicaRows));
  Report::Degrees degrees{
      .data = strategy.data,
      .tensor = strategy.tensor,
      .pipeline = strategy.pipeline,
      .interleave = strategy.pipeline > 1 ? static_cast<int>(options.interleave.value_or(1)) : 1,
      .shard = nameOf(strategy.data > 1 ? options.sharding.value_or(Sharding::None) : Sharding::None).str(),
      .microBatch = rows,
      .microBatches = static_cast<int64_t>(llvm::divideCeil(replicaRows, rows))};
  if (!isDifferentiated(graph.name))
    return degrees;
  for (const Block &block : findBlocks(graph)) {
    auto own = options.blockRecomputation.find(block.name);
    Recomputation mode = own == options.blockRecomputation.end()
                             ? options.recomputation.value_or(Recomputation::None)
                             : own->second;
    ++degrees.blocks;
    degrees.selectiveBlocks += mode == Recomputation::Selective;
    degrees.fullBlocks += mode == Recomputation::Full;
  }
  return degrees;
}

void describePlacement(Report &report, const Module &module, const CompileOptions &options,
                       const Mesh *mesh) {
  const Graph &graph = module.graphs.front();
  Segmentation segmentation = segmentGraph(module, graph, options.batch);
  report.files = findFiles(graph);
  report.layers = findLayers(graph, segmentation, options.batch);
  report.segments = std::move(segmentation.segments);
  if (mesh && options.pins.empty()) {
    report.degrees = describeDegrees(graph, options);
  } else if (std::optional<Strategy> degrees = degreesOfSegments(report.segments)) {
    CompileOptions settled = options;
    settled.strategy = *degrees;
    if (degrees->tensor == 1 && llvm::any_of(report.segments, std::mem_fn(&Report::Segment::shardedBytes)))
      settled.sharding = options.sharding.value_or(Sharding::Optimizer);
    report.degrees = describeDegrees(graph, settled);
  }
  if (report.degrees && report.degrees->tensor > 1)
    report.degrees->splitsSequence =
        llvm::any_of(llvm::make_pointee_range(graph.nodes), scattersAlongSequence);
  if (mesh && mesh->stages.size() > 1)
    report.stages = findStages(graph, report.layers, *mesh);
  addSegmentsOfOtherGraphs(report, module, options.batch);
}

void describePlan(Report &report, const plan::Plan &plan, const CompileOptions &options) {
  StepRuns step(plan, report.accumulation);
  Timeline timeline = step.simulate(plan, options.cluster, std::nullopt);
  report.stepMs = 1e3 * timeline.seconds;
  const DeviceLoad &busiest = busiestOf(timeline);
  report.computeMs = 1e3 * busiest.computeSeconds;
  report.launches = std::llround(busiest.launches);
  report.bytesMoved = std::llround(busiest.bytesMoved);
  for (Report::Stage &stage : report.stages) {
    stage.computeMs = 1e3 * timeline.loads[stage.devices.front()].computeSeconds;
    stage.bubbleMs = 1e3 * timeline.loads[stage.devices.front()].bubbleSeconds;
  }
  report.extrapolated = findExtrapolations(plan, step.main, options.cluster);
  report.collectives = countCollectives(step.main, plan.maxBatch);
  describeMemory(report.devices, plan, step.main, timeline.standIns);
  report.peakFlopsPerSecond = 0;
  for (int device : report.usedDevices())
    report.peakFlopsPerSecond += peakFlopsOf(options.cluster.devices[device], options.precision);
}

void finishReport(Report &report, plan::Plan &plan, const CompileOptions &options) {
  report.programs.clear();
  for (const plan::Program &program : plan.programs) {
    bool isTheStep = &program == plan.programs.data() && report.accumulation == 1 &&
                     programKindOf(program.name) != ProgramName::Forward;
    report.programs.push_back(
        {program.name, isTheStep ? report.stepMs : 1e3 * simulate(plan, program, options.cluster).seconds});
  }
  StepRuns step(plan, report.accumulation);
  for (auto [program, count] : step.runs)
    for (const auto &[link, bytes] : bytesOnLinks(plan, *program, options.cluster))
      report.linkBytes[link] += std::llround(count * bytes);
  if (plan.precision == plan::Precision::Fp32)
    addEstimate(report, plan, options.cluster, plan::Precision::Tf32, &DeviceModel::tf32Flops);
  if (plan.precision != plan::Precision::Bf16)
    addEstimate(report, plan, options.cluster, plan::Precision::Bf16, &DeviceModel::bf16Flops);
  report.machine = toJson(options.cluster);
  plan.report = toJson(report);
}

} // namespace allot
