#include "codegen/lower/Accumulators.h"

namespace allot {

static ReduceKind kindOf(const Node &node) {
  return parseReduceKind(node.attributes.text("kind")).value_or(ReduceKind::Sum);
}

void accumulateInPlace(plan::Kernel &kernel, const Node &node, plan::BufferId total) {
  ScalarOp op = ScalarOp::Add;
  if (kindOf(node) != ReduceKind::Sum)
    op = kindOf(node) == ReduceKind::Max ? ScalarOp::Max : ScalarOp::Min;
  ElementType type = node.type.element;
  for (plan::Store &store : kernel.stages.back().stores) {
    if (kernel.operands[store.access.operand].buffer != total)
      continue;
    int old = static_cast<int>(kernel.instructions.size());
    kernel.instructions.push_back({.kind = plan::Instruction::Load, .type = type, .access = store.access});
    kernel.instructions.push_back(
        {.kind = plan::Instruction::Apply, .type = type, .op = op, .arguments = {old, store.value}});
    store.value = old + 1;
  }
}

plan::Kernel startOfAccumulation(const Node &node, plan::BufferId total, SizeTable &sizes) {
  plan::Size count = 1;
  for (const plan::Size &extent : sizes.localSizes(&node))
    count *= extent;
  ElementType type = node.type.element;
  return {.operands = {{total, type}},
          .loops = {count},
          .parallelCount = 1,
          .instructions = {{.kind = plan::Instruction::Constant,
                            .type = type,
                            .constant = Scalar::identity(kindOf(node), type)}},
          .stages = {{.stores = {{.access = {.affine = {.strides = {1}}}}}}}};
}

} // namespace allot
