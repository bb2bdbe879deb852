#pragma once

#include "ir/graph/Graph.h"

namespace allot {

/// A parameter's rounded copy is a constant variable whose name is this and the parameter's. Users never see
/// it.
inline constexpr llvm::StringLiteral weightCopyPrefix = "$bf16.";

inline bool isWeightCopy(const Variable &variable) {
  return variable.role == VariableRole::Constant && variable.type.element == ElementType::BF16 &&
         llvm::StringRef(variable.name).starts_with(weightCopyPrefix);
}

} // namespace allot
