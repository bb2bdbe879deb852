#pragma once

#include "ir/support/Blob.h"
#include "ir/support/Error.h"

namespace allot {

/// A file, or a member of an archive. Any thread may read it.
class ByteSource {
public:
  virtual ~ByteSource() = default;
  virtual llvm::Error read(size_t offset, llvm::MutableArrayRef<uint8_t> result) const = 0;
  /// Fails if the file has been written since it was opened. Call it after reading, to trust what was read.
  virtual llvm::Error checkUnchanged() const = 0;
};

/// Bytes in memory, or a range of a `ByteSource`. Copies share them.
class StoredBytes {
public:
  StoredBytes() = default;
  explicit StoredBytes(Blob bytes) : data(std::move(bytes)), sizeBytes(data.size()) {}
  /// `mapping` is empty, or shows the same bytes.
  StoredBytes(std::shared_ptr<const ByteSource> source, size_t sizeBytes, Blob mapping = {})
      : data(std::move(mapping)), source(std::move(source)), sizeBytes(sizeBytes) {}

  size_t size() const { return sizeBytes; }
  StoredBytes slice(size_t offset, size_t count) const;

  /// A part that is valid until `buffer` is next used. It never touches a mapping, where a file that was cut
  /// short would raise SIGBUS, and where the pages read would count as the process's memory.
  llvm::Expected<llvm::ArrayRef<uint8_t>> read(size_t offset, size_t count,
                                               std::vector<uint8_t> &buffer) const;
  /// The first `count` bytes, or all if there are fewer.
  llvm::Expected<std::string> readStart(size_t count) const;
  /// Gives `take` all the bytes in order, in pieces that split no element.
  llvm::Error forEachPiece(llvm::function_ref<llvm::Error(llvm::ArrayRef<uint8_t>)> take) const;
  llvm::Error checkUnchanged() const { return source ? source->checkUnchanged() : llvm::Error::success(); }

  bool isInMemory() const { return !source; }
  llvm::Error loadIntoMemory();
  /// Scattered rows of a small tensor, such as labels, then cost no system calls.
  llvm::Error loadIfSmall() { return sizeBytes < 4 << 20 ? loadIntoMemory() : llvm::Error::success(); }

  /// All the bytes if they are in memory or mapped, and otherwise empty.
  Blob data;

private:
  std::shared_ptr<const ByteSource> source;
  size_t start = 0, sizeBytes = 0;
};

} // namespace allot
