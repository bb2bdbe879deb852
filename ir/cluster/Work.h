#pragma once

#include "ir/support/Routine.h"

#include <llvm/ADT/StringRef.h>

#include <array>
#include <optional>

// What a step asks of a device, in the terms that its time is predicted from.
namespace allot {

/// Each has rates of its own on a measured device. A convolution's three directions are adjacent, in the
/// order of `plan::Convolution::Direction`.
enum class WorkKind : uint8_t {
  /// A kernel that walks its operands in step.
  Map,
  Reduction,
  /// A kernel that computes or checks its addresses, as pooling and embeddings do.
  Indexed,
  Matmul,
  Convolution,
  ConvolutionData,
  ConvolutionFilter,
  Winograd,
  WinogradData,
  WinogradFilter,
  Narrow,
  NarrowData,
  NarrowFilter,
  Depthwise,
  DepthwiseData,
  DepthwiseFilter,
};
inline constexpr int workKindCount = 16;
llvm::StringRef nameOf(WorkKind kind);

/// `direction` is 0 for a matmul.
WorkKind workKindOf(Routine routine, int direction);
/// Nothing for a kernel.
std::optional<Routine> routineOf(WorkKind kind);

struct Work {
  WorkKind kind = WorkKind::Map;
  /// For a convolution, those of the direct method.
  double flops = 0;
  /// All that is read and written.
  double bytes = 0;
  /// Those of `bytes` that may cost more than a read: a convolution's filter, which is repacked, or else
  /// results that are written to fresh memory.
  double costlyBytes = 0;
  /// What a library call does beside its products, and so not on tensor cores: attention's softmax.
  double scalarFlops = 0;

  /// With `times` of `other` added to each figure.
  Work plus(const Work &other, double times) const {
    return {kind, flops + times * other.flops, bytes + times * other.bytes,
            costlyBytes + times * other.costlyBytes, scalarFlops + times * other.scalarFlops};
  }
};

/// Fused attention as a matmul, from the operations of its products and the bytes of its tensors. With
/// `storesScores` it runs in blocks of queries whose scores pass through memory.
Work attentionWork(double flops, double bytes, double headWidth, bool storesScores);

/// The time of a step, its launch included, as a sum of four terms.
struct WorkRate {
  double seconds = 0, secondsPerFlop = 0, secondsPerByte = 0, secondsPerCostlyByte = 0;

  double secondsOf(const Work &work) const {
    return seconds + secondsPerFlop * work.flops + secondsPerByte * work.bytes +
           secondsPerCostlyByte * work.costlyBytes;
  }
};

/// In fp32.
struct MeasuredRates {
  /// By `WorkKind`. The data sheet serves for a kind that was not timed.
  std::array<std::optional<WorkRate>, workKindCount> byKind;

  const std::optional<WorkRate> &of(WorkKind kind) const { return byKind[static_cast<size_t>(kind)]; }
};

} // namespace allot
