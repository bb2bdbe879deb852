#pragma once

#include "ir/graph/Graph.h"

// Which values go to memory, and which are computed again by each kernel that needs them.
namespace allot {

/// Whether a reshape joins axes, which only a stored tensor can do without a division for each element.
bool mergesAxes(const Node &node);

/// Whether a kernel can compute the node's elements where it uses them.
bool canInline(const Node &node);

/// `isStored`, by `Node::id`, marks the values that must be in memory, and gains those that had better be. A
/// function of one large tensor is computed again, in the backward pass too, because that moves less memory
/// than keeping it. So a log-softmax keeps only the maximum and the sum of each row.
void addWorthStoring(const Graph &graph, std::vector<bool> &isStored);

} // namespace allot
