#pragma once

#include "ir/support/Error.h"
#include "runtime/mpi/Wire.h"

namespace allot::runtime {

/// Loads the plug-in liballot-`name`.so, for good, from beside the program or library that holds this code,
/// or from the `lib` folder next to that one's.
llvm::Expected<std::unique_ptr<Backend>> loadBackend(llvm::StringRef name, const plan::Plan &plan,
                                                     const BackendSetup &setup);

/// The same for liballot-mpi.so.
llvm::Expected<WireEntry *> loadWire();

} // namespace allot::runtime
