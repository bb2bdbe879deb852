#pragma once

#include "ir/graph/Graph.h"
#include "passes/Options.h"

namespace allot {

/// What the search adds up. The driver tries several, and ranks the results by simulating their real
/// schedules.
struct SearchWeights {
  /// The share of weight-gradient traffic that is not hidden behind the backward pass.
  double exposedGradientShare = 1;
  /// Makes the search give up time for memory.
  double secondsPerResidentByte = 0;
};

/// Places each graph that is not placed yet, in order. The first to use a variable decides its home, and
/// later graphs keep to the devices of the first. Gives whether every search was exact.
llvm::Expected<bool> placeModule(Module &module, const CompileOptions &options, const SearchWeights &weights);

} // namespace allot
