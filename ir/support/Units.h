#pragma once

#include <llvm/ADT/StringRef.h>

#include <cstdint>
#include <optional>
#include <string>

namespace allot {

/// Such as "1.50 GiB".
std::string formatBytes(int64_t sizeBytes);

/// Reads "1.5GiB", "512 MB" or a plain count of bytes, in any letter case.
std::optional<int64_t> parseBytes(llvm::StringRef text);

} // namespace allot
