#pragma once

#include "frontend/Import.h"

namespace allot::frontend {

/// Imports at each combination of `options.dimChoices`, and gives one module with all the graphs as variants.
/// Each warning is given once.
llvm::Expected<Module>
importVariants(const ImportOptions &options,
               llvm::function_ref<llvm::Expected<Module>(const ImportOptions &)> import);

} // namespace allot::frontend
