#include "frontend/lower/Functions.h"
#include "tests/fuzz/Targets.h"

namespace allot::fuzz {

static std::string printed(const Module &module) {
  std::string text;
  llvm::raw_string_ostream stream(text);
  print(module, stream);
  return text;
}

/// What is printed must also parse back.
bool textIr(llvm::StringRef bytes) {
  llvm::Expected<Module> module = parseModule(bytes, "m.ir", frontend::textFunctions());
  if (!module)
    return isAccepted(module.takeError());
  if (llvm::Error failure = parseModule(printed(*module), "m.ir").takeError())
    llvm::reportFatalInternalError(std::move(failure));
  return true;
}

} // namespace allot::fuzz
