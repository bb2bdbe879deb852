#pragma once

#include "ir/graph/Graph.h"

namespace allot::ops {

/// The three tensors of a convolution, named as the forward direction sees them.
enum class ConvRole : uint8_t { Input, Filter, Output };

/// Which of them a node computes; empty if it is no convolution.
std::optional<ConvRole> convResult(const Node &node);
/// The convolution node itself, or one of its operands.
Value convTensor(const Node &node, ConvRole role);

} // namespace allot::ops
