#pragma once

#include "ir/graph/Graph.h"
#include "passes/Options.h"

namespace allot {

struct Pass {
  llvm::StringLiteral name;
  llvm::StringLiteral summary;
  llvm::Error (*run)(Module &, const CompileOptions &);
};

/// Every pass, once, in the order that compiling first runs it.
llvm::ArrayRef<Pass> allPasses();

/// Runs passes by name, and verifies the module after each. An unknown name is an error that lists the known.
llvm::Error runPasses(Module &module, llvm::ArrayRef<llvm::StringRef> names, const CompileOptions &options);

} // namespace allot
