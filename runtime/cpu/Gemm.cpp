#include "runtime/cpu/Gemm.h"

#include "ir/support/Bfloat.h"
#include "runtime/cpu/Primitives.h"

namespace allot::cpu {
namespace {

/// The fewest elements of an epilogue that are worth a thread.
constexpr int64_t epilogueGrain = 1 << 15;

bool crowdsCache(const Matrix &matrix) { return matrix.leadingStride % (8 * lineFloats) == 0; }

/// `lineCount` rows of `matrix` as it lies in memory, each of `length`.
Matrix copyBlock(Matrix matrix, int64_t lineCount, int64_t length, float *block) {
  int64_t stride = paddedStride(length);
  for (int64_t line = 0; line < lineCount; ++line)
    std::copy_n(matrix.data + line * matrix.leadingStride, length, block + line * stride);
  return {block, stride, matrix.transposed};
}

template <class T> void clampRange(T *values, int64_t count) {
  for (int64_t i = 0; i < count; ++i)
    values[i] = static_cast<float>(values[i]) < 0 ? T() : values[i];
}

} // namespace

Staging::Staging(GemmShape shape, Matrix lhs, Matrix rhs) {
  // With more rows, sgemm packs the right side itself. With very few uses of each element, no copy pays.
  constexpr int64_t mostRowsInPlace = 256, fewestUses = 32, cachedFloats = 1 << 19;
  bool isStreamed = shape.columns * shape.depth >= cachedFloats && shape.rows >= 4;
  copiesLhs = lhs.transposed && crowdsCache(lhs) && shape.columns >= fewestUses;
  copiesRhs = !rhs.transposed && (lhs.transposed || shape.rows <= mostRowsInPlace) &&
              (isStreamed || (crowdsCache(rhs) && shape.rows >= fewestUses));
  // Blocks that stay in the second-level cache, in sizes that suit sgemm's tiles.
  auto evenly = [](int64_t extent, int64_t most, int64_t multiple) {
    return std::min(extent, llvm::divideCeilSigned(extent, llvm::divideCeilSigned(extent, most) * multiple) *
                                multiple);
  };
  block = {copiesLhs ? evenly(shape.rows, 480, 48) : shape.rows,
           copiesRhs ? evenly(shape.columns, 1008, 48) : shape.columns,
           evenly(shape.depth, std::clamp<int64_t>(shape.rows, 64, 256), 8)};
}

int64_t Staging::workspaceFloats() const {
  return block.depth *
         ((copiesLhs ? paddedStride(block.rows) : 0) + (copiesRhs ? paddedStride(block.columns) : 0));
}

void Gemm::multiply(GemmShape shape, Matrix lhs, Matrix rhs, float *result, int64_t resultStride,
                    bool accumulate) {
  dnnl_status_t status = dnnl_sgemm(lhs.transposed ? 'T' : 'N', rhs.transposed ? 'T' : 'N', shape.rows,
                                    shape.columns, shape.depth, 1, lhs.data, lhs.leadingStride, rhs.data,
                                    rhs.leadingStride, accumulate ? 1 : 0, result, resultStride);
  if (status != dnnl_success)
    failure = status;
}

void Gemm::multiplyStaged(GemmShape shape, Matrix lhs, Matrix rhs, float *result, int64_t resultStride,
                          bool accumulate, const Staging &staging, float *workspace) {
  if (!staging.isNeeded())
    return multiply(shape, lhs, rhs, result, resultStride, accumulate);
  const GemmShape &block = staging.block;
  float *rhsBlock = workspace + (staging.copiesLhs ? block.depth * paddedStride(block.rows) : 0);
  for (int64_t term = 0; term < shape.depth; term += block.depth)
    for (int64_t column = 0; column < shape.columns; column += block.columns) {
      int64_t depth = std::min(block.depth, shape.depth - term),
              columns = std::min(block.columns, shape.columns - column);
      Matrix right = rhs.from(term, column);
      if (staging.copiesRhs)
        right = copyBlock(right, depth, columns, rhsBlock);
      for (int64_t row = 0; row < shape.rows; row += block.rows) {
        int64_t rows = std::min(block.rows, shape.rows - row);
        Matrix left = lhs.from(row, term);
        multiply({rows, columns, depth}, staging.copiesLhs ? copyBlock(left, depth, rows, workspace) : left,
                 right, result + row * resultStride + column, resultStride, accumulate || term > 0);
      }
    }
}

Status Gemm::status() const { return statusOf(static_cast<dnnl_status_t>(failure.load())); }

void clampAtZero(const Team &team, void *values, int64_t count, ElementType type) {
  int jobCount = team.threadsFor(count, epilogueGrain);
  team.run(jobCount, [&](int job) {
    ShardBounds share = shareOf(count, job, jobCount, lineFloats);
    if (type == ElementType::BF16)
      clampRange(static_cast<Bfloat *>(values) + share.begin, share.size);
    else
      clampRange(static_cast<float *>(values) + share.begin, share.size);
  });
}

void Epilogue::applyToRow(float *row, int64_t columns) const {
  if (bias)
    std::transform(row, row + columns, bias, row, std::plus());
  if (relu)
    clampRange(row, columns);
}

void Epilogue::apply(const Team &team, float *result, int64_t rows, int64_t columns) const {
  if (!bias) {
    if (relu)
      clampAtZero(team, result, rows * columns, ElementType::F32);
    return;
  }
  int jobCount = team.threadsFor(rows * columns, epilogueGrain);
  team.run(jobCount, [&](int job) {
    ShardBounds share = shareOf(rows, job, jobCount);
    for (int64_t row = share.begin; row < share.end(); ++row)
      applyToRow(result + row * columns, columns);
  });
}

} // namespace allot::cpu
