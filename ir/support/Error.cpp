#include "ir/support/Error.h"

namespace allot {

llvm::Error userError(const llvm::Twine &place, const llvm::Twine &problem, const llvm::Twine &remedy) {
  std::string message = place.str();
  if (!message.empty())
    message += ": ";
  message += problem.str();
  if (std::string fix = remedy.str(); !fix.empty())
    message += "\n  fix: " + fix;
  return llvm::make_error<llvm::StringError>(message, llvm::inconvertibleErrorCode());
}

llvm::Error internalError(const llvm::Twine &problem) {
  return userError("internal error", problem, "this is a fault in Allot; please report it with the command");
}

} // namespace allot
