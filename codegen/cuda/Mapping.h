#pragma once

#include "codegen/cuda/Pass.h"

// Chooses how threads share a kernel's stages. Kernels have no empty loops.
namespace allot::cuda {

/// For stages without accumulating stores in loops. Only a kernel of one stage is cut into pieces, and then
/// the caller gives them their loop.
Pass mapStages(const Kernel &kernel, int multiprocessorCount, bool mayCut);

/// For one stage with no loops and no reductions.
Pass mapPoints(const Kernel &kernel, int multiprocessorCount);

/// For one stage with loops and accumulating stores. `tableRows`, unless 0, says that the picks may be cut
/// into pieces, at the cost of a private table with that many rows for each.
Pass mapScatter(const Kernel &kernel, int multiprocessorCount, int64_t tableRows);

/// Whether the target of an accumulating store of `stage` is loaded too, so that its order must be kept.
bool loadsWhatItAccumulates(const plan::Stage &stage, const Kernel &kernel);

} // namespace allot::cuda
