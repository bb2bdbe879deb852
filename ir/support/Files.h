#pragma once

#include "ir/support/Blob.h"
#include "ir/support/Error.h"

namespace allot {

/// Maps a file. The error names it, and says `what` was expected there, such as "model".
llvm::Expected<Blob> readFile(llvm::StringRef path, llvm::StringRef what);

/// A hand-written file's text, without its byte-order mark.
llvm::Expected<std::string> readTextFile(llvm::StringRef path, llvm::StringRef what);

/// Writes beside `path`, syncs, and renames: on any failure, whatever was at `path` is still there, whole.
/// A symbolic link is followed, and the file keeps its owner and mode. A stream is written in place.
llvm::Error writeFileAtomically(llvm::StringRef path,
                                llvm::function_ref<llvm::Error(llvm::raw_ostream &)> write);

/// The two halves of `writeFileAtomically`. A file that is never committed is removed.
class StagedFile {
public:
  static llvm::Expected<StagedFile> write(llvm::StringRef path,
                                          llvm::function_ref<llvm::Error(llvm::raw_ostream &)> write);
  StagedFile(StagedFile &&other) noexcept
      : path(std::move(other.path)), partial(std::exchange(other.partial, "")) {}
  StagedFile &operator=(StagedFile &&) = delete;
  ~StagedFile();

  llvm::Error commit() { return commitAs(path); }
  /// In place of another file of that file system. A stream has had its bytes already.
  llvm::Error commitAs(llvm::StringRef other);

private:
  explicit StagedFile(std::string path) : path(std::move(path)) {}

  std::string path, partial;
};

/// Fails now if `writeFileAtomically` could not create `path`, so that long work is not done in vain.
llvm::Error checkWritable(llvm::StringRef path);

/// Removes what a process that was killed in `writeFileAtomically` left beside `path`. Nobody may be writing.
void removePartialFiles(llvm::StringRef path);

/// Where the symbolic links at `path` lead, whether or not a file is there.
std::string followLinks(llvm::StringRef path);

/// Whether it is a device or a pipe, such as /dev/stdout, which a rename must not replace.
bool isStream(llvm::StringRef path);

/// The first of STEM.SUFFIX, STEM.2.SUFFIX and so on that does not exist. `suffix` has its dot.
std::string unusedPath(llvm::StringRef stem, llvm::StringRef suffix);

} // namespace allot
