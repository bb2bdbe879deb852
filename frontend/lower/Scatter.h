#pragma once

#include "ir/graph/Builder.h"

namespace allot::frontend {

/// How the updates that name one place are combined. With `None`, the last stays.
enum class ScatterReduction : uint8_t { None, Add, Mul, Max, Min, Mean };

/// Writes `updates` into `table` at their I64 `indices` along `axis`. Both have the shape that a gather from
/// the table would give, and an index out of range names no place. Unless `includesTable`, a place that is
/// named loses its own value first.
///
/// The IR scatters only sums, so `Mul`, `Max` and `Min` compare each place with each index.
Value scatter(Builder &b, Value table, Value indices, Value updates, int64_t axis, ScatterReduction reduction,
              bool includesTable = true);

} // namespace allot::frontend
