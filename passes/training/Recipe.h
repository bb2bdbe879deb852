#pragma once

#include "passes/Options.h"

namespace allot {

/// Reads the JSON of a recipe (docs/training.md) into the objectives, accumulation, loss and optimizer of
/// `options`. `file` is for messages.
llvm::Error readRecipe(llvm::StringRef text, llvm::StringRef file, CompileOptions &options);

} // namespace allot
