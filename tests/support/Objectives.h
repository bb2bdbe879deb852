#pragma once

#include "passes/Options.h"

namespace allot::test {

/// Of the first objective.
inline LossOptions &lossOf(CompileOptions &options) { return options.objectives.front().loss; }
inline OptimizerOptions &optimizerOf(CompileOptions &options) {
  return options.objectives.front().groups.front().optimizer;
}

} // namespace allot::test
