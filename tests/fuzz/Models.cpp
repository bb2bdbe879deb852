#include "frontend/Import.h"
#include "tests/fuzz/Targets.h"

namespace allot::fuzz {

bool layers(llvm::StringRef bytes) {
  return isAccepted(importModels({.models = {scratchFile("m.pbtxt", bytes)}}).takeError());
}

bool onnx(llvm::StringRef bytes) {
  ImportOptions options{.models = {scratchFile(bytes.starts_with("<") ? "m.onnxtxt" : "m.onnx", bytes)},
                        .warn = [](llvm::StringRef) {},
                        .forTraining = true};
  if (!isAccepted(importModels(options).takeError()))
    return false;
  options.batch = 7;
  isAccepted(importModels(options).takeError());
  options.newHead = 3;
  isAccepted(importModels(options).takeError());
  return true;
}

} // namespace allot::fuzz
