#include "tests/fuzz/Targets.h"

#include <llvm/Support/FileSystem.h>

#include <filesystem>
#include <fstream>

namespace allot::fuzz {
namespace {

struct ScratchFolder {
  ScratchFolder() {
    if (llvm::sys::fs::createUniqueDirectory("allot-fuzz", path))
      llvm::reportFatalUsageError("cannot make a temporary folder");
  }
  ~ScratchFolder() { std::filesystem::remove_all(path.c_str()); }

  llvm::SmallString<128> path;
};

} // namespace

std::string scratchFile(llvm::StringRef name, llvm::StringRef bytes) {
  static ScratchFolder folder;
  std::string path = (folder.path + "/" + name).str();
  std::ofstream(path, std::ios::binary).write(bytes.begin(), static_cast<std::streamsize>(bytes.size()));
  return path;
}

bool isAccepted(llvm::Error error) {
  if (!error)
    return true;
  if (std::string message = llvm::toString(std::move(error)); message.starts_with("internal error: "))
    llvm::reportFatalInternalError(message.c_str());
  return false;
}

} // namespace allot::fuzz
