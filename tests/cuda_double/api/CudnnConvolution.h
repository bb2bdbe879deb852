#pragma once

#include "tests/cuda_double/api/CudnnGraph.h"
#include "tests/cuda_double/core/Arithmetic.h"

#include <array>

namespace allot::cuda_double {

struct ConvolutionAttributes {
  cudnnBackendDescriptorType_t type;
  Direction direction;
  /// x, w and y, or their gradients.
  std::array<Descriptor::Name, 3> tensors;
  Descriptor::Name geometry, alpha, beta;
};
extern const std::array<ConvolutionAttributes, 3> convolutionAttributes;

/// A convolution that sums in fp32, and a chain of pointwise operations on its result.
struct ConvolutionGraph final : CudnnGraph {
  struct Tensor {
    int64_t id, alignmentBytes;
    bool isVirtual;
    /// With the channels moved last.
    View view;
  };
  /// A ReLU, unless it has an addend.
  struct Pointwise {
    std::optional<Tensor> addend;
    float alpha1, alpha2;
    bool keepsNan = false;
  };

  Convolution convolution;
  /// x, w and y.
  std::array<Tensor, 3> tensors;
  float alpha = 1, beta = 0;
  std::vector<Pointwise> epilogue;
  Tensor result;

  /// Those that a variant pack must give, the result first.
  std::vector<Tensor> realTensors() const;

  std::vector<Operand> operands() const override;
  bool isSupported() const override;
  std::vector<int64_t> rankEngines(cudnnBackendHeurMode_t mode) const override;
  int64_t workspaceBytes(int64_t engine) const override;
  void run(const std::map<int64_t, void *> &memory, bool usesTf32, uint64_t firstTerm) const override;
};

/// Each requires that the descriptor's attributes make sense together.
void checkTensor(const Descriptor &tensor);
void checkGeometry(const Descriptor &geometry);
void checkOperation(const Descriptor &operation);

/// Null if none of the operations is a convolution.
std::shared_ptr<CudnnGraph> readConvolutionGraph(const std::vector<Descriptor> &operations);

} // namespace allot::cuda_double
