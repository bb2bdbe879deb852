#include "runtime/cpu/Gemm.h"

#include "runtime/cpu/Primitives.h"

namespace allot::cpu {

void Gemm::multiply(GemmShape shape, Matrix lhs, Matrix rhs, float *result, int64_t resultStride,
                    bool accumulate) {
  dnnl_status_t status = dnnl_sgemm(lhs.transposed ? 'T' : 'N', rhs.transposed ? 'T' : 'N', shape.rows,
                                    shape.columns, shape.depth, 1, lhs.data, lhs.leadingStride, rhs.data,
                                    rhs.leadingStride, accumulate ? 1 : 0, result, resultStride);
  if (status != dnnl_success)
    failure = status;
}

Status Gemm::status() const { return statusOf(static_cast<dnnl_status_t>(failure.load())); }

static void clampAtZero(float *values, int64_t count) {
  for (int64_t i = 0; i < count; ++i)
    values[i] = values[i] < 0 ? 0 : values[i];
}

void Epilogue::apply(const Team &team, float *result, int64_t rows, int64_t columns) const {
  if (!bias && !relu)
    return;
  constexpr int64_t grain = 1 << 15;
  int jobCount = team.threadsFor(rows * columns, grain);
  team.run(jobCount, [&](int job) {
    ShardBounds share = shareOf(rows, job, jobCount);
    if (!bias) {
      clampAtZero(result + share.begin * columns, share.size * columns);
      return;
    }
    for (int64_t row = share.begin; row < share.end(); ++row) {
      float *values = result + row * columns;
      std::transform(values, values + columns, bias, values, std::plus());
      if (relu)
        clampAtZero(values, columns);
    }
  });
}

} // namespace allot::cpu
