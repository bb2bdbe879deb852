#pragma once

#include "ir/plan/Buffer.h"

// Facts about bound sizes and views, on which the verifier and the backends must agree.
namespace allot::plan {

/// Binds sizes that depend on no shard.
Sizes atBatch(Sizes sizes, const RunSizes &run);
Distributed atBatch(Distributed tensor, const RunSizes &run);

llvm::SmallVector<int64_t, 6> valuesOf(llvm::ArrayRef<Size> sizes);

/// The product of `extents`, saturated on overflow.
int64_t elementCount(llvm::ArrayRef<Size> extents);

/// Whether two allocations in one space of one device share a byte.
bool overlap(const Allocation &a, const Allocation &b);

/// The largest power of two, up to `bufferAlignment`, that the address of a view is a multiple of.
int64_t alignmentOf(const View &view, ElementType type);

/// How the last two axes of a matmul's operand lie in memory.
struct MatrixLayout {
  /// Whether it is the last axis but one that has stride 1.
  bool transposed = false;
  /// The stride of the other axis. It is a valid leading dimension even where that axis has extent 1.
  int64_t leadingStride = 1;
};

/// Nothing if the strides break the rule of `Matmul`.
std::optional<MatrixLayout> matrixLayoutOf(const View &view);

} // namespace allot::plan
