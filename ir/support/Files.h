#pragma once

#include "ir/support/Blob.h"
#include "ir/support/Error.h"

namespace allot {

/// Maps a file. The error names it, and says `what` was expected there, such as "model".
llvm::Expected<Blob> readFile(llvm::StringRef path, llvm::StringRef what);

/// A hand-written file's text, without its byte-order mark.
llvm::Expected<std::string> readTextFile(llvm::StringRef path, llvm::StringRef what);

/// Writes beside `path`, syncs, and renames: on any failure, whatever was at `path` is still there, whole.
llvm::Error writeFileAtomically(llvm::StringRef path,
                                llvm::function_ref<llvm::Error(llvm::raw_ostream &)> write);

/// Fails now if `writeFileAtomically` could not create `path`, so that long work is not done in vain.
llvm::Error checkWritable(llvm::StringRef path);

} // namespace allot
