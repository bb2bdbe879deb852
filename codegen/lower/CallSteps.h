#pragma once

#include "codegen/lower/ValueBuffers.h"

namespace allot {

/// The work of a node whose op is of the kind `Call`.
plan::Call lowerCall(const Node &node, ValueBuffers &buffers);

} // namespace allot
