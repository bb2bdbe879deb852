#include "passes/attention/Chain.h"

#include "ir/graph/Ops.h"

#include <cmath>

namespace allot {
namespace {

using enum ScalarOp;
using enum Aligned::Axis::Role;

/// Either side of a sum may be the scores, so the search branches. Real chains are far shorter than this.
constexpr int mostScoreOps = 64;

bool isSoftmaxOverKeys(const Aligned &weights) {
  const Node &node = *weights.value;
  return node.is(ops::softmax) && !node.attributes.has("log") &&
         weights.plays(node.attributes.integer("axis"), Column);
}

/// An operand of a product that is aligned as `result`, whose rows are the result's axis `ownAxis`.
Aligned operandOf(const Aligned &result, Value operand, int ownAxis) {
  Aligned aligned = result.with(operand);
  aligned.axes.end()[-2].role = ownAxis == -2 ? Row : Column;
  aligned.axes.end()[-1].role = ownAxis == -2 ? Column : Row;
  return aligned;
}

/// All axes of the stack but the first, where it has several.
Extent headsOf(llvm::ArrayRef<Value> tensors, Extent count) {
  for (Value tensor : tensors)
    if (llvm::ArrayRef<Dim> shape = tensor->type.shape; shape.size() >= 4)
      if (Extent heads = elementCount(shape.drop_front().drop_back(2)); heads * shape[0].size == count)
        return heads;
  return 1;
}

} // namespace

ChainFinder::ChainFinder(const Graph &graph, const PositionAnalysis &positions, bool skipsRounding)
    : positions(positions), skipsRounding(skipsRounding), useCounts(graph.nodes.size()) {
  for (const auto &node : graph.nodes)
    for (Value input : node->inputs)
      ++useCounts[input->id];
  for (const GraphOutput &output : graph.outputs)
    ++useCounts[output.value->id];
}

std::optional<Chain> ChainFinder::chainEndingIn(const Node &product) const {
  if (!product.is(ops::matmul) || product.type.rank() < 3 || product.type.element != ElementType::F32 ||
      !product.group.empty())
    return std::nullopt;
  std::optional<Chain> chain = follow(product, /*isTransposed=*/false);
  return chain ? chain : follow(product, /*isTransposed=*/true);
}

std::optional<Chain> ChainFinder::follow(const Node &product, bool isTransposed) const {
  Chain chain{.isTransposed = isTransposed};
  Aligned weights = Aligned::ofMatrices(product.inputs[isTransposed ? 1 : 0]);
  chain.value = Aligned::ofMatrices(product.inputs[isTransposed ? 0 : 1]);
  Extent queries = weights.value->type.dim(-2).size, keys = weights.value->type.dim(-1).size;
  chain.valueWidth = product.type.dim(isTransposed ? -2 : -1).size;
  if (isTransposed) {
    weights = weights.transposed();
    chain.value = chain.value.transposed();
    std::swap(queries, keys);
  }
  // One query has no matrix of scores to save. The op cannot split its rows, as a batch on them would need.
  if (queries == 1 || keys == 1 || (queries * keys).hasBatch())
    return std::nullopt;

  std::optional<Aligned> scores = followWeights(weights, chain);
  int budget = mostScoreOps;
  scores = scores ? followScores(*scores, chain, budget) : std::nullopt;
  if (!scores)
    return std::nullopt;
  int rank = scores->value->type.rank();
  bool keysAreRows = scores->plays(rank - 2, Column);
  if (!scores->plays(rank - 2, keysAreRows ? Column : Row) ||
      !scores->plays(rank - 1, keysAreRows ? Row : Column))
    return std::nullopt;
  chain.query = operandOf(*scores, removeScale(scores->value->inputs[0], chain.scale), -2).underViews();
  chain.key = operandOf(*scores, removeScale(scores->value->inputs[1], chain.scale), -1).underViews();
  if (keysAreRows)
    std::swap(chain.query, chain.key);
  chain.value = chain.value.underViews();
  chain.keyWidth = scores->value->inputType(0).dim(-1).size;
  Extent count = elementCount(llvm::ArrayRef(product.type.shape).drop_back(2));
  Extent heads = headsOf({&product, chain.softmax, scores->value}, count);
  chain.scores = {count / heads, heads, queries, keys};
  return chain;
}

/// Empty if something else reads a tensor on the way. Only the link itself may have `useCount` readers.
std::optional<Aligned> ChainFinder::skipViews(Aligned link, int useCount) const {
  for (; useCounts[link.value->id] == useCount; useCount = 1) {
    std::optional<Aligned> operand = link.value->is(ops::broadcast) ? std::nullopt : link.throughView();
    if (skipsRounding && link.value->is(ops::reducePrecision))
      operand = link.with(link.value->inputs[0]);
    if (!operand)
      return link;
    link = std::move(*operand);
  }
  return std::nullopt;
}

/// The tensor of which `hasKeys` says, for each row, that its greatest element is not -∞; or null.
Value ChainFinder::scoresUnderEmptyRowTest(Value hasKeys, int64_t axis) const {
  if (!isElementwise(hasKeys, Not) || !hasKeys->inputs[0]->is(ops::broadcast))
    return nullptr;
  Value spread = hasKeys->inputs[0], isEmpty = spread->inputs[0];
  if (spread->attributes.ints("axes") != llvm::ArrayRef<int64_t>(axesOf(spread->type.rank(), axis)) ||
      !isElementwise(isEmpty, Equal) || !positions.isUniformly(isEmpty->inputs[1], -INFINITY))
    return nullptr;
  Value largest = isEmpty->inputs[0];
  if (!largest->is(ops::reduce) || largest->attributes.text("kind") != "max" ||
      largest->attributes.ints("axes") != llvm::ArrayRef(axis))
    return nullptr;
  Value scores = largest->inputs[0];
  return scores->is(ops::stopGradient) ? scores->inputs[0] : scores;
}

/// Follows the weights back to the operand of their softmax.
std::optional<Aligned> ChainFinder::followWeights(const Aligned &given, Chain &chain) const {
  std::optional<Aligned> weights = skipViews(given);
  if (weights && weights->value->is(ops::dropout) && weights->value->attributes.real("ratio") < 1) {
    chain.dropout = weights->value;
    weights = skipViews(weights->with(chain.dropout->inputs[0]));
  }
  if (!weights)
    return std::nullopt;
  if (isSoftmaxOverKeys(*weights)) {
    chain.softmax = weights->value;
    return skipViews(weights->with(chain.softmax->inputs[0]));
  }
  if (!isElementwise(weights->value, Select))
    return std::nullopt;
  chain.zeroesEmptyRows = true;
  Value condition = weights->value->inputs[0], chosen = weights->value->inputs[1],
        other = weights->value->inputs[2];

  // The exporters' form: select(isnan(softmax), 0, softmax).
  if (isSoftmaxOverKeys(weights->with(other)) && positions.isUniformly(chosen, 0) &&
      isElementwise(condition, Not) && isElementwise(condition->inputs[0], Equal) &&
      llvm::count(condition->inputs[0]->inputs, other) == 2 && useCounts[other->id] == 3) {
    chain.softmax = other;
    return skipViews(weights->with(other->inputs[0]));
  }
  // The front ends' form: select(hasKeys, softmax(select(hasKeys, scores, 0)), 0).
  if (!isSoftmaxOverKeys(weights->with(chosen)) || !positions.isUniformly(other, 0) ||
      useCounts[chosen->id] != 1)
    return std::nullopt;
  chain.softmax = chosen;
  Value guarded = chosen->inputs[0],
        scores = scoresUnderEmptyRowTest(condition, chosen->attributes.integer("axis"));
  if (!isElementwise(guarded, Select) || guarded->inputs[0] != condition || guarded->inputs[1] != scores)
    return std::nullopt;
  return skipViews(weights->with(scores), 2);
}

/// Follows the scores back to their product, and adds the steps on the way.
std::optional<Aligned> ChainFinder::followScores(const Aligned &scores, Chain &chain, int &budget) const {
  const Node &node = *scores.value;
  if (node.is(ops::matmul))
    return scores;
  double laterScale = chain.scale;
  auto from = [&](Value operand, double scale) {
    chain.scale = scale;
    std::optional<Aligned> earlier = --budget > 0 ? skipViews(scores.with(operand)) : std::nullopt;
    return earlier ? followScores(*earlier, chain, budget) : std::nullopt;
  };
  double scale = laterScale;
  if (Value unscaled = removeScale(&node, scale); unscaled != &node)
    return from(unscaled, scale);
  for (int side : {0, 1}) {
    Chain::Step step{.laterScale = laterScale};
    Value earlier = nullptr;
    if (isElementwise(&node, Add)) {
      earlier = node.inputs[side];
      step.operand = scores.with(node.inputs[1 - side]);
    } else if (std::optional<Scalar> fill =
                   isElementwise(&node, Select) ? positions.uniformOf(node.inputs[2 - side]) : std::nullopt) {
      earlier = node.inputs[1 + side];
      step = {scores.with(node.inputs[0]), laterScale, fill->real, side == 0};
    }
    if (std::optional<Aligned> product = earlier ? from(earlier, laterScale) : std::nullopt) {
      chain.steps.push_back(std::move(step));
      return product;
    }
  }
  return std::nullopt;
}

/// The operand of a multiplication or a division by a positive number, which joins `scale`; or else `scaled`.
Value ChainFinder::removeScale(Value scaled, double &scale) const {
  for (int side : {1, 0}) {
    if (!isElementwise(scaled, Mul) && !(isElementwise(scaled, Div) && side == 1))
      break;
    std::optional<Scalar> factor = positions.uniformOf(scaled->inputs[side]);
    if (factor && factor->real > 0 && std::isfinite(factor->real)) {
      scale = isElementwise(scaled, Div) ? scale / factor->real : scale * factor->real;
      return scaled->inputs[1 - side];
    }
  }
  return scaled;
}

} // namespace allot
