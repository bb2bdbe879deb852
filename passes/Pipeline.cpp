#include "passes/Pipeline.h"

#include "ir/graph/Ops.h"
#include "ir/graph/Verifier.h"
#include "ir/support/ProgramName.h"
#include "passes/Passes.h"

#include <llvm/ADT/StringExtras.h>

namespace allot {
namespace {

bool always(const Module &, const CompileOptions &) { return true; }
bool bySearch(const Module &, const CompileOptions &) { return false; }
bool hasLoss(const Module &, const CompileOptions &options) { return options.trains(); }
bool merges(const Module &, const CompileOptions &options) { return options.mergeRegions; }
bool shardsWeights(const Module &, const CompileOptions &options) {
  return options.sharding == Sharding::Full;
}
bool isMixed(const Module &, const CompileOptions &options) {
  return options.precision == plan::Precision::Bf16;
}
bool hasMicroBatches(const Module &, const CompileOptions &options) { return options.microBatch.has_value(); }
bool isForGpus(const Module &, const CompileOptions &options) { return options.cluster.backend == "cuda"; }
/// The joined weights wait for the backward pass, which a plan that saves memory cannot afford.
bool mergesProducts(const Module &module, const CompileOptions &options) {
  return isForGpus(module, options) &&
         options.recomputation.value_or(Recomputation::None) == Recomputation::None &&
         options.blockRecomputation.empty() && options.strategy.kind != Strategy::Degrees &&
         options.sharding.value_or(Sharding::None) == Sharding::None && !options.microBatch;
}
bool trainsMixed(const Module &module, const CompileOptions &options) {
  return hasLoss(module, options) && isMixed(module, options);
}
bool hasGradients(const Module &module, const CompileOptions &) {
  return llvm::any_of(module.graphs, [](const Graph &graph) { return isDifferentiated(graph.name); });
}
template <const OpDef &Op> bool has(const Module &module, const CompileOptions &) {
  return llvm::any_of(module.graphs, [](const Graph &graph) {
    return llvm::any_of(graph.nodes, [](const std::unique_ptr<Node> &node) { return node->is(Op); });
  });
}

struct Entry {
  PipelineStage stage;
  bool (*isWanted)(const Module &, const CompileOptions &);
  Pass pass;
};

using enum PipelineStage;
constexpr Pass simplifyPass{"simplify", "fold views and identities, share equal nodes, drop dead ones",
                            simplify};
constexpr Entry pipeline[] = {
    {Prepare, always, {"freeze", "mark the parameters that --freeze matches", freeze}},
    {Prepare, always, {"widen-weights", "hold two-byte weights that are trained in f32", widenWeights}},
    {Prepare, hasLoss, {"add-loss", "make the loss the training graph's one output", addLoss}},
    {Simplify, always, simplifyPass},
    {Simplify,
     has<ops::softmax>,
     {"find-attention", "replace each chain of matmul, masks, softmax and matmul by one op", findAttention}},
    {Simplify, has<ops::attention>, simplifyPass},
    {Simplify, always, {"find-gelu", "make one op of each spelling of GELU's tanh form", findGelu}},
    {Simplify, bySearch, {"place", "give each node its devices and layout, with conversions between", place}},
    {FormSegments,
     always,
     {"form-regions", "wrap each parallel module with its own scatter, broadcast and gather", formRegions}},
    {FormSegments,
     merges,
     {"merge-regions", "join neighbouring regions into segments with one broadcast each", mergeRegions}},
    {Finish,
     always,
     {"partition", "expand composites into local ops and the collectives that they need", partition}},
    {Finish,
     mergesProducts,
     {"merge-products", "compute queries, keys and values as one product", mergeProducts}},
    {Finish,
     hasMicroBatches,
     {"split-batch", "with --micro-batch, make the batch stand for one micro-batch", splitBatch}},
    {Finish,
     hasGradients,
     {"differentiate", "add the backward pass of each training or forward graph", differentiate}},
    {Finish,
     hasGradients,
     {"recompute", "compute the activations of chosen blocks again in the backward pass", recompute}},
    {Finish,
     shardsWeights,
     {"regather", "gather sharded weights a block ahead, and again for the backward pass", regather}},
    {Finish,
     hasMicroBatches,
     {"sum-micro-batches", "add up the micro-batches' terms of the loss and the gradients", sumMicroBatches}},
    {Finish, hasLoss, {"add-optimizer", "turn the gradients into updates", addOptimizer}},
    {Finish, always, simplifyPass},
    {Finish,
     hasLoss,
     {"update-rows", "under plain SGD, update only the rows of a table that were used", updateRows}},
    {Finish,
     hasGradients,
     {"tune-batch-norm", "make BatchNorm's backward pass load and sum less", tuneBatchNorm}},
    {Finish,
     always,
     {"pack-statistics", "all-reduce the statistics of parallel branches together", packStatistics}},
    {Finish, always, {"fold-scales", "for inference, fold BatchNorm into the weights before it", foldScales}},
    {Finish, isForGpus, {"pad-matmuls", "align the rows of large products for tensor cores", padMatmuls}},
    {Finish,
     isMixed,
     {"mix-precision", "with --precision bf16, multiply, store and send in bf16", mixPrecision}},
    {Finish, isMixed, simplifyPass},
    {Finish,
     trainsMixed,
     {"keep-weight-copies", "let the update write each weight's bf16 copy", keepWeightCopies}},
};

llvm::Error run(const Pass &pass, Module &module, const CompileOptions &options, bool verifies) {
  ALLOT_TRY(pass.run(module, options));
  if (llvm::Error error = verifies ? verify(module) : llvm::Error::success())
    return internalError("after " + pass.name + ": " + llvm::toString(std::move(error)));
  return llvm::Error::success();
}

} // namespace

llvm::ArrayRef<Pass> allPasses() {
  static const std::vector<Pass> passes = [] {
    std::vector<Pass> distinct;
    for (const Entry &entry : pipeline)
      if (std::ranges::find(distinct, entry.pass.name, &Pass::name) == distinct.end())
        distinct.push_back(entry.pass);
    return distinct;
  }();
  return passes;
}

llvm::Error runStage(Module &module, PipelineStage stage, const CompileOptions &options, bool verifies) {
  for (const Entry &entry : pipeline)
    if (entry.stage == stage && entry.isWanted(module, options))
      ALLOT_TRY(run(entry.pass, module, options, verifies));
  return llvm::Error::success();
}

llvm::Error runPasses(Module &module, llvm::ArrayRef<llvm::StringRef> names, const CompileOptions &options) {
  for (llvm::StringRef name : names) {
    const Pass *pass = llvm::find_if(allPasses(), [&](const Pass &known) { return known.name == name; });
    if (pass == allPasses().end())
      return userError(
          "--passes", "there is no pass '" + name + "'",
          "use " +
              llvm::join(llvm::map_range(allPasses(), [](const Pass &known) { return known.name; }), ", "));
    ALLOT_TRY(run(*pass, module, options, /*verifies=*/true));
  }
  return llvm::Error::success();
}

llvm::Expected<std::vector<Graph *>> findTrainGraphs(Module &module) {
  std::vector<Graph *> graphs;
  for (Graph &graph : module.graphs)
    if (programKindOf(graph.name) == ProgramName::Train)
      graphs.push_back(&graph);
  if (graphs.empty() || llvm::any_of(graphs, [](const Graph *graph) { return graph->outputs.empty(); }))
    return userError("", "there is no graph @train with an output", "name the graph to be trained @train");
  return graphs;
}

} // namespace allot
