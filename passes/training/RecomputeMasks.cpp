// A ReLU's gradient is masked by its result. After BatchNorm, whose backward kernels read its input anyway,
// the mask is cheaper to compute from that input than to load.
#include "ir/graph/Ops.h"
#include "passes/Passes.h"
#include "passes/training/Analysis.h"

namespace allot {

/// Whether `value` is one tensor less a statistic of the data, with any scales and shifts.
static bool isNormalized(Value value, const std::vector<bool> &isWeight) {
  auto is = [&](ScalarOp op) { return value->is(ops::elementwise(op)); };
  while ((is(ScalarOp::Add) || is(ScalarOp::Mul)) && value->inputs[1]->is(ops::broadcast))
    value = value->inputs[0];
  return is(ScalarOp::Sub) && value->inputs[1]->is(ops::broadcast) &&
         !isWeight[value->inputs[1]->inputs[0]->id];
}

llvm::Error recomputeMasks(Module &module, const CompileOptions &) {
  for (Graph &graph : module.graphs) {
    std::vector<bool> isWeight = findWeightNodes(graph);
    for (const auto &node : graph.nodes) {
      if (!node->is(ops::elementwise(ScalarOp::Less)) || !node->inputs[1]->is(ops::relu))
        continue;
      std::optional<Scalar> bound = ops::splatValue(node->inputs[0]);
      if (Value before = node->inputs[1]->inputs[0];
          bound && bound->toReal() == 0 && isNormalized(before, isWeight))
        node->inputs[1] = before;
    }
  }
  return llvm::Error::success();
}

} // namespace allot
