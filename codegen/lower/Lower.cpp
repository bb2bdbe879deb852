#include "codegen/lower/Lower.h"

#include "codegen/lower/MicroBatchLoops.h"
#include "codegen/lower/ProgramLowering.h"
#include "codegen/lower/RefreshCopies.h"
#include "codegen/lower/Sections.h"
#include "codegen/lower/SetupSteps.h"
#include "codegen/memory/AssignBuffers.h"
#include "codegen/memory/Scratch.h"
#include "passes/training/Analysis.h"
#include "passes/training/MicroBatches.h"

namespace allot {
namespace {

/// No tensor may be so large that sums of sizes overflow.
llvm::Error checkSizes(const Graph &graph, int64_t batch) {
  constexpr int64_t maxTensorBytes = int64_t{1} << 46;
  for (const auto &node : graph.nodes)
    if (node->type.sizeBytes(batch) > maxTensorBytes)
      return nodeError(*node->origin,
                       "at a batch of " + llvm::Twine(batch) + ", " + node->type.whole().str() +
                           " fits in no memory",
                       "use a smaller --batch");
  return llvm::Error::success();
}

bool fitsMemory(const plan::Plan &plan, const CompileOptions &options) {
  return std::ranges::equal(peakBytes(plan), options.cluster.devices,
                            [&](int64_t peak, const DeviceModel &device) {
                              return peak <= options.memoryCapBytes.value_or(device.memoryBytes);
                            });
}

void sendAheadIfItFits(plan::Plan &plan, const CompileOptions &options) {
  std::vector<std::vector<plan::Loop>> before;
  bool hasChanged = false;
  for (plan::Program &program : plan.programs) {
    before.push_back(program.loops);
    for (plan::Loop &loop : program.loops)
      hasChanged |= sendAhead(loop);
  }
  if (!hasChanged)
    return;
  assignArenas(plan, INT_MAX);
  if (fitsMemory(plan, options))
    return;
  for (auto [program, loops] : llvm::zip_equal(plan.programs, before))
    program.loops = std::move(loops);
  assignArenas(plan, INT_MAX);
}

/// The same plan, with what it derives from the weights kept from run to run.
plan::Plan keepingWeights(plan::Plan plan, bool overlaps) {
  hoistSetupSteps(plan);
  assignArenas(plan, overlaps ? INT_MAX : 0);
  assignStore(plan);
  reserveKeptWeights(plan);
  return plan;
}

} // namespace

llvm::Expected<plan::Plan> lower(Module &module, const CompileOptions &options) {
  plan::Plan plan{
      .backend = options.cluster.backend, .maxBatch = options.batch, .precision = options.precision};
  for (const DeviceModel &device : options.cluster.devices)
    plan.deviceOrdinals.push_back(device.ordinal);
  const Graph &main = module.graphs.front();
  Store store(plan, module, main.nodes.empty() ? 0 : main.nodes.front()->group.devices.front());
  for (Graph &graph : module.graphs) {
    int64_t rows = microBatchRows(graph);
    ALLOT_TRY(checkSizes(graph, rows > 0 ? rows : options.batch));
    if (rows > 0)
      ALLOT_TRY(separateLoops(graph));
    ALLOT_ASSIGN(GraphStrides strides, assignStrides(graph, store.variableOrders, store.sizes));
    lowerGraph(graph, std::move(strides), store, options.cluster.overlaps, plan.programs);
  }
  assignArenas(plan, options.cluster.overlaps ? INT_MAX : 0);
  store.finish();
  addRefreshSteps(module, store, plan);
  assignStore(plan);
  reserveScratch(plan);
  if (onlyInfers(module) && microBatchRows(options) == 0)
    if (plan::Plan keeping = keepingWeights(plan, options.cluster.overlaps); fitsMemory(keeping, options))
      return keeping;
  if (!options.cluster.overlaps)
    return plan;
  // Where memory is short, compute had better wait for a transfer.
  if (fitsMemory(plan, options))
    sendAheadIfItFits(plan, options);
  else
    assignArenas(plan, 1);
  return plan;
}

} // namespace allot
