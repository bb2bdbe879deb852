#pragma once

#include "ir/plan/Plan.h"

namespace allot {

/// Sets each step's `scratchBytes`, for the plan's backend.
void reserveScratch(plan::Plan &plan);

/// What each device needs at most: the store, the largest arena, and the largest scratch of each of its two
/// queues.
std::vector<int64_t> peakBytes(const plan::Plan &plan);

/// The bytes of a view's elements on one device.
int64_t viewBytes(const plan::View &view, const plan::Binding &binding);

} // namespace allot
