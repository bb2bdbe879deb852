#include "codegen/driver/Replicas.h"

#include "codegen/driver/CandidateSearch.h"
#include "ir/graph/Ops.h"
#include "ir/graph/RowInteraction.h"

namespace allot {
namespace {

/// Replicas run as one larger batch, which gives each its own result only if this holds.
bool hasIndependentRows(const Graph &graph) {
  auto hasRows = [](const GraphOutput &output) { return output.value->type.elementCount().hasBatch(); };
  auto isRandom = [](const auto &node) { return node->is(ops::random) || node->is(ops::dropout); };
  return llvm::all_of(graph.outputs, hasRows) && llvm::none_of(graph.nodes, isRandom) &&
         !findRowInteraction(graph);
}

} // namespace

llvm::Expected<int> chooseReplicas(const Module &module, const CompileOptions &options) {
  if (options.goal != InferenceGoal::Throughput)
    return 1;
  if (options.trains())
    return userError("--objective throughput", "it is for inference, and this plan trains",
                     "leave out --objective, or --loss");
  int deviceCount = options.cluster.size();
  if (deviceCount == 1 || options.strategy.kind != Strategy::Auto || !options.pins.empty())
    return 1;
  bool isIndependent = llvm::all_of(module.graphs, hasIndependentRows);
  if (!isIndependent)
    return 1;
  int best = 1;
  double bestRate = 0;
  for (int replicas = 1; replicas <= deviceCount; ++replicas) {
    if (deviceCount % replicas != 0)
      continue;
    CompileOptions together = options;
    together.batch *= replicas;
    CandidateSearch search(module, together,
                           replicas == 1 ? searchSpaces(options)
                                         : std::vector{replicaSpace(options, replicas)});
    ALLOT_ASSIGN(Candidate winner, search.run(/*reportsBaselines=*/false));
    if (double rate = replicas / winner.report.stepMs; winner.fits() && rate > bestRate) {
      best = replicas;
      bestRate = rate;
    }
  }
  return best;
}

} // namespace allot
