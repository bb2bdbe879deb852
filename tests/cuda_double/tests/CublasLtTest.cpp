#include "tests/cuda_double/tests/DoubleTest.h"

#include <cublasLt.h>

namespace allot::test {
namespace {

class CublasLt : public DoubleTest {
protected:
  CublasLt() {
    EXPECT_OK(cublasLtCreate(&handle));
    EXPECT_OK(cublasLtMatmulPreferenceCreate(&preference));
  }

  static cublasLtMatrixLayout_t layout(int rows, int columns, int ld, int batch = 1) {
    cublasLtMatrixLayout_t result = nullptr;
    int64_t stride = ld * columns;
    EXPECT_OK(cublasLtMatrixLayoutCreate(&result, CUDA_R_32F, rows, columns, ld));
    EXPECT_OK(cublasLtMatrixLayoutSetAttribute(result, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, &batch, 4));
    EXPECT_OK(
        cublasLtMatrixLayoutSetAttribute(result, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, &stride, 8));
    return result;
  }

  /// A plain m by k by n product.
  void describe(int m, int k, int n, cublasComputeType_t type = CUBLAS_COMPUTE_32F) {
    EXPECT_OK(cublasLtMatmulDescCreate(&operation, type, CUDA_R_32F));
    aLayout = layout(m, k, m);
    bLayout = layout(k, n, k);
    dLayout = layout(m, n, m);
  }

  template <typename T> cublasStatus_t set(cublasLtMatmulDescAttributes_t name, T value) {
    return cublasLtMatmulDescSetAttribute(operation, name, &value, sizeof(T));
  }

  cublasStatus_t choose() {
    return cublasLtMatmulAlgoGetHeuristic(handle, operation, aLayout, bLayout, dLayout, dLayout, preference,
                                          1, &choice, &choiceCount);
  }

  cublasStatus_t multiply(const float *a, const float *b, float *d, float alpha = 1, float beta = 0,
                          int device = 0) {
    return cublasLtMatmul(handle, operation, &alpha, a, aLayout, b, bLayout, &beta, d, dLayout, d, dLayout,
                          &choice.algo, workspace, workspaceBytes, streams[device]);
  }

  cublasLtHandle_t handle = nullptr;
  cublasLtMatmulPreference_t preference = nullptr;
  cublasLtMatmulDesc_t operation = nullptr;
  cublasLtMatrixLayout_t aLayout = nullptr, bLayout = nullptr, dLayout = nullptr;
  cublasLtMatmulHeuristicResult_t choice = {};
  int choiceCount = 0;
  float *workspace = nullptr;
  size_t workspaceBytes = 0;
};

TEST_F(CublasLt, MultipliesPaddedBatchesWithEpilogues) {
  constexpr int m = 3, k = 133, n = 5, ld = 135, batch = 2;
  for (int variant = 0; variant < 4; ++variant) {
    bool flipA = variant & 1, flipB = variant & 2;
    describe(m, k, n);
    aLayout = flipA ? layout(k, m, ld, batch) : layout(m, k, ld, batch);
    bLayout = flipB ? layout(n, k, ld, batch) : layout(k, n, ld, batch);
    dLayout = layout(m, n, ld, batch);
    Floats a = pattern(batch * ld * k), b = pattern(batch * ld * k + 1), d = pattern(batch * ld * n),
           bias = {4, -9, 1};
    float *result = upload(d);
    EXPECT_OK(set(CUBLASLT_MATMUL_DESC_TRANSA, flipA ? CUBLAS_OP_T : CUBLAS_OP_N));
    EXPECT_OK(set(CUBLASLT_MATMUL_DESC_TRANSB, flipB ? CUBLAS_OP_T : CUBLAS_OP_N));
    EXPECT_OK(
        set(CUBLASLT_MATMUL_DESC_EPILOGUE, flipA ? CUBLASLT_EPILOGUE_RELU_BIAS : CUBLASLT_EPILOGUE_BIAS));
    EXPECT_OK(set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, upload(bias)));
    EXPECT_OK(choose());
    EXPECT_OK(multiply(upload(a), upload(b), result, 2, 3));
    for (int s = 0; s < batch; ++s)
      for (int i = 0; i < m; ++i)
        for (int j = 0; j < n; ++j) {
          float &value = d[(s * n + j) * ld + i];
          value = 3 * value + bias[i];
          for (int t = 0; t < k; ++t)
            value += 2 * a[flipA ? (s * m + i) * ld + t : (s * k + t) * ld + i] *
                     b[flipB ? (s * k + t) * ld + j : (s * n + j) * ld + t];
          value = flipA ? std::max(value, 0.0f) : value;
        }
    EXPECT_EQ(download(result, d.size()), d) << variant;
  }
}

TEST_F(CublasLt, RoundsToTf32OnlyOnRequest) {
  constexpr float fine = 1 + 0x1p-10f + 0x1p-13f;
  for (auto [type, expected] :
       {std::pair(CUBLAS_COMPUTE_32F, fine), {CUBLAS_COMPUTE_32F_FAST_TF32, 1 + 0x1p-10f}}) {
    describe(1, 1, 1, type);
    float *d = fresh(1);
    EXPECT_OK(choose());
    EXPECT_OK(multiply(upload({fine}), upload({1}), d));
    EXPECT_EQ(download(d, 1)[0], expected);
  }
}

TEST_F(CublasLt, RefusesBadProblems) {
  describe(4, 2, 3);
  EXPECT_BREACH(set(CUBLASLT_MATMUL_DESC_TRANSA, int64_t(0)), "takes 4 bytes, not 8");
  aLayout = layout(4, 2, 2);
  EXPECT_BREACH(choose(), "leading dimension of A is 2");
  aLayout = layout(2, 4, 2);
  EXPECT_BREACH(choose(), "shapes disagree");
  describe(4, 0, 3);
  EXPECT_BREACH(choose(), "A is empty");
  describe(4, 2, 3);
  allotDoubleInject("no-algorithms");
  EXPECT_OK(choose());
  EXPECT_EQ(choiceCount, 0);
  EXPECT_BREACH(multiply(fresh(8), fresh(6), fresh(12)), "did not come from the heuristic");
}

TEST_F(CublasLt, ChecksOperandsAndWorkspace) {
  describe(4, 2, 3);
  float *far = fresh(12, 1), *a = fresh(12), *b = fresh(6), *d = fresh(12);
  EXPECT_OK(choose());
  EXPECT_BREACH(multiply(a + 1, b, d), "not aligned to 256");
  EXPECT_BREACH(multiply(a, b, far), "memory of device 1");
  EXPECT_BREACH(multiply(b, b, d), "A is out of bounds");
  EXPECT_BREACH(multiply(a, b, a), "D overlaps A or B");
  uint32_t alignment = 4;
  uint64_t limit = 1024;
  EXPECT_OK(cublasLtMatmulPreferenceSetAttribute(preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES,
                                                 &alignment, 4));
  EXPECT_OK(
      cublasLtMatmulPreferenceSetAttribute(preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, &limit, 8));
  EXPECT_OK(choose());
  EXPECT_BREACH(multiply(a + 1, b, d), "needs a workspace");
  workspace = upload(Floats(256));
  workspaceBytes = limit;
  EXPECT_OK(multiply(a + 1, b, d));
  EXPECT_THAT(download(workspace, 1)[0], testing::IsNan());
  workspace = fresh(256, 1);
  EXPECT_BREACH(multiply(fresh(8, 1), fresh(6, 1), far, 1, 0, 1), "the handle belongs to device 0");
}

TEST_F(CublasLt, CatchesASwappedLeadingDimension) {
  allotDoubleInject("swap-ld");
  describe(4, 2, 3);
  EXPECT_OK(choose());
  EXPECT_BREACH(multiply(fresh(8), fresh(6), fresh(12)), "leading dimension of A");
  describe(2, 4, 3);
  EXPECT_BREACH(multiply(fresh(8), fresh(12), fresh(6)), "A is out of bounds");
}

} // namespace
} // namespace allot::test
