#pragma once

#include "runtime/data/TensorFile.h"

namespace allot {

/// Holds data that cannot be mapped as it was saved, such as compressed data, on disk and not in memory. It
/// has no name, so it goes away however the process ends.
class ScratchFile {
public:
  /// `place` names the data in messages. A failure to create the file shows at its first use.
  explicit ScratchFile(std::string place);
  ScratchFile(const ScratchFile &) = delete;
  ScratchFile &operator=(const ScratchFile &) = delete;
  ~ScratchFile();

  llvm::Error write(size_t offset, llvm::ArrayRef<uint8_t> bytes);
  /// Ends the writing.
  llvm::Expected<StoredBytes> map();

private:
  llvm::Error check() const;

  std::string place, folder;
  int descriptor = -1;
  std::error_code failure;
};

} // namespace allot
