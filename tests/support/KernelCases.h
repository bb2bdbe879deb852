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

/// One such kernel whose sizes depend on the batch and on a shard, at several batches. Its variants set the
/// multiples of `alignment` apart.
std::vector<KernelCase> varyingRandomCases(unsigned seed, int64_t alignment);

/// The same cases, with their larger numbers passed at the launch.
std::vector<KernelCase> generalized(std::vector<KernelCase> cases, int64_t alignment);

} // namespace allot::test
