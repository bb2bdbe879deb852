#pragma once

#include <llvm/ADT/StringRef.h>

namespace allot {

/// LLVM's JSON parser recurses with no limit, so ask this first. No file that Allot reads comes near it.
bool nestsTooDeeply(llvm::StringRef json, int deepest = 32);

} // namespace allot
