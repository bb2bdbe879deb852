#pragma once

#include "ir/plan/Views.h"
#include "tests/ir/plan/PlanBuilder.h"

namespace allot::test {

/// Adds a kernel that casts a whole tensor of the arena. Only a temporary can be BF16, so inputs and outputs
/// need one.
inline plan::Distributed addCast(PlanBuilder &builder, const plan::Distributed &from, ElementType toType) {
  using plan::Instruction;
  ElementType fromType = builder.program().arena.buffers[from.buffer.index].type;
  plan::Distributed to = builder.allocate(from, toType);
  builder.add(
      "cast", from.group,
      plan::Kernel{{{from.buffer, fromType}, {to.buffer, toType}},
                   {plan::elementCount(from.extents)},
                   1,
                   {{.kind = Instruction::Load, .type = fromType, .access = {0, {0, {1}}}},
                    {.kind = Instruction::Apply, .type = toType, .op = ScalarOp::Cast, .arguments = {0}}},
                   {{.stores = {{{1, {0, {1}}}, 1}}}}});
  return to;
}

} // namespace allot::test
