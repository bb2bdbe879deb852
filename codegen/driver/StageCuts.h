#pragma once

#include "codegen/driver/MeshEstimator.h"

// Where a pipeline is cut. A cut is given by the number of units on each stage.
namespace allot {

/// The cut whose slowest stage is fastest, with at least `leastCount` units on each. Spare time goes to the
/// first stages, since they keep the most micro-batches in memory.
std::vector<int> balanceStages(int unitCount, int stageCount, int leastCount,
                               llvm::function_ref<double(int stage, int unit)> secondsOf);

/// Divides each stage's units into `interleave` runs, and gives the unit after each run, in the model's
/// order.
/// All stages take their runs in step, so these should be equal: what comes before the first block and after
/// the last joins the first and the last run, and takes no block's place.
std::vector<int> dealChunks(llvm::ArrayRef<Unit> units, std::vector<int> counts, int interleave);

/// Local search from `counts`, whose estimate is `start`: the fullest or slowest stage gives a unit to
/// another.
MeshEstimate rebalanceStages(std::vector<int> counts, MeshEstimate start,
                             llvm::function_ref<MeshEstimate(llvm::ArrayRef<int>)> price);

} // namespace allot
