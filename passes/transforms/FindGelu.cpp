// Models spell GELU's tanh form in many ways. Expanding the sums and products around each tanh into
// polynomials recognises them all.
#include "ir/graph/Ops.h"
#include "ir/graph/Rewrite.h"
#include "ir/support/Gelu.h"
#include "passes/Passes.h"

#include <cmath>
#include <map>

namespace allot {
namespace {

/// How many sums and products may lie between x and the tanh, and between the tanh and the result.
constexpr int innerDepth = 6, outerDepth = 3;

/// Coefficients, by the powers of x and of the tanh.
using Polynomial = std::map<std::pair<int, int>, double>;

bool isSumOrProduct(Value value) {
  return value->is(ops::elementwise(ScalarOp::Add)) || value->is(ops::elementwise(ScalarOp::Mul));
}

std::optional<Polynomial> expand(Value value, Value x, Value tanh, int depth) {
  if (value == x || value == tanh)
    return Polynomial{{{value == x, value == tanh}, 1}};
  if (std::optional<Scalar> splat = ops::splatValue(value))
    return Polynomial{{{0, 0}, splat->toReal()}};
  if (depth == 0 || !isSumOrProduct(value))
    return std::nullopt;
  std::optional<Polynomial> left = expand(value->inputs[0], x, tanh, depth - 1),
                            right = left ? expand(value->inputs[1], x, tanh, depth - 1) : std::nullopt;
  if (!left || !right)
    return std::nullopt;
  if (value->is(ops::elementwise(ScalarOp::Add))) {
    for (auto [powers, coefficient] : *right)
      (*left)[powers] += coefficient;
    return left;
  }
  Polynomial product;
  for (auto [a, first] : *left)
    for (auto [b, second] : *right)
      product[{a.first + b.first, a.second + b.second}] += first * second;
  return product;
}

/// To the few roundings of a model's float32 constants.
bool matches(const std::optional<Polynomial> &found, const Polynomial &wanted) {
  return found && std::ranges::equal(*found, wanted, [](const auto &a, const auto &b) {
           return a.first == b.first && std::abs(a.second - b.second) <= 3e-7 * b.second;
         });
}

/// The first of `value` and the terms and factors under it that `isWanted`, or null.
Value findUnder(Value value, int depth, llvm::function_ref<bool(Value)> isWanted) {
  if (isWanted(value))
    return value;
  if (depth > 0 && isSumOrProduct(value))
    for (Value input : value->inputs)
      if (Value found = findUnder(input, depth - 1, isWanted))
        return found;
  return nullptr;
}

/// The x for which `tanh` is GELU's, or null.
Value argumentOf(Value tanh) {
  Polynomial cubic = {{{1, 0}, geluScale}, {{3, 0}, geluScale * geluCubic}};
  return findUnder(tanh->inputs[0], innerDepth,
                   [&](Value x) { return matches(expand(tanh->inputs[0], x, nullptr, innerDepth), cubic); });
}

/// A linear layer multiplies flattened rows. GELU goes before the reshape, where the library can take it.
Value geluOf(Builder &b, Value x) {
  auto isProduct = [](Value value) { return value->is(ops::matmul); };
  if (x->is(ops::reshape) && findUnder(x->inputs[0], 1, isProduct))
    return b.reshape(b.create(ops::gelu, x->inputs[0]), x->type.shape);
  return b.create(ops::gelu, x);
}

} // namespace

llvm::Error findGelu(Module &module, const CompileOptions &) {
  auto isTanh = [](Value value) {
    return value->is(ops::elementwise(ScalarOp::Tanh)) && value->type.element == ElementType::F32;
  };
  for (Graph &graph : module.graphs) {
    if (llvm::none_of(graph.nodes,
                      [&](const auto &node) { return isTanh(node.get()) && argumentOf(node.get()); }))
      continue;
    ALLOT_TRY(rewrite(graph, [&](Builder &b, const Node &node, llvm::ArrayRef<Value> inputs) -> Value {
      Value result = copyNode(b, node, inputs), tanh = findUnder(result, outerDepth, isTanh);
      Value x = tanh ? argumentOf(tanh) : nullptr;
      bool isGelu = x && matches(expand(result, x, tanh, outerDepth), {{{1, 0}, 0.5}, {{1, 1}, 0.5}});
      return isGelu ? geluOf(b, x) : result;
    }));
    removeDeadNodes(graph);
  }
  return llvm::Error::success();
}

} // namespace allot
