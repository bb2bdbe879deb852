#pragma once

#include "codegen/cuda/Pass.h"

#include <string>

// Scalars and their operations, as CUDA C++ with the meaning that ir/support/Scalar.h gives them.
namespace allot::cuda {

/// The type of an element in memory.
llvm::StringRef storedType(ElementType type);
/// The built-in type of `width` elements in memory, which take at most 16 bytes.
std::string vectorType(ElementType type, int width);
/// The type of an instruction's variable. An I64 that is known to be small is an `int`.
llvm::StringRef valueType(const AccessAnalysis &analysis, int id);

std::string literal(Scalar value);

/// The expression for an `Apply`, from names or literals for its arguments.
std::string applied(const AccessAnalysis &analysis, int id, llvm::ArrayRef<std::string> arguments);

} // namespace allot::cuda
