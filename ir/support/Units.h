#pragma once

#include <llvm/ADT/StringRef.h>

#include <cmath>
#include <cstdint>
#include <optional>
#include <string>

namespace allot {

inline constexpr double tera = 1e12, giga = 1e9, micro = 1e-6, pico = 1e-12;

inline int64_t toNanoseconds(double seconds) { return std::llround(1e9 * seconds); }

/// Such as "1.50 GiB".
std::string formatBytes(int64_t sizeBytes);

/// Reads "1.5GiB", "512 MB" or a plain count of bytes, in any letter case.
std::optional<int64_t> parseBytes(llvm::StringRef text);

} // namespace allot
