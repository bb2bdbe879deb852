// cuBLASLt's matmul, for column-major fp32 and bf16.
#include "tests/cuda_double/core/Arithmetic.h"
#include "tests/cuda_double/core/Streams.h"

#include <cublasLt.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <numbers>

using namespace allot::cuda_double;

namespace {

struct Handle : LibraryHandle {
  static constexpr const char *kind = "cuBLASLt handle";
};

struct Operation {
  static constexpr const char *kind = "matmul descriptor";

  bool usesTf32;
  int32_t transposeA = CUBLAS_OP_N, transposeB = CUBLAS_OP_N;
  uint32_t epilogue = CUBLASLT_EPILOGUE_DEFAULT;
  const void *bias = nullptr;
  int64_t biasBatchStride = 0;
  /// GELU's argument.
  const void *auxiliary = nullptr;
  int64_t auxiliaryLd = 0, auxiliaryBatchStride = 0;

  bool has(uint32_t part) const { return (epilogue & part) == part; }
  bool hasBias() const { return has(CUBLASLT_EPILOGUE_BIAS); }
  bool hasSums() const { return has(CUBLASLT_EPILOGUE_BGRADA) || has(CUBLASLT_EPILOGUE_BGRADB); }
  bool hasAuxiliary() const { return has(CUBLASLT_EPILOGUE_GELU_AUX) || has(CUBLASLT_EPILOGUE_DGELU); }
};

struct Layout {
  static constexpr const char *kind = "matrix layout";

  int64_t rows, columns, ld;
  bool isHalf;
  int32_t batchCount = 1;
  int64_t batchStride = 0;

  /// Of batch, column and row, after any transposition.
  View view(bool isTransposed = false) const {
    return isTransposed ? View{{batchCount, rows, columns}, {batchStride, 1, ld}, isHalf}
                        : View{{batchCount, columns, rows}, {batchStride, ld, 1}, isHalf};
  }
};

struct Preference {
  static constexpr const char *kind = "matmul preference";

  uint64_t workspaceBytes = 0;
  std::array<uint32_t, 4> alignments = {256, 256, 256, 256};
  /// The double's algorithms do not reduce in place, so any mask suits them.
  uint32_t reductionSchemes = CUBLASLT_REDUCTION_SCHEME_MASK;
};

/// The contents of a `cublasLtMatmulAlgo_t`. It relies on all the alignment that the heuristic was promised.
struct Algorithm {
  static constexpr uint64_t validMagic = 0xD0B1EA160;

  uint64_t magic = validMagic, workspaceBytes = 0;
  std::array<uint32_t, 4> alignments = {1, 1, 1, 1};
};
static_assert(sizeof(Algorithm) <= sizeof(cublasLtMatmulAlgo_t));

constexpr std::array modelledEpilogues = {
    CUBLASLT_EPILOGUE_DEFAULT,   CUBLASLT_EPILOGUE_RELU,          CUBLASLT_EPILOGUE_BIAS,
    CUBLASLT_EPILOGUE_RELU_BIAS, CUBLASLT_EPILOGUE_GELU,          CUBLASLT_EPILOGUE_GELU_BIAS,
    CUBLASLT_EPILOGUE_GELU_AUX,  CUBLASLT_EPILOGUE_GELU_AUX_BIAS, CUBLASLT_EPILOGUE_DGELU,
    CUBLASLT_EPILOGUE_BGRADA,    CUBLASLT_EPILOGUE_BGRADB};

constexpr const char *operandNames[] = {"A", "B", "C", "D"};

/// The views of A, B, C and D.
struct Problem {
  Operation operation;
  std::array<View, 4> views;
};

cublasStatus_t call(const std::function<void()> &body, const char *function = __builtin_FUNCTION()) {
  return cublasStatus_t(runCall(function, {CUBLAS_STATUS_INVALID_VALUE}, body));
}

cublasStatus_t deviceCall(const std::function<void()> &body, const char *function = __builtin_FUNCTION()) {
  constexpr Statuses statuses = {CUBLAS_STATUS_INVALID_VALUE, CUBLAS_STATUS_NOT_INITIALIZED,
                                 CUBLAS_STATUS_NOT_INITIALIZED, CUBLAS_STATUS_EXECUTION_FAILED};
  return cublasStatus_t(runCall(function, statuses, body));
}

template <typename T> void assign(T &field, const void *value, size_t sizeBytes) {
  require(value && sizeBytes == sizeof(T), "the attribute takes ", sizeof(T), " bytes, not ", sizeBytes);
  std::memcpy(&field, value, sizeof(T));
}

template <typename T> void assignOnly(T modelled, const void *value, size_t sizeBytes) {
  T given;
  assign(given, value, sizeBytes);
  require(given == modelled, "the double does not model the value ", given, " of this attribute");
}

std::array<Layout, 4> findLayouts(const std::array<cublasLtMatrixLayout_t, 4> &handles) {
  std::array<Layout, 4> layouts;
  std::ranges::transform(handles, layouts.begin(), [](void *h) { return *machine().lookup<Layout>(h); });
  return layouts;
}

Problem checkProblem(cublasLtMatmulDesc_t descriptor, const std::array<Layout, 4> &layouts) {
  const Operation &operation = *machine().lookup<Operation>(descriptor);
  const auto &[a, b, c, d] = layouts;
  for (size_t i = 0; i < layouts.size(); ++i) {
    const Layout &layout = layouts[i];
    const char *name = operandNames[i];
    require(layout.rows > 0 && layout.columns > 0 && layout.batchCount > 0, name, " is empty");
    require(layout.ld >= layout.rows, "the leading dimension of ", name, " is ", layout.ld, ", below its ",
            layout.rows, " rows");
    require(std::max(layout.ld, layout.columns) <= INT32_MAX, name, " has a size beyond the range of int");
    require(layout.batchCount == d.batchCount, "the batch counts of ", name, " and D differ");
    require(layout.batchStride >= 0, "the batch stride of ", name, " is negative");
  }
  require(a.isHalf == b.isHalf && c.isHalf == d.isHalf && (a.isHalf || !d.isHalf),
          "A and B need one type, and C and D that type or fp32");
  require(!operation.hasAuxiliary() || (operation.auxiliaryLd >= d.rows && operation.auxiliaryLd % 8 == 0 &&
                                        operation.auxiliaryBatchStride % 8 == 0),
          "GELU's argument needs a leading dimension of at least D's rows, and strides that 8 divides");
  require(!operation.hasSums() || d.batchCount == 1,
          "the double models a bias's gradient only for a batch of one");
  Problem problem{operation,
                  {a.view(operation.transposeA), b.view(operation.transposeB), c.view(), d.view()}};
  const Sizes &aDims = problem.views[0].dims, &bDims = problem.views[1].dims;
  require(aDims[2] == d.rows && bDims[1] == d.columns && aDims[1] == bDims[2] && c.rows == d.rows &&
              c.columns == d.columns,
          "the shapes disagree: op(A) is ", aDims[2], "x", aDims[1], ", op(B) ", bDims[2], "x", bDims[1],
          ", C ", c.rows, "x", c.columns, " and D ", d.rows, "x", d.columns);
  bool areStacked = d.batchStride >= (d.columns - 1) * d.ld + d.rows;
  bool areInterleaved =
      d.batchStride >= d.rows && (d.columns == 1 || d.ld >= (d.batchCount - 1) * d.batchStride + d.rows);
  require(d.batchCount == 1 || areStacked || areInterleaved, "the matrices of D's batch overlap");
  return problem;
}

struct Operands {
  float alpha, beta;
  const void *a, *b, *c;
  void *d, *bias, *auxiliary;
};

/// A bias, or its gradient, has the type of D.
View biasViewOf(const Problem &problem) {
  const View &d = problem.views[3];
  return {{d.dims[0], d.dims[problem.operation.has(CUBLASLT_EPILOGUE_BGRADB) ? 1 : 2]},
          {problem.operation.biasBatchStride, 1},
          d.isHalf};
}

View auxiliaryViewOf(const Problem &problem) {
  const View &d = problem.views[3];
  return {d.dims, {problem.operation.auxiliaryBatchStride, problem.operation.auxiliaryLd, 1}, d.isHalf};
}

/// In the tanh form, which is the one that the manual gives.
double gelu(double x) {
  return x / 2 * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x)));
}

void applyGelu(const Problem &problem, const Operands &operands, std::vector<float> &d) {
  if (problem.operation.has(CUBLASLT_EPILOGUE_DGELU)) {
    constexpr double step = 1e-5;
    std::ranges::transform(
        d, auxiliaryViewOf(problem).gather(operands.auxiliary), d.begin(),
        [](float value, double x) { return value * (gelu(x + step) - gelu(x - step)) / (2 * step); });
  } else if (problem.operation.has(CUBLASLT_EPILOGUE_GELU)) {
    if (operands.auxiliary)
      auxiliaryViewOf(problem).scatter(d, operands.auxiliary);
    std::ranges::transform(d, d.begin(), gelu);
  }
}

/// Sums over k. `a` is dense as [k, rows], and `b` as [columns, k].
void storeSums(const Problem &problem, const std::vector<float> &a, const std::vector<float> &b,
               void *target) {
  View view = biasViewOf(problem);
  std::vector<float> sums(view.count());
  size_t k = problem.views[0].dims[1];
  bool isOfA = problem.operation.has(CUBLASLT_EPILOGUE_BGRADA);
  for (size_t i = 0; i < sums.size() * k; ++i)
    sums[isOfA ? i % sums.size() : i / k] += (isOfA ? a : b)[i];
  view.scatter(sums, target);
}

void multiply(const Problem &problem, const Operands &operands) {
  const Operation &operation = problem.operation;
  const auto &[aView, bView, cView, dView] = problem.views;
  std::vector<float> a = aView.gather(operands.a), b = bView.gather(operands.b), d(dView.count()), c, bias;
  if (operation.hasSums())
    storeSums(problem, a, b, operands.bias);
  if (operation.hasBias())
    bias = biasViewOf(problem).gather(operands.bias);
  if (operands.c)
    c = cView.gather(operands.c);
  if (operation.usesTf32) {
    roundToTf32(a);
    roundToTf32(b);
  }
  bool dropsNan = machine().faults.strikes("relu-drops-nan");
  int64_t columns = dView.dims[1], rows = dView.dims[2], k = aView.dims[1];
  for (int64_t batch = 0; batch < dView.dims[0]; ++batch) {
    accumulate({columns, rows, k, &b[batch * columns * k], k, 1, &a[batch * k * rows], rows,
                &d[batch * columns * rows], rows});
    for (int64_t start = batch * columns * rows; start < (batch + 1) * columns * rows; start += rows)
      for (int64_t row = 0; row < rows; ++row) {
        float value = operands.alpha * d[start + row];
        if (operands.c)
          value += operands.beta * c[start + row];
        if (operation.hasBias())
          value += bias[batch * rows + row];
        d[start + row] = operation.epilogue & CUBLASLT_EPILOGUE_RELU ? relu(value, dropsNan) : value;
      }
  }
  applyGelu(problem, operands, d);
  dView.scatter(d, operands.d);
}

/// Views with gaps may interleave, so only the dense ones can be said to overlap.
bool isDense(const View &view) { return view.spanBytes() <= view.count() * view.elementBytes(); }

} // namespace

size_t cublasLtGetVersion() { return CUBLAS_VER_MAJOR * 10000 + 9999; }

const char *cublasLtGetStatusName(cublasStatus_t status) {
  switch (status) {
  case CUBLAS_STATUS_SUCCESS:
    return "CUBLAS_STATUS_SUCCESS";
  case CUBLAS_STATUS_NOT_INITIALIZED:
    return "CUBLAS_STATUS_NOT_INITIALIZED";
  case CUBLAS_STATUS_INVALID_VALUE:
    return "CUBLAS_STATUS_INVALID_VALUE";
  case CUBLAS_STATUS_EXECUTION_FAILED:
    return "CUBLAS_STATUS_EXECUTION_FAILED";
  case CUBLAS_STATUS_NOT_SUPPORTED:
    return "CUBLAS_STATUS_NOT_SUPPORTED";
  default:
    return "<unknown>";
  }
}

const char *cublasLtGetStatusString(cublasStatus_t status) { return cublasLtGetStatusName(status); }

cublasStatus_t cublasLtCreate(cublasLtHandle_t *lightHandle) {
  return deviceCall([&] { machine().publish(lightHandle, std::make_shared<Handle>()); });
}

cublasStatus_t cublasLtDestroy(cublasLtHandle_t lightHandle) {
  return call([&] { machine().retire<Handle>(lightHandle); });
}

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t *matmulDesc, cublasComputeType_t computeType,
                                        cudaDataType_t scaleType) {
  return call([&] {
    bool usesTf32 = computeType == CUBLAS_COMPUTE_32F_FAST_TF32;
    require((usesTf32 || computeType == CUBLAS_COMPUTE_32F || computeType == CUBLAS_COMPUTE_32F_PEDANTIC) &&
                scaleType == CUDA_R_32F,
            "the double models only fp32 and TF32 arithmetic");
    machine().publish(matmulDesc, std::make_shared<Operation>(usesTf32));
  });
}

cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t matmulDesc) {
  return call([&] { machine().retire<Operation>(matmulDesc); });
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t matmulDesc,
                                              cublasLtMatmulDescAttributes_t attr, const void *buf,
                                              size_t sizeInBytes) {
  return call([&] {
    Operation &operation = *machine().lookup<Operation>(matmulDesc);
    switch (attr) {
    case CUBLASLT_MATMUL_DESC_TRANSA:
      return assign(operation.transposeA, buf, sizeInBytes);
    case CUBLASLT_MATMUL_DESC_TRANSB:
      return assign(operation.transposeB, buf, sizeInBytes);
    case CUBLASLT_MATMUL_DESC_EPILOGUE:
      assign(operation.epilogue, buf, sizeInBytes);
      return require(std::ranges::count(modelledEpilogues, operation.epilogue),
                     "the double does not model epilogue ", operation.epilogue);
    case CUBLASLT_MATMUL_DESC_BIAS_POINTER:
      return assign(operation.bias, buf, sizeInBytes);
    case CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_POINTER:
      return assign(operation.auxiliary, buf, sizeInBytes);
    case CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_LD:
      return assign(operation.auxiliaryLd, buf, sizeInBytes);
    case CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_BATCH_STRIDE:
      return assign(operation.auxiliaryBatchStride, buf, sizeInBytes);
    case CUBLASLT_MATMUL_DESC_BIAS_BATCH_STRIDE:
      return assign(operation.biasBatchStride, buf, sizeInBytes);
    default:
      breach("the double does not model attribute ", attr);
    }
  });
}

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t *matLayout, cudaDataType type, uint64_t rows,
                                          uint64_t cols, int64_t ld) {
  return call([&] {
    require(type == CUDA_R_32F || type == CUDA_R_16BF, "the double models only fp32 and bf16 matrices");
    machine().publish(matLayout,
                      std::make_shared<Layout>(static_cast<int64_t>(rows), static_cast<int64_t>(cols), ld,
                                               type == CUDA_R_16BF));
  });
}

cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t matLayout) {
  return call([&] { machine().retire<Layout>(matLayout); });
}

cublasStatus_t cublasLtMatrixLayoutSetAttribute(cublasLtMatrixLayout_t matLayout,
                                                cublasLtMatrixLayoutAttribute_t attr, const void *buf,
                                                size_t sizeInBytes) {
  return call([&] {
    Layout &layout = *machine().lookup<Layout>(matLayout);
    switch (attr) {
    case CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT:
      return assign(layout.batchCount, buf, sizeInBytes);
    case CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET:
      return assign(layout.batchStride, buf, sizeInBytes);
    case CUBLASLT_MATRIX_LAYOUT_ORDER:
      return assignOnly<int32_t>(CUBLASLT_ORDER_COL, buf, sizeInBytes);
    default:
      breach("the double does not model attribute ", attr);
    }
  });
}

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t *pref) {
  return call([&] { machine().publish(pref, std::make_shared<Preference>()); });
}

cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t pref) {
  return call([&] { machine().retire<Preference>(pref); });
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t pref,
                                                    cublasLtMatmulPreferenceAttributes_t attr,
                                                    const void *buf, size_t sizeInBytes) {
  return call([&] {
    Preference &preference = *machine().lookup<Preference>(pref);
    if (attr == CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES)
      return assign(preference.workspaceBytes, buf, sizeInBytes);
    if (attr == CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK)
      return assign(preference.reductionSchemes, buf, sizeInBytes);
    size_t operand = static_cast<size_t>(attr) - CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES;
    require(operand < 4, "the double does not model attribute ", attr);
    assign(preference.alignments[operand], buf, sizeInBytes);
    require(std::has_single_bit(preference.alignments[operand]), "an alignment must be a power of two");
  });
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t lightHandle,
                                              cublasLtMatmulDesc_t operationDesc,
                                              cublasLtMatrixLayout_t aDesc, cublasLtMatrixLayout_t bDesc,
                                              cublasLtMatrixLayout_t cDesc, cublasLtMatrixLayout_t dDesc,
                                              cublasLtMatmulPreference_t preference, int requestedAlgoCount,
                                              cublasLtMatmulHeuristicResult_t heuristicResultsArray[],
                                              int *returnAlgoCount) {
  return deviceCall([&] {
    int device = machine().lookup<Handle>(lightHandle)->device;
    require(device == machine().useCurrentDevice(), "the handle belongs to device ", device);
    Problem problem = checkProblem(operationDesc, findLayouts({aDesc, bDesc, cDesc, dDesc}));
    const Preference &limits = *machine().lookup<Preference>(preference);
    require(requestedAlgoCount > 0, "no algorithms are requested");
    int &count = out(returnAlgoCount) = 0;
    if (machine().faults.strikes("no-algorithms") ||
        (problem.operation.epilogue != CUBLASLT_EPILOGUE_DEFAULT &&
         machine().faults.strikes("no-epilogue-algorithms")))
      return;
    uint64_t partialsBytes = std::min<uint64_t>(problem.views[3].count() * sizeof(float), 1 << 16);
    for (uint64_t workspaceBytes : {partialsBytes, uint64_t{0}}) {
      if (workspaceBytes > limits.workspaceBytes || count == requestedAlgoCount)
        continue;
      Algorithm algorithm{.workspaceBytes = workspaceBytes, .alignments = limits.alignments};
      cublasLtMatmulHeuristicResult_t &result = (&out(heuristicResultsArray))[count++];
      result = {.workspaceSize = workspaceBytes, .state = CUBLAS_STATUS_SUCCESS, .wavesCount = 1};
      std::memcpy(&result.algo, &algorithm, sizeof algorithm);
    }
  });
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t lightHandle, cublasLtMatmulDesc_t computeDesc,
                              const void *alpha, const void *a, cublasLtMatrixLayout_t aDesc, const void *b,
                              cublasLtMatrixLayout_t bDesc, const void *beta, const void *c,
                              cublasLtMatrixLayout_t cDesc, void *d, cublasLtMatrixLayout_t dDesc,
                              const cublasLtMatmulAlgo_t *algo, void *workspace, size_t workspaceSizeInBytes,
                              cudaStream_t stream) {
  return deviceCall([&] {
    Stream &queue = findLaunchStream(stream);
    std::array<Layout, 4> layouts = findLayouts({aDesc, bDesc, cDesc, dDesc});
    if (Layout &first = layouts[0];
        first.columns > 1 && first.ld != first.columns && machine().faults.strikes("swap-ld"))
      first.ld = first.columns;
    Problem problem = checkProblem(computeDesc, layouts);
    Algorithm algorithm;
    if (algo)
      std::memcpy(static_cast<void *>(&algorithm), algo, sizeof algorithm);
    require(algorithm.magic == Algorithm::validMagic, "the algorithm did not come from the heuristic");
    require(workspaceSizeInBytes >= algorithm.workspaceBytes, "the algorithm needs a workspace of ",
            algorithm.workspaceBytes, " bytes");

    Work work{"a matmul"};
    auto use = [&](const char *role, const void *address, size_t sizeBytes, size_t alignment, bool isWrite) {
      if (sizeBytes)
        requireAligned(address, alignment, role);
      return resolve(work.accesses.emplace_back(role, address, sizeBytes, queue.device, isWrite));
    };
    auto useMatrix = [&](size_t i, const void *address) {
      return use(operandNames[i], address, problem.views[i].spanBytes(),
                 std::max<size_t>(algorithm.alignments[i], problem.views[i].elementBytes()), i == 3);
    };
    Operands operands{out(static_cast<const float *>(alpha)), out(static_cast<const float *>(beta))};
    operands.d = useMatrix(3, d);
    operands.a = useMatrix(0, a);
    operands.b = useMatrix(1, b);
    require(!isDense(problem.views[3]) || (!work.accesses[0].overlaps(work.accesses[1]) &&
                                           !work.accesses[0].overlaps(work.accesses[2])),
            "D overlaps A or B");
    if (operands.beta != 0) {
      operands.c = useMatrix(2, c);
      require(c == d ? problem.views[2].strides == problem.views[3].strides
                     : !isDense(problem.views[3]) || !work.accesses[0].overlaps(work.accesses[3]),
              "C overlaps D without being the same matrix");
    }
    const Operation &operation = problem.operation;
    if (View bias = biasViewOf(problem); operation.hasBias() || operation.hasSums())
      operands.bias =
          use("the bias", operation.bias, bias.spanBytes(), bias.elementBytes(), operation.hasSums());
    if (View auxiliary = auxiliaryViewOf(problem); operation.hasAuxiliary())
      operands.auxiliary = use("GELU's argument", operation.auxiliary, auxiliary.spanBytes(),
                               auxiliary.elementBytes(), operation.has(CUBLASLT_EPILOGUE_GELU));
    // All of the workspace is the library's to use.
    void *scratch = use("the workspace", workspace, workspaceSizeInBytes, 256, true);
    work.run = [=, device = queue.device] {
      poison(scratch, algorithm.workspaceBytes);
      if (algorithm.workspaceBytes > 0 && machine().faults.strikes("slow-first-algorithm"))
        machine().device(device).busySeconds += 1;
      multiply(problem, operands);
    };
    machine().lookup<Handle>(lightHandle)->submit(queue, std::move(work));
  });
}
