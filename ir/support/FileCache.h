#pragma once

#include <llvm/ADT/ArrayRef.h>
#include <llvm/ADT/StringRef.h>

#include <optional>
#include <string>

namespace allot {

/// Files on disk, shared by threads and processes. The cache only saves time, so it reports no failures: a
/// file that is damaged or cannot be read is a miss, and one that cannot be written is left out.
class FileCache {
public:
  /// An empty `folder` turns the cache off.
  explicit FileCache(llvm::StringRef folder) : folder(folder) {}

  /// 32 hexadecimal digits, for making names.
  static std::string digestOf(llvm::ArrayRef<llvm::StringRef> parts);

  std::optional<std::string> find(llvm::StringRef name) const;
  /// At most once a minute, it first drops the files that nobody has read for 30 days, and cuts the folder
  /// down to 1 GiB and 30,000 files, keeping those that were read last.
  void save(llvm::StringRef name, llvm::StringRef contents) const;

private:
  std::string pathOf(llvm::StringRef name) const;

  std::string folder;
};

} // namespace allot
