#pragma once

#include "ir/plan/Plan.h"

// Both take buffers whose sizes are set, and set their offsets. Each side of a packed collective is laid end
// to end where it can be, so that one library call covers it.
namespace allot {

/// Buffers that are never live together share memory, and one that no step uses gets none. The buffers of up
/// to `transfersKept` collectives stay live while those may be running, so that later steps need not wait for
/// them only to reuse their memory. It may be called again with another number. A buffer that
/// passes from one section of a loop to another gets a slot for each micro-batch in flight.
///
/// A `backward` program gets the arena of the `forward` one before it. What it reads of that one's results
/// stays live to its end, so that it can run more than once.
void assignArenas(plan::Plan &plan, int transfersKept);

void assignStore(plan::Plan &plan);

} // namespace allot
