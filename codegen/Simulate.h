#pragma once

#include "ir/cluster/Cluster.h"
#include "ir/plan/Plan.h"

namespace allot {

/// The predicted seconds of one run of `program` at the plan's largest batch. Each device has a compute queue
/// and, if the link overlaps, a communication queue; a collective starts when all its members are ready.
double simulate(const plan::Plan &plan, const plan::Program &program, const Cluster &cluster);

} // namespace allot
