#include "ir/support/FileCache.h"

#include "ir/support/Files.h"

#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/BLAKE3.h>
#include <llvm/Support/CachePruning.h>
#include <llvm/Support/FileSystem.h>

namespace allot {

static constexpr size_t digestBytes = 16;

std::string FileCache::digestOf(llvm::ArrayRef<llvm::StringRef> parts) {
  llvm::BLAKE3 hasher;
  for (llvm::StringRef part : parts) {
    hasher.update(std::to_string(part.size()) + ":");
    hasher.update(part);
  }
  return llvm::toHex(hasher.final<digestBytes>(), /*LowerCase=*/true);
}

// LLVM prunes only files with this prefix, so it spares whatever else the folder holds.
std::string FileCache::pathOf(llvm::StringRef name) const { return folder + "/llvmcache-" + name.str(); }

// A file is the digest of its name and its contents, and then the contents.
std::optional<std::string> FileCache::find(llvm::StringRef name) const {
  if (folder.empty())
    return std::nullopt;
  std::optional<Blob> file = llvm::expectedToOptional(readFile(pathOf(name), "cached file"));
  if (!file)
    return std::nullopt;
  llvm::StringRef whole = llvm::toStringRef(file->bytes());
  llvm::StringRef contents = whole.substr(2 * digestBytes);
  return whole.starts_with(digestOf({name, contents})) ? std::optional(contents.str()) : std::nullopt;
}

void FileCache::save(llvm::StringRef name, llvm::StringRef contents) const {
  if (folder.empty() ||
      llvm::sys::fs::create_directories(folder, /*IgnoreExisting=*/true, llvm::sys::fs::owner_all))
    return;
  using namespace std::chrono_literals;
  llvm::pruneCache(
      folder, {.Interval = 1min, .Expiration = 30 * 24h, .MaxSizeBytes = 1 << 30, .MaxSizeFiles = 30'000});
  llvm::consumeError(writeFileAtomically(pathOf(name), [&](llvm::raw_ostream &out) {
    out << digestOf({name, contents}) << contents;
    return llvm::Error::success();
  }));
}

} // namespace allot
