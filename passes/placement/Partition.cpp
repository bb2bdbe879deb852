#include "ir/graph/Ops.h"
#include "ir/graph/Rewrite.h"
#include "passes/Passes.h"
#include "passes/training/Analysis.h"

namespace allot {

/// Whether the node sums the log-probabilities that a mask picks from each row, as cross-entropy does.
static bool picksLogProbabilities(const Node &node) {
  if (!node.is(ops::reduce) || node.attributes.text("kind") != "sum" ||
      !node.inputs[0]->is(ops::elementwise(ScalarOp::Select)))
    return false;
  Value scores = node.inputs[0]->inputs[1];
  std::optional<Scalar> others = ops::splatValue(node.inputs[0]->inputs[2]);
  return others && others->toReal() == 0 && scores->is(ops::softmax) && scores->attributes.has("log") &&
         node.attributes.ints("axes") == llvm::ArrayRef(scores->attributes.integer("axis"));
}

/// The expanded log-softmax is the shifted logits less the logarithm of each row's sum. Subtracting that
/// after the pick saves a pass over the logits in each direction.
static Value pickBeforeNormalizing(Builder &b, Value masked, llvm::ArrayRef<int64_t> axes) {
  Value isPicked = masked->inputs[0], shifted = masked->inputs[1]->inputs[0],
        spread = masked->inputs[1]->inputs[1];
  Value count = b.sum(b.cast(isPicked, ElementType::F32), axes),
        picked = b.sum(b.mask(isPicked, shifted), axes);
  Value picksAny = b.less(b.splatLike(count, 0), count);
  return b.sub(picked, b.mask(picksAny, b.mul(count, spread->inputs[0])));
}

llvm::Error partition(Module &module, const CompileOptions &options) {
  for (Graph &graph : module.graphs) {
    for (const auto &node : graph.nodes) {
      if (options.perDeviceBatchNorm && node->is(ops::normalize) &&
          beforeConversions(node->inputs[1])->is(ops::moment))
        node->attributes.setInteger("per_device", 1);
      if (options.microBatch && node->is(ops::moment))
        node->attributes.setInteger("micro_batched", 1);
    }
    ALLOT_TRY(rewrite(graph, [](Builder &b, const Node &node, llvm::ArrayRef<Value> inputs) -> Value {
      if (picksLogProbabilities(node))
        return pickBeforeNormalizing(b, inputs[0], node.attributes.ints("axes"));
      return node.op->expand ? node.op->expand(b, node, inputs) : nullptr;
    }));
  }
  return llvm::Error::success();
}

} // namespace allot
