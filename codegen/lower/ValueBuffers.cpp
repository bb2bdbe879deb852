#include "codegen/lower/ValueBuffers.h"

#include "ir/graph/Ops.h"

namespace allot {

plan::BufferId ValueBuffers::of(Value value) {
  const Node &base = *strides[value].base;
  if (base.is(ops::read))
    return store.variable(base.symbol());
  if (base.op->kind == OpKind::Result)
    return ofResult(*base.inputs[0], base.attributes.integer("index"), base.type);
  return ofResult(base, 0, base.type);
}

plan::BufferId ValueBuffers::ofResult(const Node &node, size_t index, const TensorType &type) {
  llvm::SmallVectorImpl<std::optional<plan::BufferId>> &results = buffers[node.id];
  results.resize(std::max(results.size(), index + 1));
  std::optional<plan::BufferId> &buffer = results[index];
  if (!buffer) {
    buffer = {plan::Space::Arena, static_cast<int>(program.arena.buffers.size())};
    program.arena.buffers.push_back(store.bufferFor(type, node.group, program.microBatchRows));
  }
  return *buffer;
}

plan::View ValueBuffers::viewOf(Value value) {
  return {of(value), strides[value].offset, store.sizes.localSizes(value), strides[value].strides};
}

} // namespace allot
