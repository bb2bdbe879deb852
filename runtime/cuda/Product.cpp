// cuBLASLt is column-major, so it is asked for the transpose of the result: its A is our right side, and its
// B our left.
#include "runtime/cuda/Product.h"

#include <llvm/Support/FormatVariadic.h>
#include <llvm/Support/MathExtras.h>

#include <bit>
#include <numeric>

namespace allot::cuda {
namespace {

int64_t alignmentOf(const uint8_t *address) {
  return static_cast<int64_t>(
      std::gcd(reinterpret_cast<uintptr_t>(address), uintptr_t{plan::bufferAlignment}));
}

/// Of every matrix of the batch.
uint32_t alignmentOf(const Matrices &matrices, int64_t count) {
  return std::gcd(alignmentOf(matrices.address),
                  count > 1 ? matrices.batchStride * sizeInBytes(matrices.type) : 0);
}

/// The epilogue's tensors have no alignment of their own to give, and are touched as the result is written.
uint32_t resultAlignmentOf(const Product &product) {
  return std::min<int64_t>({alignmentOf(product.result, product.count), alignmentOf(product.bias),
                            alignmentOf(product.preActivation)});
}

int64_t roundToThreeBits(int64_t size) {
  return static_cast<int64_t>(llvm::alignTo(size, std::max<uint64_t>(std::bit_floor<uint64_t>(size) / 4, 1)));
}

} // namespace

Status statusOf(cublasStatus_t code, const char *call) {
  if (code == CUBLAS_STATUS_SUCCESS)
    return {};
  return failedCall(call, cublasLtGetStatusString(code),
                    code == CUBLAS_STATUS_ALLOC_FAILED ? memoryRemedy
                                                       : "check that cuBLASLt is from this version of CUDA");
}

Product Product::partFrom(int64_t first) const {
  Product part = *this;
  part.count = std::min(mostMatrices, count - first);
  for (Matrices *matrices : {&part.lhs, &part.rhs, &part.result})
    matrices->address += first * matrices->batchStride * sizeInBytes(matrices->type);
  if (preActivation)
    part.preActivation += part.result.address - result.address;
  return part;
}

std::string Product::describe(bool isRounded) const {
  auto size = [&](int64_t value) { return isRounded ? roundToThreeBits(value) : value; };
  // No algorithm asks for more alignment than this.
  constexpr int64_t vectorBytes = 16;
  auto text = [&](const Matrices &matrices, int64_t alignmentBytes) {
    int64_t rowBytes = matrices.layout.leadingStride * sizeInBytes(matrices.type);
    return llvm::formatv("{0}[{1},{2},{3}]{4} aligned to {5}", nameOf(matrices.type), size(count),
                         size(matrices.rows), size(matrices.columns),
                         matrices.layout.transposed ? " transposed" : "",
                         std::gcd(std::gcd(alignmentBytes, rowBytes), vectorBytes))
        .str();
  };
  return llvm::formatv("{0} times {1} into {2}, epilogue {3}", text(lhs, alignmentOf(lhs, count)),
                       text(rhs, alignmentOf(rhs, count)), text(result, resultAlignmentOf(*this)),
                       static_cast<int>(epilogue));
}

Status LtProduct::describeLayout(const Matrices &matrices, Layout &layout) const {
  auto count = static_cast<int32_t>(product.count);
  int64_t batchStride = count > 1 ? matrices.batchStride : 0;
  Matrices stored = matrices.layout.transposed ? matrices.transposed() : matrices;
  ALLOT_CALL(cublasLtMatrixLayoutCreate, Out(layout),
             matrices.type == ElementType::BF16 ? CUDA_R_16BF : CUDA_R_32F, stored.columns, stored.rows,
             matrices.layout.leadingStride);
  ALLOT_CALL(cublasLtMatrixLayoutSetAttribute, layout.get(), CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, &count,
             sizeof(count));
  ALLOT_CALL(cublasLtMatrixLayoutSetAttribute, layout.get(), CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET,
             &batchStride, sizeof(batchStride));
  return {};
}

Status LtProduct::describe(cublasLtHandle_t ltHandle, const Product &described, plan::Precision precision) {
  handle = ltHandle;
  product = described;
  ALLOT_CHECK(describeLayout(product.lhs, lhs));
  ALLOT_CHECK(describeLayout(product.rhs, rhs));
  ALLOT_CHECK(describeLayout(product.result, result));
  bool usesTf32 = precision == plan::Precision::Tf32 && product.lhs.type == ElementType::F32;
  ALLOT_CALL(cublasLtMatmulDescCreate, Out(operation),
             usesTf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F, CUDA_R_32F);
  auto set = [&](cublasLtMatmulDescAttributes_t name, const auto &value) -> Status {
    // NOLINTNEXTLINE(bugprone-sizeof-expression): the value of some attributes is a pointer.
    ALLOT_CALL(cublasLtMatmulDescSetAttribute, operation.get(), name, &value, sizeof(value));
    return {};
  };
  ALLOT_CHECK(set(CUBLASLT_MATMUL_DESC_TRANSA, product.rhs.layout.transposed ? CUBLAS_OP_T : CUBLAS_OP_N));
  ALLOT_CHECK(set(CUBLASLT_MATMUL_DESC_TRANSB, product.lhs.layout.transposed ? CUBLAS_OP_T : CUBLAS_OP_N));
  ALLOT_CHECK(set(CUBLASLT_MATMUL_DESC_EPILOGUE, product.epilogue));
  if (product.bias)
    ALLOT_CHECK(set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, product.bias));
  if (!product.preActivation)
    return {};
  ALLOT_CHECK(set(CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_POINTER, product.preActivation));
  ALLOT_CHECK(set(CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_LD, product.result.layout.leadingStride));
  return product.count > 1 ? set(CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_BATCH_STRIDE, product.result.batchStride)
                           : Status{};
}

Status LtProduct::findAlgorithms(int64_t workspaceBytes, int limit,
                                 std::vector<Algorithm> &algorithms) const {
  Owned<cublasLtMatmulPreference_t, cublasLtMatmulPreferenceDestroy> preference;
  ALLOT_CALL(cublasLtMatmulPreferenceCreate, Out(preference));
  auto prefer = [&](cublasLtMatmulPreferenceAttributes_t name, auto value) -> Status {
    ALLOT_CALL(cublasLtMatmulPreferenceSetAttribute, preference.get(), name, &value, sizeof(value));
    return {};
  };
  ALLOT_CHECK(prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, static_cast<uint64_t>(workspaceBytes)));
  ALLOT_CHECK(prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, alignmentOf(product.rhs, product.count)));
  ALLOT_CHECK(prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, alignmentOf(product.lhs, product.count)));
  ALLOT_CHECK(prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, resultAlignmentOf(product)));
  ALLOT_CHECK(prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, resultAlignmentOf(product)));
  // Any other scheme would round partial sums to the result's type.
  if (product.result.type == ElementType::BF16)
    ALLOT_CHECK(prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
                       static_cast<uint32_t>(CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE)));
  int count = 0;
  algorithms.resize(limit);
  cublasStatus_t code =
      cublasLtMatmulAlgoGetHeuristic(handle, operation.get(), rhs.get(), lhs.get(), result.get(),
                                     result.get(), preference.get(), limit, algorithms.data(), &count);
  algorithms.resize(code == CUBLAS_STATUS_SUCCESS ? count : 0);
  std::erase_if(algorithms,
                [](const Algorithm &algorithm) { return algorithm.state != CUBLAS_STATUS_SUCCESS; });
  return code == CUBLAS_STATUS_NOT_SUPPORTED ? Status{} : statusOf(code, "cublasLtMatmulAlgoGetHeuristic");
}

Status LtProduct::run(const Algorithm &algorithm, void *workspace, cudaStream_t stream, float scale) const {
  const float kept = product.adds ? 1 : 0;
  ALLOT_CALL(cublasLtMatmul, handle, operation.get(), &scale, product.rhs.address, rhs.get(),
             product.lhs.address, lhs.get(), &kept, product.result.address, result.get(),
             product.result.address, result.get(), &algorithm.algo, workspace, algorithm.workspaceSize,
             stream);
  return {};
}

} // namespace allot::cuda
