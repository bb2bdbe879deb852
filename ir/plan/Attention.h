#pragma once

#include "ir/plan/Step.h"

#include <array>

namespace allot::plan {

/// A bound call of `attention` or `attention_gradient`. For each row of the batch and each head,
///
///     scores[i,j] = scale · query[i] · key[j] + bias[i,j]
///     scores[i,j] = addsFill ? scores[i,j] + fill : fill        where key j is hidden from query i
///     result[i]   = Σj dropout(softmax(scores[i]))[j] · value[j]
///
/// A key is visible if minOffset <= j - i <= maxOffset, mask[i,j] holds, and the two labels are equal. A
/// backend may skip hidden pairs whose weight is 0, so an infinity or a NaN in a hidden key or value need not
/// reach the result. Scores, weights and sums are F32, and a BF16 call may round the factors of its products.
///
/// The operands are query [B,Q,H,D], key [B,K,G,D] and value [B,K,G,E], all F32 or all BF16, where head h
/// reads group h / (H / G). Then come those of these that the call has, which their types tell apart:
///
/// | bias         | F32 or BF16 | [B,H,Q,K] |
/// | mask         | Bool        | [B,H,Q,K] |
/// | query labels | I64         | [B,H,Q,1] | always with the keys' labels
/// | key labels   | I64         | [B,H,1,K] |
/// | draws        | F32         | [B,H,Q,1] | exactly if there is dropout
///
/// Each may have 1 for any extent, and is then broadcast. Padding is a mask of [B,1,1,K], and the labels of
/// packed documents are their numbers. The results are result [B,Q,H,E] and the statistics.
///
/// `attention_gradient` takes the same operands, and then the result, the statistics and the result's
/// gradient. It gives the gradients of the query, the key and the value and, if asked, the bias, each in the
/// type and shape of its operand. They may lie side by side in one buffer.
///
/// The last axis of each tensor has stride 1, and the other strides are free.
struct AttentionCall {
  /// The axes are in the order batch, head, row, column, whatever their order in the call. The stride of an
  /// axis of extent 1 is 0, so that a broadcast operand can be indexed as if it were whole.
  struct Tensor {
    View view;
    ElementType type = ElementType::F32;
    std::array<int64_t, 4> extents{}, strides{};

    /// In elements, from the view's offset.
    int64_t offsetOf(int64_t batch, int64_t head, int64_t row, int64_t column = 0) const {
      return batch * strides[0] + head * strides[1] + row * strides[2] + column * strides[3];
    }
  };

  /// The call must be one that its function accepts.
  AttentionCall(const Call &bound, llvm::ArrayRef<ElementType> types);

  /// The keys in the band of a query.
  ShardBounds keysOf(int64_t queryRow) const;
  /// Whether the band is all that hides keys, and it leaves each query one.
  bool everyQuerySeesAKey() const;

  bool isGradient = false;
  /// A device's share of the heads may be empty while it holds the groups. Their gradients are then 0.
  int64_t batch = 0, heads = 0, groups = 0, queryCount = 0, keyCount = 0, keyWidth = 0, valueWidth = 0;

  Tensor query, key, value, result;
  /// Dense F32 [B,H,Q,2], which `attention` fills as its backend likes, for `attention_gradient` alone.
  Tensor statistics;
  std::optional<Tensor> bias, mask, queryLabels, keyLabels, draws;
  /// For `attention_gradient`.
  Tensor dResult, dQuery, dKey, dValue;
  std::optional<Tensor> dBias;

  float scale = 1;
  /// Within -queryCount to keyCount. An open side is at -queryCount or keyCount, and causal is maxOffset 0.
  int64_t minOffset = 0, maxOffset = 0;
  /// -∞, or the large negative number that a program wrote in its place. The two differ for a query that sees
  /// no key, which then averages all the values.
  float fill = 0;
  /// Only with a finite `fill`. A hidden score then has a gradient.
  bool addsFill = false;
  /// Whether a query whose scores are all -∞ gives zeros and no gradients. Otherwise softmax makes it NaN.
  bool zeroesEmptyRows = false;
  /// The probability of dropping a weight. The others are divided by 1 - `dropout`.
  float dropout = 0;
};

/// Dropout keeps weight [i,j] if `dropoutBits(dropoutKey(draws[i], i), j) >= dropoutThreshold(dropout)`. The
/// draws come from `random`, and so depend on the row's place in the whole tensor and on no placement.
/// `Word` is `uint32_t` or a vector of them.
template <class Word> [[gnu::always_inline]] inline Word mixBits(Word x) {
  x = (x ^ (x >> 16)) * 0x7FEB352DU;
  x = (x ^ (x >> 15)) * 0x846CA68BU;
  return x ^ (x >> 16);
}
inline uint32_t dropoutKey(float draw, int64_t queryRow) {
  return mixBits(mixBits(static_cast<uint32_t>(draw * 0x1p24F)) + static_cast<uint32_t>(queryRow));
}
/// 24 bits.
template <class Word> [[gnu::always_inline]] inline Word dropoutBits(Word key, uint32_t keyRow) {
  return mixBits(key + keyRow * 0x9E3779B9U) >> 8;
}
inline uint32_t dropoutThreshold(float dropout) { return static_cast<uint32_t>(dropout * 0x1p24F); }

/// How many pairs of a query and a key have minOffset <= key - query <= maxOffset. The bounds may be
/// infinite.
double pairsInBand(int64_t queryCount, int64_t keyCount, double minOffset, double maxOffset);

/// The members of the `Function` of both calls.
bool acceptsAttention(const Call &call, llvm::ArrayRef<ElementType> types);
double attentionFlops(const Call &call);
int64_t attentionScratchBytes(const Call &call, llvm::ArrayRef<ElementType> types, bool isGpu);

} // namespace allot::plan
