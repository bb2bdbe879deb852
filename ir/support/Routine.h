#pragma once

#include <llvm/ADT/ArrayRef.h>

#include <cstdint>

namespace allot {

/// The families of library calls that run at different rates.
enum class Routine : uint8_t {
  Matmul,
  /// Any convolution but those below.
  Convolution,
  /// Wide, 3x3 or 5x5 and contiguous, so that Winograd's method can skip multiplications.
  Winograd,
  /// Each filter sees a few channels, as in the first layer on an image.
  Narrow,
  /// Each filter sees one channel of several, so there is no matrix product in it.
  Depthwise,
};

/// `filter` is [filters, channels of a group, window...], and `channels` are the input's.
Routine convolutionRoutine(int64_t channels, llvm::ArrayRef<int64_t> filter, llvm::ArrayRef<int64_t> strides,
                           llvm::ArrayRef<int64_t> dilations);

} // namespace allot
