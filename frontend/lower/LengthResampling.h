#pragma once

#include "frontend/lower/Resampling.h"

// Resampling along an axis whose size changes from run to run, and so can have no table of taps. The graph
// computes the taps, by the formulas of Resampling.cpp, and gathers. No size here has the batch.
namespace allot::frontend {

Value resizeAlongLength(Builder &b, Value x, const AxisResize &resize, const ResizeMode &mode);
Value padAlongLength(Builder &b, Value x, const AxisPadding &padding, PadMode mode);

} // namespace allot::frontend
