#pragma once

#include <llvm/ADT/StringRef.h>

#include <optional>
#include <string>

namespace allot::cpu {

/// Object files on disk, shared by processes. The cache only saves time, so it reports no failures: a file
/// that is damaged or cannot be read is a miss, and one that cannot be written is left out.
class ObjectCache {
public:
  /// An empty `folder` turns the cache off.
  explicit ObjectCache(llvm::StringRef folder) : folder(folder) {}

  /// An identifier for the code that `description` describes, as these versions of the emitter and LLVM make
  /// it.
  static std::string nameFor(llvm::StringRef description);

  std::optional<std::string> find(llvm::StringRef name) const;
  void save(llvm::StringRef name, llvm::StringRef object) const;

private:
  std::string pathOf(llvm::StringRef name) const;

  std::string folder;
};

} // namespace allot::cpu
