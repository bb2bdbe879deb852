#include "runtime/cuda/attention/AttentionGraph.h"

#include <cmath>

namespace allot::cuda {
namespace {

using Numbers = OperationGraph::Numbers;

Numbers denseStrides(const Numbers &extents) {
  return {extents[1] * extents[2] * extents[3], extents[2] * extents[3], extents[3], 1};
}

Numbers swapLastTwo(Numbers values) {
  std::swap(values[2], values[3]);
  return values;
}

} // namespace

Status AttentionGraph::build() {
  if (problem.isBackward)
    addBackward();
  else
    addForward();
  return finalize();
}

AttentionGraph::Tensor AttentionGraph::addOperand(TensorId id, Numbers extents, bool isTransposed) {
  const FusedProblem::Strides &outer = problem.strides.at(id);
  Numbers strides = {outer[0], outer[1], outer[2], 1};
  if (isTransposed)
    return addTensor(id, {swapLastTwo(extents), swapLastTwo(strides), CUDNN_DATA_BFLOAT16});
  return addTensor(id, {std::move(extents), strides, CUDNN_DATA_BFLOAT16});
}

AttentionGraph::Shape AttentionGraph::perScore(cudnnDataType_t type) const {
  Numbers extents = {problem.batch, problem.heads, problem.queries, problem.keys};
  return {extents, denseStrides(extents), type};
}

AttentionGraph::Shape AttentionGraph::perQuery() const {
  Numbers extents = {problem.batch, problem.heads, problem.queries, 1};
  return {extents, denseStrides(extents)};
}

AttentionGraph::Tensor AttentionGraph::apply(Pointwise function, llvm::ArrayRef<Tensor> operands,
                                             cudnnDataType_t type) {
  return addPointwise(function, operands, addVirtual({operands[0].extents, operands[0].strides, type}));
}

AttentionGraph::Tensor AttentionGraph::addScores(const Tensor &query, const Tensor &transposedKey) {
  Tensor products = addMatmul(query, transposedKey, addVirtual(perScore()));
  Tensor scores = apply({CUDNN_POINTWISE_MUL}, {products, addScalar(problem.scale)});
  if (problem.biasHeads == 0)
    return scores;
  Tensor bias = addOperand(Bias, {problem.batch, problem.biasHeads, problem.queries, problem.keys});
  return apply({CUDNN_POINTWISE_ADD}, {scores, bias});
}

AttentionGraph::Tensor AttentionGraph::addBand(Tensor scores) {
  auto positionsAlong = [&](int64_t axis) {
    return apply({.mode = CUDNN_POINTWISE_GEN_INDEX, .axis = axis}, {scores}, CUDNN_DATA_INT32);
  };
  auto keepWhere = [&](cudnnPointwiseMode_t comparison, const Tensor &greater, const Tensor &less) {
    Tensor isKept = apply({comparison, CUDNN_DATA_BOOLEAN}, {greater, less}, CUDNN_DATA_BOOLEAN);
    scores = apply({CUDNN_POINTWISE_BINARY_SELECT}, {scores, addScalar(-INFINITY), isKept});
  };
  if (problem.after) {
    Tensor lastKey = positionsAlong(2), key = positionsAlong(3);
    if (*problem.after != 0)
      lastKey = apply({CUDNN_POINTWISE_ADD, CUDNN_DATA_INT32}, {lastKey, addScalar(*problem.after)},
                      CUDNN_DATA_INT32);
    keepWhere(CUDNN_POINTWISE_CMP_GE, lastKey, key);
  }
  // The engines take the length of a window as a float.
  if (problem.before) {
    Tensor query = positionsAlong(2), key = positionsAlong(3);
    keepWhere(CUDNN_POINTWISE_CMP_GT,
              apply({CUDNN_POINTWISE_ADD}, {key, addScalar(static_cast<float>(*problem.before + 1))}), query);
  }
  return scores;
}

void AttentionGraph::addForward() {
  const FusedProblem &p = problem;
  Tensor query = addOperand(Query, {p.batch, p.heads, p.queries, p.keyWidth});
  Tensor key = addOperand(Key, {p.batch, p.keyHeads, p.keys, p.keyWidth}, /*isTransposed=*/true);
  Tensor scores = addBand(addScores(query, key));

  Tensor largest = addReduction(CUDNN_REDUCE_TENSOR_MAX, scores, addVirtual(perQuery()));
  Tensor powers = apply({CUDNN_POINTWISE_EXP}, {apply({CUDNN_POINTWISE_SUB}, {scores, largest})});
  Tensor sum = addReduction(CUDNN_REDUCE_TENSOR_ADD, powers, addVirtual(perQuery()));
  Tensor logarithm = apply({CUDNN_POINTWISE_LOG}, {sum});
  addPointwise({CUDNN_POINTWISE_ADD}, {largest, logarithm}, addTensor(LogSumExp, perQuery()));
  Tensor weights =
      apply({CUDNN_POINTWISE_DIV}, {powers, sum}, p.dropoutScale ? CUDNN_DATA_FLOAT : CUDNN_DATA_BFLOAT16);
  if (p.dropoutScale) {
    Tensor scaled = apply({CUDNN_POINTWISE_MUL}, {weights, addScalar(*p.dropoutScale)});
    weights =
        apply({CUDNN_POINTWISE_MUL}, {scaled, addOperand(DropoutMask, scores.extents)}, CUDNN_DATA_BFLOAT16);
  }
  Tensor value = addOperand(Value, {p.batch, p.keyHeads, p.keys, p.valueWidth});
  addMatmul(weights, value, addOperand(Output, {p.batch, p.heads, p.queries, p.valueWidth}));
}

void AttentionGraph::addKeyGradient(TensorId id, const Tensor &weights, const Tensor &rows) {
  Tensor transposed = addReshape(
      weights, addVirtual({swapLastTwo(weights.extents), swapLastTwo(weights.strides), CUDNN_DATA_BFLOAT16}));
  Tensor gradient = addOperand(id, {problem.batch, problem.keyHeads, problem.keys, rows.extents[3]});
  if (problem.keyHeads == problem.heads) {
    addMatmul(transposed, rows, gradient);
    return;
  }
  Numbers extents = {problem.batch, problem.heads, problem.keys, rows.extents[3]};
  Tensor perHead =
      addMatmul(transposed, rows, addVirtual({extents, denseStrides(extents), CUDNN_DATA_BFLOAT16}));
  addReduction(CUDNN_REDUCE_TENSOR_ADD, perHead, gradient);
}

// The queries' gradient is stored by its product, which selects the deterministic engines. The others add it
// up in a float tensor, with atomics.
void AttentionGraph::addBackward() {
  const FusedProblem &p = problem;
  Tensor query = addOperand(Query, {p.batch, p.heads, p.queries, p.keyWidth});
  Tensor key = addOperand(Key, {p.batch, p.keyHeads, p.keys, p.keyWidth}, /*isTransposed=*/true);
  Tensor value = addOperand(Value, {p.batch, p.keyHeads, p.keys, p.valueWidth}, /*isTransposed=*/true);
  Tensor output = addOperand(Output, {p.batch, p.heads, p.queries, p.valueWidth});
  Tensor outputGradient = addOperand(OutputGradient, output.extents);
  std::optional<Tensor> mask, dropoutScale;
  if (p.dropoutScale) {
    mask = addOperand(DropoutMask, perScore().extents);
    dropoutScale = addScalar(*p.dropoutScale);
  }
  auto times = [&](const Tensor &tensor, const std::optional<Tensor> &factor) {
    return factor ? apply({CUDNN_POINTWISE_MUL}, {tensor, *factor}) : tensor;
  };

  Tensor sums = addReduction(CUDNN_REDUCE_TENSOR_ADD, times(outputGradient, output), addVirtual(perQuery()));
  Tensor rowSums = addPointwise({CUDNN_POINTWISE_MUL}, {sums, addScalar(1 / p.dropoutScale.value_or(1))},
                                addTensor(RowSums, perQuery()));

  Tensor scores = addScores(query, key);
  Tensor logarithms = addBand(apply({CUDNN_POINTWISE_SUB}, {scores, addTensor(LogSumExp, perQuery())}));
  Tensor weights = apply({CUDNN_POINTWISE_EXP}, {logarithms});
  addKeyGradient(ValueGradient, times(times(weights, mask), dropoutScale), outputGradient);

  Tensor weightGradient = times(addMatmul(outputGradient, value, addVirtual(perScore())), mask);
  Tensor scoreGradient = times(apply({CUDNN_POINTWISE_SUB}, {weightGradient, rowSums}), weights);
  Tensor unscaled = times(scoreGradient, dropoutScale);
  Tensor productGradient = times(unscaled, addScalar(p.scale));
  addKeyGradient(KeyGradient, productGradient, query);

  Tensor keyRows =
      addReshape(key, addVirtual({swapLastTwo(key.extents), swapLastTwo(key.strides), CUDNN_DATA_BFLOAT16}));
  addMatmul(productGradient, keyRows, addOperand(QueryGradient, query.extents));
}

} // namespace allot::cuda
