#pragma once

#include "ir/support/Blob.h"
#include "ir/support/Error.h"

namespace allot {

/// A file's bytes, mapped. Any thread may read them.
class MappedFile {
public:
  /// `what` is for messages, such as "data".
  static llvm::Expected<std::shared_ptr<const MappedFile>> open(llvm::StringRef path, llvm::StringRef what);
  /// Takes over an open descriptor. `path` names it in messages.
  static llvm::Expected<std::shared_ptr<const MappedFile>> adopt(int descriptor, llvm::StringRef path,
                                                                 llvm::StringRef what);
  MappedFile(const MappedFile &) = delete;
  MappedFile &operator=(const MappedFile &) = delete;
  ~MappedFile();

  const std::string &path() const { return filePath; }
  const Blob &blob() const { return contents; }
  /// False for a pipe, which was read into memory.
  bool isSeekable() const { return seekable; }

  /// The bytes of `part`, which lies in `blob()`, copied into `buffer`. Pages touched through the mapping
  /// stay in the process's resident memory, so a pass over a large file would look like loading it. These do
  /// not.
  llvm::Expected<llvm::ArrayRef<uint8_t>> read(llvm::ArrayRef<uint8_t> part,
                                               std::vector<uint8_t> &buffer) const;

private:
  MappedFile(int descriptor, llvm::StringRef path) : filePath(path), descriptor(descriptor) {}

  std::string filePath;
  int descriptor;
  bool seekable = false;
  Blob contents;
};

} // namespace allot
