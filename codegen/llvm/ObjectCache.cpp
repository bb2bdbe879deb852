#include "codegen/llvm/ObjectCache.h"

#include "ir/support/Files.h"

#include <llvm/ADT/StringExtras.h>
#include <llvm/Config/llvm-config.h>
#include <llvm/Support/BLAKE3.h>
#include <llvm/Support/FileSystem.h>

namespace allot::cpu {

static constexpr size_t digestBytes = 16;

static std::string digestOf(llvm::StringRef first, llvm::StringRef second) {
  llvm::BLAKE3 hasher;
  hasher.update(first);
  hasher.update(second);
  return llvm::toHex(hasher.final<digestBytes>(), /*LowerCase=*/true);
}

std::string ObjectCache::nameFor(llvm::StringRef description) {
  return "kernel_" + digestOf(ALLOT_EMITTER_VERSION " " LLVM_VERSION_STRING "\n", description);
}

std::string ObjectCache::pathOf(llvm::StringRef name) const { return folder + "/" + name.str(); }

// A file is the digest of its name and its object, and then the object.
std::optional<std::string> ObjectCache::find(llvm::StringRef name) const {
  if (folder.empty())
    return std::nullopt;
  std::optional<Blob> file = llvm::expectedToOptional(readFile(pathOf(name), "compiled kernel"));
  if (!file)
    return std::nullopt;
  llvm::StringRef contents = llvm::toStringRef(file->bytes());
  llvm::StringRef object = contents.substr(2 * digestBytes);
  return contents.starts_with(digestOf(name, object)) ? std::optional(object.str()) : std::nullopt;
}

void ObjectCache::save(llvm::StringRef name, llvm::StringRef object) const {
  if (folder.empty() ||
      llvm::sys::fs::create_directories(folder, /*IgnoreExisting=*/true, llvm::sys::fs::owner_all))
    return;
  llvm::consumeError(writeFileAtomically(pathOf(name), [&](llvm::raw_ostream &out) {
    out << digestOf(name, object) << object;
    return llvm::Error::success();
  }));
}

} // namespace allot::cpu
