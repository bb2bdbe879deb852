#pragma once

#include "ir/support/Scalar.h"

#include <array>

namespace allot::cuda {

/// The axes of a tile's tensors. A member is a head within its group, a row is a query or a key, and a column
/// is a key or a feature.
enum TileAxis : uint8_t { BatchAxis, GroupAxis, MemberAxis, RowAxis, ColumnAxis, TileAxisCount };
using TileExtents = std::array<int64_t, TileAxisCount>;

/// A tile's part of a tensor. An axis along which it is broadcast has stride 0.
struct TileTensor {
  /// Aligned as a buffer is. `offset` and `strides` count elements.
  uint8_t *base = nullptr;
  ElementType type = ElementType::F32;
  int64_t offset = 0;
  TileExtents strides{};

  /// Row-major, with its rows padded to `plan::paddedWidth`.
  static TileTensor padded(uint8_t *base, ElementType type, TileExtents extents);
  /// With one element for each row.
  static TileTensor perRow(uint8_t *base, ElementType type, TileExtents extents);

  uint8_t *address() const { return base + offset * sizeInBytes(type); }
  TileTensor fromRow(int64_t row) const { return {base, type, offset + row * strides[RowAxis], strides}; }
};

} // namespace allot::cuda
