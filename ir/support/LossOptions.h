#pragma once

#include <llvm/ADT/StringRef.h>

#include <cstdint>
#include <string>
#include <vector>

namespace allot {

/// The label that cross-entropy passes over.
inline constexpr int64_t ignoredLabel = -100;

/// The program that scores a batch without training. After the loss, for cross-entropy, it gives the number
/// of labels whose class has the highest score.
inline constexpr llvm::StringLiteral evaluateProgram = "evaluate", correctOutput = "correct";

/// `NextToken` scores each position against the next element of the input `labels`, an i64[rows, length]
/// whose first column is therefore unused. Data that has no such tensor gives its `input_ids` instead.
inline constexpr llvm::StringLiteral tokenLabelsInput = "labels", tokensInput = "input_ids";

struct LossOptions {
  enum Kind : uint8_t { CrossEntropy, MeanSquared, L1, Bce, BceLogits, NextToken, Output };
  Kind kind = CrossEntropy;
  /// For `Output`: the model output that is the loss.
  std::string output;
  /// For a cross-entropy, as PyTorch defines them. There is a weight for each class, or none.
  double labelSmoothing = 0;
  std::vector<double> classWeights;

  bool isCrossEntropy() const { return kind == CrossEntropy || kind == NextToken; }
  /// The input that the loss adds to the model's own, unless it is an `Output`.
  llvm::StringRef targetInput() const { return kind == NextToken ? tokenLabelsInput : "target"; }
};

} // namespace allot
