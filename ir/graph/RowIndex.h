#pragma once

#include "ir/graph/Graph.h"

namespace allot {

/// Whether each element of `indices` can be shown to be `rowLength` times its own row's number, plus less
/// than `rowLength`. Exports write `x[arange(B), i]` so, as Hugging Face's attention masks do.
bool indexesOwnRow(Value indices, Extent rowLength);

} // namespace allot
