#pragma once

#include "ir/plan/Plan.h"

// Both take buffers whose sizes are set, and set their offsets. Each side of a packed collective is laid end
// to end where it can be, so that one library call covers it.
namespace allot {

/// Buffers that are never live together share memory, and one that no step uses gets none. With `overlaps`,
/// what a collective reads stays live a while longer, so that later steps need not wait for it only to reuse
/// its memory.
void assignArena(plan::Program &program, int deviceCount, bool overlaps);

void assignStore(plan::Plan &plan);

} // namespace allot
