#include "ir/cluster/Work.h"

#include <algorithm>

namespace allot {

static constexpr int directionCount = 3;

llvm::StringRef nameOf(WorkKind kind) {
  static constexpr std::array<llvm::StringLiteral, workKindCount> names = {
      "map",           "reduction", "indexed",        "matmul",          "conv",   "conv_data",
      "conv_filter",   "winograd",  "winograd_data",  "winograd_filter", "narrow", "narrow_data",
      "narrow_filter", "depthwise", "depthwise_data", "depthwise_filter"};
  return names[static_cast<size_t>(kind)];
}

Work attentionWork(double flops, double bytes, double headWidth, bool storesScores) {
  // A score takes two products of a head's width, and the operations of a softmax. In memory it is written
  // and read, before the softmax and after.
  constexpr double operationsPerScore = 25, bytesPerScore = 4 * sizeof(float);
  double scores = flops / (4 * std::max(headWidth, 1.0));
  return {.kind = WorkKind::Matmul,
          .flops = flops,
          .bytes = bytes + (storesScores ? bytesPerScore * scores : 0),
          .scalarFlops = operationsPerScore * scores};
}

WorkKind workKindOf(Routine routine, int direction) {
  if (routine == Routine::Matmul)
    return WorkKind::Matmul;
  int family = static_cast<int>(routine) - static_cast<int>(Routine::Convolution);
  return static_cast<WorkKind>(static_cast<int>(WorkKind::Convolution) + family * directionCount + direction);
}

std::optional<Routine> routineOf(WorkKind kind) {
  if (kind < WorkKind::Matmul)
    return std::nullopt;
  if (kind == WorkKind::Matmul)
    return Routine::Matmul;
  int family = (static_cast<int>(kind) - static_cast<int>(WorkKind::Convolution)) / directionCount;
  return static_cast<Routine>(static_cast<int>(Routine::Convolution) + family);
}

} // namespace allot
