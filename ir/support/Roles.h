#pragma once

#include <llvm/ADT/StringRef.h>

#include <cstdint>

// Names and roles that the compiler and the runtime agree on. Plan files store them.
namespace allot {

enum class VariableRole : uint8_t {
  /// Trained, unless frozen or outside the loss.
  Parameter,
  /// Moved by the training program itself, as BatchNorm's running mean is.
  Statistic,
  /// A named tensor of the model that nothing changes.
  Buffer,
  OptimizerState,
  /// A table that the compiler made.
  Constant,
};
inline constexpr int variableRoleCount = 5;

/// Whether weights files hold variables of this role.
inline bool isWeight(VariableRole role) { return role <= VariableRole::Buffer; }

/// See ProgramName.h for the others.
inline constexpr llvm::StringLiteral trainProgram = "train";
inline constexpr llvm::StringLiteral inferProgram = "infer";

/// Outputs of a training program. The norm is taken before clipping, and only where the update needs it.
inline constexpr llvm::StringLiteral lossOutput = "loss";
inline constexpr llvm::StringLiteral gradientNormOutput = "gradient_norm";

// Controls: scalar inputs that the runtime supplies. One may be qualified, as `$lr:head` is, by the name of a
// parameter group or an objective.

/// The training and accumulating runs so far.
inline constexpr llvm::StringLiteral stepInput = "$step";
/// The seed of random ops.
inline constexpr llvm::StringLiteral seedInput = "$seed";
/// In a program that runs micro-batches: the rows of the whole batch, and those before this micro-batch.
inline constexpr llvm::StringLiteral batchInput = "$batch";
inline constexpr llvm::StringLiteral firstRowInput = "$first_row";
/// The updates so far.
inline constexpr llvm::StringLiteral updatesInput = "$updates";
inline constexpr llvm::StringLiteral learningRateInput = "$lr";
inline constexpr llvm::StringLiteral momentumInput = "$momentum";
inline constexpr llvm::StringLiteral weightDecayInput = "$weight_decay";
/// What this run's gradient is multiplied by, where gradients are accumulated.
inline constexpr llvm::StringLiteral lossScaleInput = "$loss_scale";
/// The largest norm of the gradients.
inline constexpr llvm::StringLiteral clipInput = "$clip";

inline bool describesMicroBatch(llvm::StringRef name) { return name == batchInput || name == firstRowInput; }

/// Whether it is a control of type I64. The others are F32.
inline bool isIntegerControl(llvm::StringRef name) {
  return name == stepInput || name == seedInput || describesMicroBatch(name) ||
         name.split(':').first == updatesInput;
}

inline bool isControlInput(llvm::StringRef name) {
  llvm::StringRef kind = name.split(':').first;
  return isIntegerControl(name) || kind == learningRateInput || kind == momentumInput ||
         kind == weightDecayInput || kind == clipInput || name == lossScaleInput;
}

/// `name:qualifier`, or `name` if the qualifier is empty.
inline std::string qualified(llvm::StringRef name, llvm::StringRef qualifier) {
  return qualifier.empty() ? name.str() : name.str() + ":" + qualifier.str();
}

} // namespace allot
