#pragma once

#include "ir/plan/Plan.h"

namespace allot::plan {

/// Whether an input of this size travels to a GPU ahead of its run. A smaller one takes no longer than the
/// extra copy would.
inline bool uploadsAhead(int64_t sizeBytes) { return sizeBytes >= 64 << 10; }

/// The memory where such inputs wait on a GPU: those of any one program, up to 256 MiB. It is 0 on other
/// devices.
int64_t uploadBytesOf(const Plan &plan, int device);

} // namespace allot::plan
