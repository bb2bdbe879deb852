#pragma once

#include "ir/plan/Step.h"

namespace allot::plan {

/// What the verifier, the memory plan and the simulator know of a function that a `Call` names.
struct Function {
  llvm::StringLiteral name;
  /// Whether a bound call has the tensors and settings that the function takes. `types` are those of the
  /// operands and then the results.
  bool (*accepts)(const Call &, llvm::ArrayRef<ElementType> types);
  /// Of a bound call that it accepts.
  double (*flops)(const Call &);
  int64_t (*scratchBytes)(const Call &, llvm::ArrayRef<ElementType> types, bool isGpu);
  /// Whether it is made of matrix products, runs at their rate, and takes strided tensors. Any other takes
  /// dense row-major ones, and gives each result a buffer of its own.
  bool isLibraryCall = false;
};

/// Null for an unknown name.
const Function *findFunction(llvm::StringRef name);

/// The types of a call's operands and then its results.
llvm::SmallVector<ElementType> typesOf(const Call &call,
                                       llvm::function_ref<const Buffer &(BufferId)> bufferOf);

// Attention.h has the contract of `attention` and `attention_gradient`.

/// `sort` orders each row of its operand, along the last axis. Its results are the first elements of that
/// order and their I64 positions. Equal elements keep their order, and NaN is the greatest.
struct SortCall {
  explicit SortCall(const Call &bound);

  int64_t rowCount, length, keptCount;
  bool descending;
};

} // namespace allot::plan
