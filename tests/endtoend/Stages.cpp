#include "tests/endtoend/Stages.h"

#include "codegen/driver/Compile.h"
#include "codegen/lower/Lower.h"
#include "ir/graph/Layout.h"
#include "ir/graph/Ops.h"
#include "ir/graph/Rewrite.h"
#include "passes/Pipeline.h"
#include "passes/training/Objectives.h"

namespace allot::test {
namespace {

/// A source goes with its first user, and a later result with its node.
std::vector<int> chunksOf(const Graph &graph, int chunkCount) {
  std::vector<int> chunks;
  for (const auto &node : graph.nodes)
    chunks.push_back(node->is(ops::result) ? chunks[node->inputs[0]->id]
                                           : node->id * chunkCount / static_cast<int>(graph.nodes.size()));
  for (auto [node, users] : llvm::zip_equal(graph.nodes, graph.users()))
    if (node->inputs.empty() && !users.empty())
      chunks[node->id] = chunks[users.front()->id];
  return chunks;
}

llvm::Error dealToStages(Module &module, const Staging &staging, int width) {
  auto onStage = [&](DeviceGroup group, int stage) {
    for (int &device : group.devices)
      device = device % width + stage * width;
    return group;
  };
  llvm::StringMap<int> homes;
  for (Graph &graph : module.graphs) {
    std::vector<int> chunks = chunksOf(graph, staging.stageCount * staging.interleave);
    ALLOT_TRY(rewrite(graph, [&](Builder &b, const Node &node, llvm::ArrayRef<Value> inputs) {
      int stage = chunks[node.id] % staging.stageCount;
      if (node.op->kind == OpKind::Access) {
        stage = homes.try_emplace(node.symbol(), stage).first->second;
        module.findVariable(node.symbol())->group = onStage(node.group, stage);
      }
      llvm::SmallVector<Value, 4> operands;
      for (Value input : inputs)
        operands.push_back(convert(b, input, Layout::of(input->type, input->group),
                                   Layout::of(input->type, onStage(input->group, stage))));
      b.setGroup(onStage(node.group, stage));
      return copyNode(b, node, operands);
    }));
  }
  return llvm::Error::success();
}

} // namespace

llvm::Expected<plan::Plan> Staging::compile(const Module &module, CompileOptions options) const {
  int width = options.cluster.size();
  ALLOT_ASSIGN(Module prepared, prepareModule(module, options));
  Module placed = prepared.clone();
  CompileOptions forOneStage = options;
  forOneStage.microBatch.reset();
  forOneStage.sharding.reset();
  ALLOT_TRY(runPasses(placed, {"place"}, forOneStage));
  ALLOT_TRY(dealToStages(placed, *this, width));
  options.cluster = clusterOf(width * stageCount, describesGpus);
  ALLOT_TRY(runStage(placed, PipelineStage::Finish, options, /*verifies=*/true));
  ALLOT_ASSIGN(plan::Plan plan, lower(placed, options));
  ALLOT_ASSIGN(plan.controls, initialControls(prepared, options));
  return plan;
}

} // namespace allot::test
