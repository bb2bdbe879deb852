#include "ir/support/Diagnostics.h"

#include <llvm/Support/FormatVariadic.h>
#include <llvm/Support/JSON.h>
#include <llvm/Support/raw_ostream.h>

#include <cstdlib>
#include <fstream>

namespace allot {
namespace {

class UsageError : public llvm::ErrorInfo<UsageError, llvm::StringError> {
public:
  static inline char ID; // NOLINT(readability-identifier-naming): LLVM's hook.
  using ErrorInfo::ErrorInfo;
};

} // namespace

llvm::Error usageError(const llvm::Twine &place, const llvm::Twine &problem, const llvm::Twine &remedy) {
  return asUsageError(userError(place, problem, remedy));
}

llvm::Error asUsageError(llvm::Error error) {
  if (!error)
    return error;
  return llvm::make_error<UsageError>(llvm::toString(std::move(error)), llvm::inconvertibleErrorCode());
}

bool isUsageError(const llvm::Error &error) { return error.isA<UsageError>(); }

llvm::Error badValue(llvm::StringRef flag, llvm::StringRef text, const llvm::Twine &wanted) {
  return userError(flag, "cannot use '" + text + "'", "give " + wanted);
}

llvm::Error withPlace(const llvm::Twine &place, llvm::Error error) {
  if (!error)
    return error;
  return userError(place, llvm::toString(std::move(error)), "");
}

void warn(const llvm::Twine &message) {
  llvm::errs() << "warning: " << message << "\n";
  recordDiagnostic("warning", message);
}

void recordDiagnostic(llvm::StringRef severity, const llvm::Twine &message) {
  const char *path = std::getenv(diagnosticsVariable);
  if (!path)
    return;
  std::string text = message.str();
  llvm::json::Value record = llvm::json::Object{
      {"severity", severity}, {"message", llvm::json::isUTF8(text) ? text : llvm::json::fixUTF8(text)}};
  // Standard error has the message too, so a failure here loses nothing.
  std::ofstream(path, std::ios::app) << llvm::formatv("{0}\n", record).str();
}

} // namespace allot
