#pragma once

#include "ir/graph/Builder.h"

namespace allot {

enum class LossReduction : uint8_t { None, Sum, Mean };

struct ClassLossOptions {
  /// One weight for each class, or null.
  Value classWeights = nullptr;
  std::optional<int64_t> ignoredLabel;
  /// The mean divides by the global sum of the weights of the labels that count.
  LossReduction reduction = LossReduction::Mean;
  /// The share of each label that is spread over all the classes.
  double labelSmoothing = 0;
  /// Where the labels that count weigh nothing, the mean and its gradient are 0, and not NaN.
  bool isEmptyMeanZero = false;
  int64_t classAxis = 1;
};

/// Fails the run unless each label is one of the classes, or `ignoredLabel`.
void checkLabels(Builder &b, Value labels, int64_t classCount, std::optional<int64_t> ignoredLabel);

/// The integer `labels` has the shape of `logProbabilities` without its class axis. Labels are range-checked.
Value negativeLogLikelihood(Builder &b, Value logProbabilities, Value labels,
                            const ClassLossOptions &options);

// These give a loss for each element, as PyTorch does. The first fails the run unless both operands lie from
// 0 to 1. `positiveWeight`, if there is one, weighs the share of the loss that comes from a target of 1.
Value binaryCrossEntropy(Builder &b, Value probabilities, Value target);
Value binaryCrossEntropyWithLogits(Builder &b, Value logits, Value target, Value positiveWeight = nullptr);

// For a caller that makes the checks itself. The number of classes may then change from run to run.
Value uncheckedNegativeLogLikelihood(Builder &b, Value logProbabilities, Value labels,
                                     const ClassLossOptions &options);
Value uncheckedBinaryCrossEntropy(Builder &b, Value probabilities, Value target);

} // namespace allot
