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

inline constexpr llvm::StringLiteral trainProgram = "train";
inline constexpr llvm::StringLiteral inferProgram = "infer";

/// Scalar inputs that the runtime supplies: the number of training steps taken so far (I64), the seed of
/// random ops (I64), and the learning rate (F32).
inline constexpr llvm::StringLiteral stepInput = "$step";
inline constexpr llvm::StringLiteral seedInput = "$seed";
inline constexpr llvm::StringLiteral learningRateInput = "$lr";

inline bool isControlInput(llvm::StringRef name) {
  return name == stepInput || name == seedInput || name == learningRateInput;
}

} // namespace allot
