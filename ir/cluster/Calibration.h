#pragma once

#include "ir/cluster/Network.h"
#include "ir/cluster/Work.h"

// Turns timings into a cluster's rates.
namespace allot {

struct TimedWork {
  Work work;
  double seconds = 0;
};

/// Fits each kind of work by least squares, with no negative term. A kind with too few timings gets no rate.
MeasuredRates fitRates(llvm::ArrayRef<TimedWork> timings);

/// Sorts points by size and joins equal sizes. A time that a larger message beats was disturbed, and is
/// lowered.
void tidyPoints(std::vector<MeasuredCollective::Point> &points);

/// Keeps the times, in place of earlier ones of that collective, and scales the links among its devices to
/// agree with them, for the sake of other collectives and other groups. Its points may be in any order.
void addMeasuredCollective(Cluster &cluster, MeasuredCollective collective);

} // namespace allot
