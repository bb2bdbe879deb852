#pragma once

#include "ir/graph/Graph.h"

// The text form of a module, which docs/ir.md describes. What is printed parses back to an equal module.
namespace allot {

struct PrintOptions {
  /// Without them, variables read back as zeros.
  bool weights = true;
  bool origins = true;
};

void print(const Module &module, llvm::raw_ostream &stream, const PrintOptions &options = {});

/// Parses and verifies. `file` is for messages, and is the origin of nodes that state none.
llvm::Expected<Module> parseModule(llvm::StringRef text, llvm::StringRef file);

} // namespace allot
