#pragma once

#include "runtime/cuda/CudnnGraph.h"

#include <array>

namespace allot::cuda {

/// One direction of attention in bf16, in the forms that cuDNN's fused engines take.
struct FusedProblem {
  /// Of the batch, the heads and the positions. The last axis of every tensor has stride 1.
  using Strides = std::array<int64_t, 3>;

  bool isBackward = false;
  int64_t batch = 0, heads = 0, keyHeads = 0, queries = 0, keys = 0, keyWidth = 0, valueWidth = 0;
  float scale = 1;
  /// Query i sees key j if i - `before` <= j <= i + `after`. Neither is negative, `before` needs as many keys
  /// as queries, and every query sees a key.
  std::optional<int32_t> before, after;
  /// The bias is [batch, 1 or heads, queries, keys]. This is 0 if there is none.
  int64_t biasHeads = 0;
  /// With a mask of ones and zeros, [batch, heads, queries, keys], what the kept weights are multiplied by.
  std::optional<float> dropoutScale;
  /// By `AttentionGraph::TensorId`. The log-sum-exp is dense, [batch, heads, queries].
  std::map<int64_t, Strides> strides;

  friend auto operator<=>(const FusedProblem &, const FusedProblem &) = default;
};

/// cuDNN recognises attention as a pattern of products, reductions and pointwise operations, and then stores
/// none of their results. Another order of the same arithmetic would have no engine.
class AttentionGraph : public OperationGraph {
public:
  enum TensorId : int64_t {
    Query = 1,
    Key,
    Value,
    Output,
    OutputGradient,
    QueryGradient,
    KeyGradient,
    ValueGradient,
    Bias,
    DropoutMask,
    LogSumExp,
    /// Floats like the log-sum-exp, where the backward pass keeps each query's output times its gradient.
    RowSums,
  };

  AttentionGraph(CudnnTarget target, FusedProblem problem)
      : OperationGraph(target, /*allowsTensorCores=*/true), problem(std::move(problem)) {}

  Status build();

private:
  void addForward();
  void addBackward();
  /// The scaled products of queries and keys, with the bias.
  Tensor addScores(const Tensor &query, const Tensor &transposedKey);
  /// Puts -inf where a query does not see a key.
  Tensor addBand(Tensor scores);
  /// Stores the gradient of the keys or the values: `weights`, transposed, times `rows`.
  void addKeyGradient(TensorId id, const Tensor &weights, const Tensor &rows);

  Tensor addOperand(TensorId id, Numbers extents, bool isTransposed = false);
  Shape perScore(cudnnDataType_t type = CUDNN_DATA_FLOAT) const;
  Shape perQuery() const;
  /// With the shape of the first operand.
  Tensor apply(Pointwise function, llvm::ArrayRef<Tensor> operands, cudnnDataType_t type = CUDNN_DATA_FLOAT);

  FusedProblem problem;
};

} // namespace allot::cuda
