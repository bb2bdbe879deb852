#pragma once

#include "ir/graph/Graph.h"
#include "ir/graph/Op.h"

// The text form of a module, which docs/ir.md describes. What is printed parses back to an equal module.
namespace allot {

struct PrintOptions {
  /// Without them, variables read back as zeros.
  bool weights = true;
  bool origins = true;
};

void print(const Module &module, llvm::raw_ostream &stream, const PrintOptions &options = {});

class Builder;

/// What a line such as `%y = lower.NAME %x {...}` stands for: the nodes that `lower` adds as it is parsed.
struct TextFunction {
  struct Call {
    Builder &b;
    /// As many as the function takes, with the attributes that it lists.
    llvm::ArrayRef<Value> inputs;
    const Attributes &given;
  };
  /// The line's own value is the first. `%z = result %y {index = 1}` gives the next.
  struct Results : llvm::SmallVector<Value, 4> {
    using SmallVector::SmallVector;
    Results(Value only) : SmallVector{only} {} // NOLINT(google-explicit-constructor): most have one.
  };
  llvm::StringRef name;
  size_t inputCount = 1;
  std::vector<AttributeSpec> attributes;
  std::function<Results(const Call &)> lower;
};

/// Parses and verifies. `file` is for messages, and is the origin of nodes that state none.
llvm::Expected<Module> parseModule(llvm::StringRef text, llvm::StringRef file,
                                   llvm::ArrayRef<TextFunction> functions = {});

} // namespace allot
