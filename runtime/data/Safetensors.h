#pragma once

#include "ir/support/Files.h"
#include "runtime/data/TensorFile.h"

namespace allot {

bool looksLikeSafetensors(llvm::StringRef bytes);

/// Checks every offset and size.
llvm::Expected<TensorFile> readSafetensors(const StoredBytes &bytes, const std::string &path);

/// Whether the name ends as those of another well-known format do, such as ".pt". Other names, with any
/// suffix or none, may hold safetensors.
bool namesAnotherFormat(llvm::StringRef path);
/// For weights and checkpoints, before the work that makes them.
llvm::Error checkSafetensorsName(llvm::StringRef path);

/// Equal tensors and metadata give equal bytes. On failure, whatever was at `path` is still there.
llvm::Error writeSafetensors(const TensorMap &tensors, llvm::StringRef path, const Metadata &metadata = {});
/// The same, short of putting the file in place. It loads one tensor at a time.
llvm::Expected<StagedFile> stageSafetensors(const TensorMap &tensors, llvm::StringRef path,
                                            const Metadata &metadata);

} // namespace allot
