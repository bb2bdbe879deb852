#pragma once

#include "runtime/data/TensorFile.h"

namespace allot {

bool looksLikeSafetensors(llvm::StringRef bytes);

/// Checks every offset and size.
llvm::Expected<TensorFile> readSafetensors(const std::shared_ptr<const MappedFile> &mapped);

/// Equal tensors and metadata give equal bytes. On failure, whatever was at `path` is still there.
llvm::Error writeSafetensors(const TensorMap &tensors, llvm::StringRef path, const Metadata &metadata = {});

} // namespace allot
