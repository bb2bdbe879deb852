#pragma once

#include "tools/Flags.h"

// One function for each command. Results go to standard output; progress and warnings to standard error.
namespace allot {

llvm::Error compileCommand(const Flags &flags);
llvm::Error explainCommand(const Flags &flags);
llvm::Error trainCommand(const Flags &flags);
llvm::Error runCommand(const Flags &flags);
llvm::Error benchCommand(const Flags &flags);
llvm::Error inspectCommand(const Flags &flags);
llvm::Error selftestCommand(const Flags &flags);
/// All of `allot-opt`.
llvm::Error optCommand(const Flags &flags);

} // namespace allot
