#pragma once

#include "ir/plan/Views.h"
#include "runtime/cuda/Status.h"

#include <cublasLt.h>

namespace allot::cuda {

Status statusOf(cublasStatus_t code, const char *call);

/// A batch of matrices in a GPU's memory. Strides count elements.
struct Matrices {
  uint8_t *address = nullptr;
  ElementType type = ElementType::F32;
  int64_t rows = 0, columns = 0;
  plan::MatrixLayout layout;
  int64_t batchStride = 0;

  Matrices transposed() const {
    return {address, type, columns, rows, {!layout.transposed, layout.leadingStride}, batchStride};
  }
};

/// `count` matrix products, summed in F32. The result is row-major, and may be F32 where the factors are
/// BF16.
struct Product {
  /// The most that the third dimension of a grid can count.
  static constexpr int64_t mostMatrices = 65535;

  int64_t count = 1;
  Matrices lhs, rhs, result;
  /// Whether it is added to what the result holds.
  bool adds = false;
  cublasLtEpilogue_t epilogue = CUBLASLT_EPILOGUE_DEFAULT;
  /// Of the result's type: the epilogue's bias or bias gradient, and GELU's argument, laid out as the result.
  uint8_t *bias = nullptr, *preActivation = nullptr;

  /// From matrix `first` on, up to `mostMatrices` of them.
  Product partFrom(int64_t first) const;
  /// The shapes, layouts, types, alignments and epilogue. With `isRounded`, sizes within a quarter of each
  /// other may give one text.
  std::string describe(bool isRounded) const;
};

/// A product as cuBLASLt's descriptors.
class LtProduct {
public:
  using Algorithm = cublasLtMatmulHeuristicResult_t;

  Status describe(cublasLtHandle_t ltHandle, const Product &described, plan::Precision precision);
  /// Up to `limit`, best first by the heuristic. There may be none.
  Status findAlgorithms(int64_t workspaceBytes, int limit, std::vector<Algorithm> &algorithms) const;
  /// `scale` multiplies the product, before the epilogue.
  Status run(const Algorithm &algorithm, void *workspace, cudaStream_t stream, float scale = 1) const;

private:
  using Layout = Owned<cublasLtMatrixLayout_t, cublasLtMatrixLayoutDestroy>;
  Status describeLayout(const Matrices &matrices, Layout &layout) const;

  cublasLtHandle_t handle = nullptr;
  Product product;
  Layout lhs, rhs, result;
  Owned<cublasLtMatmulDesc_t, cublasLtMatmulDescDestroy> operation;
};

} // namespace allot::cuda
