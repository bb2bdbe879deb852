#include "codegen/driver/Compile.h"

#include "codegen/driver/Driver.h"
#include "codegen/lower/InputBounds.h"
#include "ir/graph/RowInteraction.h"
#include "ir/support/ProgramName.h"
#include "ir/support/Units.h"
#include "passes/Pipeline.h"
#include "passes/placement/Pins.h"
#include "passes/training/Analysis.h"
#include "passes/training/Objectives.h"

#include <cmath>

namespace allot {

static bool isWanted(const Graph &graph, const CompileOptions &options) {
  std::optional<ProgramName> name = ProgramName::parse(graph.name);
  if (!name || name->kind == ProgramName::Accumulate || name->kind == ProgramName::Backward)
    return false;
  auto trainsIt = [&](const Objective &objective) {
    return objective.coversModel || objective.name == name->objective;
  };
  return name->kind != ProgramName::Train || llvm::any_of(options.objectives, trainsIt);
}

/// The first graph settles the variables' homes: one that trains, at its largest input size.
static void putMainGraphFirst(std::vector<Graph> &graphs, int64_t batch) {
  llvm::stable_sort(
      graphs, [](const Graph &a, const Graph &b) { return programKindOf(a.name) < programKindOf(b.name); });
  auto inputSize = [&](const Graph &graph) {
    double bytes = 0;
    if (withoutVariant(graph.name) == withoutVariant(graphs.front().name))
      for (Value input : graph.inputs())
        bytes += static_cast<double>(input->type.sizeBytes(batch));
    return bytes;
  };
  auto main = std::ranges::max_element(graphs, {}, inputSize);
  std::rotate(graphs.begin(), main, main + 1);
}

static llvm::Error checkPrecision(const CompileOptions &options) {
  if (options.precision == plan::Precision::Bf16 && options.cluster.backend == "cuda")
    for (const DeviceModel &device : options.cluster.devices)
      if (device.bf16Flops == 0)
        return userError(
            "--precision bf16", "the " + device.name + " has no bf16 arithmetic",
            "use fp32, or GPUs from Ampere on; in a cluster file, give the device its bf16_tflops");
  return llvm::Error::success();
}

/// Micro-batches keep a batch out of the devices' memory, but CPU devices share theirs with the caller's
/// tensors.
static llvm::Error checkBatchFitsHost(const Module &module, const CompileOptions &options) {
  if (options.cluster.backend != "cpu" || options.memoryCapBytes)
    return llvm::Error::success();
  double batchBytes = 0, hostBytes = 0;
  const Graph &main = module.graphs.front();
  for (Value input : main.inputs())
    batchBytes += static_cast<double>(input->type.sizeBytes(options.batch));
  for (const GraphOutput &output : main.outputs)
    batchBytes += static_cast<double>(output.value->type.sizeBytes(options.batch));
  for (const DeviceModel &device : options.cluster.devices)
    hostBytes += static_cast<double>(device.memoryBytes);
  if (batchBytes <= hostBytes)
    return llvm::Error::success();
  return userError(placeInModel(module, "at a batch of " + llvm::Twine(options.batch)),
                   "its inputs and outputs alone need more memory than the machine's " +
                       formatBytes(std::llround(hostBytes)),
                   "use a smaller --batch; in training, --accumulate keeps the size of an update");
}

llvm::Expected<Module> prepareModule(const Module &module, const CompileOptions &options) {
  ALLOT_TRY(checkPrecision(options));
  if (options.batch < 1)
    return userError("--batch " + llvm::Twine(options.batch), "a batch has at least one row",
                     "give a positive number");
  Module prepared = module.clone();
  std::erase_if(prepared.graphs, [&](const Graph &graph) { return !isWanted(graph, options); });
  for (const Objective &objective : options.objectives)
    if (std::string name = qualified(trainProgram, objective.name);
        !objective.coversModel && !prepared.findGraph(name))
      return userError(placeInModel(module, "the recipe's objective '" + objective.name + "'"),
                       "there is no graph '" + name + "'", "add that graph, or rename the objective");
  if (prepared.graphs.empty())
    return userError(placeInModel(module, ""), "there is no graph to compile",
                     "name the graphs @train and @infer");
  putMainGraphFirst(prepared.graphs, options.batch);
  for (const Graph &graph : prepared.graphs)
    for (const auto &node : graph.nodes)
      if (!node->group.empty())
        return nodeError(*node->origin, "this node is placed already",
                         "compile the model as it was before the pass 'place'");

  ALLOT_TRY(runStage(prepared, PipelineStage::Prepare, options, /*verifies=*/true));
  ALLOT_ASSIGN(PinTable pins, PinTable::create(options));
  ALLOT_TRY(pins.checkAllMatch(prepared));
  ALLOT_TRY(runStage(prepared, PipelineStage::Simplify, options, /*verifies=*/true));
  return prepared;
}

llvm::Expected<plan::Plan> compile(const Module &module, const CompileOptions &options) {
  ALLOT_ASSIGN(Module prepared, prepareModule(module, options));
  ALLOT_ASSIGN(plan::Plan plan, placeAndLower(prepared, options));
  ALLOT_TRY(checkBatchFitsHost(prepared, options));
  ALLOT_ASSIGN(plan.controls, initialControls(prepared, options));
  addInputBounds(prepared, plan);
  for (plan::Program &program : plan.programs)
    if (const Graph *graph = prepared.findGraph(program.name))
      if (Value node = findRowInteraction(*graph))
        program.rowsInteractAt = node->origin->str();
  if (options.trains()) {
    const Objective &first = options.objectives.front();
    plan.labelSmoothing = first.loss.labelSmoothing;
    plan.classWeights = first.loss.classWeights;
  }
  return plan;
}

} // namespace allot
