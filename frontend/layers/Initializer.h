#pragma once

#include "ir/support/Blob.h"

#include <llvm/ADT/StringRef.h>

// Initial F32 weights, made when first needed. They depend only on the seed and the variable's name, and are
// the same on every platform.
namespace allot::frontend {

uint64_t seedFor(llvm::StringRef variable, uint64_t seed);

Blob filledWeights(int64_t count, float value);
/// Uniform between -`bound` and `bound`.
Blob uniformWeights(int64_t count, double bound, uint64_t seed);
/// Normal, with mean 0 and variance 1.
Blob normalWeights(int64_t count, uint64_t seed);

} // namespace allot::frontend
