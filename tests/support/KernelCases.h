#pragma once

#include "tests/support/KernelBuilder.h"

// The kernels that every emitter is tested on.
namespace allot::test {

/// Each kind of kernel that the compiler makes, at sizes that are empty, tiny, odd, and worth sharing.
std::vector<KernelCase> patternCases();

/// Every scalar op on every type that it accepts, over the values where ops go wrong, for `count` elements.
std::vector<KernelCase> scalarOpCases(int64_t count);

/// A kernel with random loops, layouts, checks and stages, whose arithmetic is exact.
KernelCase randomCase(unsigned seed);

} // namespace allot::test
