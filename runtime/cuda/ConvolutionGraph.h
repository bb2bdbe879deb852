#pragma once

#include "runtime/cuda/CudnnGraph.h"

namespace allot::cuda {

inline bool mayUseTensorCores(plan::Precision precision, ElementType type) {
  return precision == plan::Precision::Tf32 || type == ElementType::BF16;
}

/// A bound convolution, with or without its epilogue.
class ConvolutionGraph : public OperationGraph {
public:
  enum TensorId : int64_t { Input = 1, Filter, Output, Bias };

  /// `type` is that of the call's tensors.
  ConvolutionGraph(CudnnTarget target, plan::Precision precision, ElementType type)
      : OperationGraph(target, mayUseTensorCores(precision, type)), type(type) {}

  /// To be fused, a convolution must have a bias.
  Status build(const plan::Convolution &call, bool fuseEpilogue);
  bool isFused() const { return fused; }

private:
  void addConvolution(const plan::Convolution &call, const Tensor &input, const Tensor &filter,
                      const Tensor &output);

  ElementType type;
  bool fused = false;
};

} // namespace allot::cuda
