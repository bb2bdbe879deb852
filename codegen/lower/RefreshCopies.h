#pragma once

#include "codegen/lower/Store.h"

namespace allot {

/// Starts each program with setup steps that round the weights whose copies it reads. Updates keep the copies
/// current, and these steps catch up with a weight that was loaded, restored or written from outside.
void addRefreshSteps(const Module &module, Store &store, plan::Plan &plan);

} // namespace allot
