#include "ir/support/Units.h"

#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/FormatVariadic.h>

#include <cmath>

namespace allot {

static constexpr llvm::StringLiteral prefixes = "KMGT";

std::string formatBytes(int64_t sizeBytes) {
  if (sizeBytes < 1024)
    return std::to_string(sizeBytes) + " B";
  double value = static_cast<double>(sizeBytes) / 1024;
  size_t prefix = 0;
  for (; value >= 1024 && prefix + 1 < prefixes.size(); ++prefix)
    value /= 1024;
  if (value < 10)
    return llvm::formatv("{0:F2} {1}iB", value, prefixes[prefix]);
  return llvm::formatv("{0:F1} {1}iB", value, prefixes[prefix]);
}

std::optional<int64_t> parseBytes(llvm::StringRef text) {
  text = text.trim();
  llvm::StringRef number = text.take_while([](char c) { return llvm::isDigit(c) || c == '.'; });
  std::string upper = text.drop_front(number.size()).ltrim().upper();
  llvm::StringRef unit = upper;
  double value = 0;
  if (number.getAsDouble(value))
    return std::nullopt;
  if (size_t prefix = unit.empty() ? llvm::StringRef::npos : prefixes.find(unit.front());
      prefix != llvm::StringRef::npos) {
    unit = unit.drop_front();
    value *= std::pow(unit.consume_front("I") ? 1024 : 1000, prefix + 1);
  }
  if ((!unit.empty() && unit != "B") || value < 1 || value > 0x1p62)
    return std::nullopt;
  return static_cast<int64_t>(value);
}

} // namespace allot
