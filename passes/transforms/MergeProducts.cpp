// Queries, keys and values are often three linear layers on one input. As one product they read that input
// once, and its gradient needs no sum. The price is a copy of the weights side by side.
#include "ir/graph/Ops.h"
#include "ir/graph/Rewrite.h"
#include "passes/Passes.h"

#include <llvm/ADT/DenseMap.h>

#include <map>

namespace allot {
namespace {

/// The `read` that `value` is, or widens; null for any other value.
Value readBehind(Value value) {
  Value source = value->is(ops::elementwise(ScalarOp::Cast)) ? value->inputs[0] : value;
  return source->is(ops::read) ? source : nullptr;
}

/// `value` may come later in the graph than the builder's place.
Value readAgain(Builder &b, Value value) {
  return b.cast(copyNode(b, *readBehind(value), {}), value->type.element);
}

struct Linear {
  /// `result` is the product, or its sum with the bias.
  Value product, weight, bias = nullptr, result;

  bool isTransposed() const { return product->inputs[1] != weight; }
  Extent width() const { return product->type.dim(1).size; }
};

std::optional<Linear> linearAt(const Node &node, llvm::ArrayRef<Value> users) {
  if (!node.is(ops::matmul) || node.type.rank() != 2 || node.type.dim(1).cut)
    return std::nullopt;
  Value rhs = node.inputs[1];
  Linear linear{.product = &node, .weight = rhs->is(ops::transpose) ? rhs->inputs[0] : rhs, .result = &node};
  if (!readBehind(linear.weight))
    return std::nullopt;
  if (users.size() == 1 && users[0]->is(ops::elementwise(ScalarOp::Add))) {
    Value spread = users[0]->inputs[users[0]->inputs[0] == &node ? 1 : 0];
    if (spread->is(ops::broadcast) && spread->attributes.ints("axes") == llvm::ArrayRef<int64_t>(1) &&
        readBehind(spread->inputs[0])) {
      linear.bias = spread->inputs[0];
      linear.result = users[0];
    }
  }
  return linear;
}

struct Siblings {
  std::vector<Linear> layers;
  /// In the new graph, once the first layer has been met.
  Value product = nullptr, biased = nullptr;

  Extent widthBefore(Value end) const {
    int64_t width = 0;
    for (const Linear &layer : layers) {
      if (layer.product == end || layer.result == end)
        break;
      width += layer.width().scale;
    }
    return width;
  }

  /// Whether the passes over the input that it saves outweigh reading and writing the weights.
  bool isWorthMerging(int64_t batch) const {
    const Node &first = *layers.front().product;
    int64_t rows = first.type.dim(0).size.at(batch) / (first.type.dim(0).cut ? first.group.size() : 1);
    return layers.size() >= 3 && rows * (std::ssize(layers) - 1) >= widthBefore(nullptr).scale;
  }

  void merge(Builder &b, Value input) {
    llvm::SmallVector<Value> weights, biases;
    for (const Linear &layer : layers)
      weights.push_back(readAgain(b, layer.weight));
    bool isTransposed = layers.front().isTransposed();
    Value joined = b.concat(weights, isTransposed ? 0 : 1);
    product = biased = b.matmul(input, isTransposed ? b.swapLastTwo(joined) : joined);
    if (llvm::none_of(layers, std::mem_fn(&Linear::bias)))
      return;
    for (const Linear &layer : layers)
      biases.push_back(layer.bias ? readAgain(b, layer.bias)
                                  : b.splat(Scalar::fromReal(ElementType::F32, 0), {layer.width()}));
    biased = b.add(product, b.concat(biases, 0));
  }
};

llvm::Error mergeSiblings(const Module &module, Graph &graph, int64_t batch) {
  std::vector<llvm::SmallVector<Value, 2>> users = graph.users();
  // By the input, the weights' orientation, and whether they are trained.
  std::map<std::tuple<int, bool, bool>, Siblings> groups;
  for (const auto &node : graph.nodes)
    if (std::optional<Linear> layer = linearAt(*node, users[node->id])) {
      bool isTrained = module.findVariable(readBehind(layer->weight)->symbol())->isTrainable();
      groups[{node->inputs[0]->id, layer->isTransposed(), isTrained}].layers.push_back(*layer);
    }
  llvm::DenseMap<Value, std::pair<Siblings *, const Linear *>> members;
  for (Siblings &siblings : llvm::make_second_range(groups))
    if (siblings.isWorthMerging(batch))
      for (const Linear &layer : siblings.layers)
        members[layer.product] = members[layer.result] = {&siblings, &layer};
  if (members.empty())
    return llvm::Error::success();
  ALLOT_TRY(rewrite(graph, [&](Builder &b, const Node &node, llvm::ArrayRef<Value> inputs) -> Value {
    auto [siblings, layer] = members.lookup(&node);
    if (!siblings)
      return nullptr;
    if (!siblings->product)
      siblings->merge(b, inputs[0]);
    return b.slice(&node == layer->result ? siblings->biased : siblings->product, 1,
                   siblings->widthBefore(&node), layer->width());
  }));
  removeDeadNodes(graph);
  return llvm::Error::success();
}

} // namespace

llvm::Error mergeProducts(Module &module, const CompileOptions &options) {
  for (Graph &graph : module.graphs)
    ALLOT_TRY(mergeSiblings(module, graph, options.batch));
  return llvm::Error::success();
}

} // namespace allot
