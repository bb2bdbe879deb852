#include "codegen/lower/CallSteps.h"

#include "ir/graph/Ops.h"

namespace allot {

static double settingOf(const Node &node, const AttributeSpec &spec) {
  if (!node.attributes.has(spec.name))
    return spec.absent;
  return spec.kind == AttributeKind::Real ? node.attributes.real(spec.name)
                                          : static_cast<double>(node.attributes.integer(spec.name));
}

/// The gradients of the query, the key and the value, which follow one another along the heads of one result.
static std::vector<plan::View> unpackGradients(const plan::Call &call) {
  constexpr int headAxis = 2;
  std::vector<plan::View> parts;
  plan::View next = call.results[0];
  for (const plan::View &operand : llvm::ArrayRef(call.operands).take_front(3)) {
    next.extents = operand.extents;
    parts.push_back(next);
    next.offset += next.extents[headAxis] * next.strides[headAxis];
  }
  return parts;
}

plan::Call lowerCall(const Node &node, ValueBuffers &buffers) {
  SizeTable &sizes = buffers.store.sizes;
  plan::Call call{.function = node.op->name.str(), .results = {buffers.viewOf(&node)}};
  for (Value input : node.inputs)
    call.operands.push_back(buffers.viewOf(input));
  if (node.is(ops::attentionGradient) && node.attributes.has("packed"))
    call.results = unpackGradients(call);
  if (node.op->laterTypes)
    for (const TensorType &type : node.op->laterTypes(node)) {
      // A result that no node reads is written all the same.
      Node later{.type = type, .group = node.group};
      call.results.push_back({buffers.ofResult(node, call.results.size(), type), 0, sizes.localSizes(&later),
                              denseStrides(&later, rowMajor(type.rank()), sizes).strides});
    }
  for (const AttributeSpec &spec : node.op->attributes)
    call.settings.push_back(settingOf(node, spec));
  return call;
}

} // namespace allot
