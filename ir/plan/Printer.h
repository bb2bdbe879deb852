#pragma once

#include "ir/plan/Plan.h"

#include <llvm/Support/raw_ostream.h>

namespace allot::plan {

/// Writes a plan as text for people, valid or not. The text does not parse back, and may change.
void print(const Plan &plan, llvm::raw_ostream &out);

} // namespace allot::plan
