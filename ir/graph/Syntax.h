#pragma once

#include "ir/support/Roles.h"

#include <llvm/ADT/StringExtras.h>

#include <array>

// What the printer and the parser of the text form share.
namespace allot::syntax {

inline constexpr int version = 1;

/// By `VariableRole`.
inline constexpr std::array<llvm::StringLiteral, variableRoleCount> roleKeywords = {
    "parameter", "statistic", "buffer", "state", "table"};

/// Names made of these need no quotes.
inline bool isNameCharacter(char c) { return llvm::isAlnum(c) || c == '_' || c == '.' || c == '$'; }

} // namespace allot::syntax
