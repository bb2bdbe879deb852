#pragma once

#include "ir/support/Scalar.h"

#include <llvm/ADT/ArrayRef.h>

#include <string>

namespace allot {

/// The element types that files may hold, which are more than programs compute in.
enum class StoredType : uint8_t { F32, F64, I32, I64, U8, Bool, F16, BF16, I16, I8, U16, U32, U64 };

StoredType storedTypeOf(ElementType type);
int64_t sizeInBytes(StoredType type);
/// As safetensors spells it.
llvm::StringRef nameOf(StoredType type);
std::optional<StoredType> parseStoredType(llvm::StringRef name);
/// Every name, for messages.
std::string storedTypeNames();

/// The first element that `to` cannot stand for, as text. F32 and F64 take any number, rounding it; the
/// others take only their own values, exactly.
std::optional<std::string> findUnconvertible(StoredType from, llvm::ArrayRef<uint8_t> bytes, ElementType to);

/// Converts elements that `findUnconvertible` passed, and returns the end of the result. Neither side need be
/// aligned.
uint8_t *convertElements(StoredType from, llvm::ArrayRef<uint8_t> bytes, ElementType to, uint8_t *result);

} // namespace allot
