#pragma once

#include "ir/support/Error.h"

// Messages about a command's flags and data.
namespace allot {

/// As `userError`, for a fault in the command line itself, which exits with 2.
llvm::Error usageError(const llvm::Twine &place, const llvm::Twine &problem, const llvm::Twine &remedy);
llvm::Error asUsageError(llvm::Error error);
bool isUsageError(const llvm::Error &error);

/// "`flag`: cannot use '`text`'", with the remedy "give `wanted`".
llvm::Error badValue(llvm::StringRef flag, llvm::StringRef text, const llvm::Twine &wanted);

/// Puts `place` before the message, to say which data led to it.
llvm::Error withPlace(const llvm::Twine &place, llvm::Error error);

void warn(const llvm::Twine &message);

/// Names a file to which a command adds each warning and its error, as lines of JSON with the keys `severity`
/// and `message`. The libraries read the compiler's messages from it.
inline constexpr const char *diagnosticsVariable = "ALLOT_DIAGNOSTICS";
void recordDiagnostic(llvm::StringRef severity, const llvm::Twine &message);

} // namespace allot
