#pragma once

#include "codegen/lower/SizeTable.h"
#include "ir/plan/Kernel.h"

// An `accumulate` node is a buffer that is filled once before its loop, and updated in place by each
// micro-batch.
namespace allot {

/// Makes a kernel of one stage, which stores the node's term to `total`, combine it with what is there.
void accumulateInPlace(plan::Kernel &kernel, const Node &node, plan::BufferId total);

/// Fills `total` with the identity of the node's reduction.
plan::Kernel startOfAccumulation(const Node &node, plan::BufferId total, SizeTable &sizes);

} // namespace allot
