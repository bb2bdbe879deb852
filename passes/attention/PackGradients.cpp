#include "passes/attention/PackGradients.h"

#include "ir/graph/Ops.h"
#include "ir/graph/Rewrite.h"
#include "ir/graph/ops/Attention.h"

#include <array>

namespace allot {
namespace {

using Users = std::vector<llvm::SmallVector<Value, 2>>;

constexpr int headAxis = 2, partCount = 3;

/// A gradient on its way into the sum: perhaps transposed, then reshaped, and padded.
struct Part {
  Value pad = nullptr, call = nullptr;
  int64_t resultIndex = 0;
  Ints perm = axesOf(4);
};

std::optional<Part> partOf(Value term, const Users &users) {
  auto hasOneUser = [&](Value value) { return users[value->id].size() == 1; };
  if (!term->is(ops::pad) || term->attributes.integer("step") != 1 || !hasOneUser(term) ||
      !term->inputs[0]->is(ops::reshape) || !hasOneUser(term->inputs[0]))
    return std::nullopt;
  Part part{term, term->inputs[0]->inputs[0]};
  if (part.call->is(ops::transpose) && hasOneUser(part.call)) {
    part.perm = Ints(part.call->attributes.ints("perm"));
    part.call = part.call->inputs[0];
  }
  if (part.call->is(ops::result) && hasOneUser(part.call)) {
    part.resultIndex = part.call->attributes.integer("index");
    part.call = part.call->inputs[0];
  }
  return part.call->is(ops::attentionGradient) ? std::optional(part) : std::nullopt;
}

/// The three gradients of one call, if `sum` joins them in order along one axis, and nothing else reads them.
std::optional<std::array<Part, partCount>> partsOf(const Node &sum, const Users &users) {
  auto isSum = [](Value value) { return value->is(ops::elementwise(ScalarOp::Add)); };
  if (!isSum(&sum) || isSum(sum.inputs[0]) == isSum(sum.inputs[1]))
    return std::nullopt;
  Value inner = sum.inputs[isSum(sum.inputs[0]) ? 0 : 1], last = sum.inputs[isSum(sum.inputs[0]) ? 1 : 0];
  std::array<Part, partCount> parts;
  for (Value term : {inner->inputs[0], inner->inputs[1], last})
    if (std::optional<Part> part = partOf(term, users); part && part->resultIndex < partCount)
      parts[part->resultIndex] = *part;
  const Part &first = parts[0];
  if (!first.call || users[inner->id].size() != 1 || users[first.call->id].size() != partCount)
    return std::nullopt;
  int64_t axis = first.pad->attributes.integer("axis");
  std::optional<Extent> start = 0;
  for (const Part &part : parts) {
    if (part.call != first.call || part.perm != first.perm || part.pad->attributes.integer("axis") != axis ||
        start != part.pad->attributes.extent("start"))
      return std::nullopt;
    start = addExtents(part.pad->attributes.extent("start"), part.pad->inputType(0).dim(axis).size);
  }
  return start == sum.type.dim(axis).size ? std::optional(parts) : std::nullopt;
}

/// The sum from the packed gradients, or null if it is no view of them.
Value packedSum(Builder &b, const Node &sum, const Part &first, llvm::ArrayRef<Value> copies) {
  const Node &call = *first.call;
  const TensorType &query = call.type, &piece = first.pad->inputType(0);
  int64_t axis = first.pad->attributes.integer("axis");
  Shape unpadded = piece.shape;
  unpadded.erase(unpadded.begin() + axis);
  bool isInRows = llvm::is_sorted(first.perm) && elementCount(llvm::ArrayRef(piece.shape).drop_front(axis)) ==
                                                     query.dim(headAxis).size * query.dim(-1).size;
  bool hasOwnAxis = call.inputType(1) == query && piece.dim(axis).isOne() &&
                    unpadded == first.pad->inputs[0]->inputType(0).shape;
  if (!ops::canPackGradients(call) || (!isInRows && !hasOwnAxis))
    return nullptr;
  b.deriveFrom(call);
  Value copy = copies[call.id];
  Value packed =
      b.create(ops::attentionGradient, copy->inputs, Attributes(call.attributes).setInteger("packed", 1));
  if (isInRows)
    return b.reshape(packed, sum.type.shape);
  Shape apart = query.shape;
  apart.insert(apart.begin() + headAxis, partCount);
  Ints perm = first.perm;
  for (int64_t &source : perm)
    source += source >= headAxis ? 1 : 0;
  perm.insert(perm.begin() + axis, headAxis);
  return b.transpose(b.reshape(packed, apart), perm);
}

} // namespace

llvm::Error packAttentionGradients(Graph &graph) {
  if (llvm::none_of(graph.nodes,
                    [](const std::unique_ptr<Node> &node) { return node->is(ops::attentionGradient); }))
    return llvm::Error::success();
  Users users = graph.users();
  for (const GraphOutput &output : graph.outputs)
    users[output.value->id].push_back(nullptr);
  std::vector<Value> copies;
  ALLOT_TRY(rewrite(graph, [&](Builder &b, const Node &node, llvm::ArrayRef<Value> inputs) {
    std::optional<std::array<Part, partCount>> parts = partsOf(node, users);
    Value packed = parts ? packedSum(b, node, parts->front(), copies) : nullptr;
    return copies.emplace_back(packed ? packed : copyNode(b, node, inputs));
  }));
  removeDeadNodes(graph);
  return llvm::Error::success();
}

} // namespace allot
