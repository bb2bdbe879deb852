#pragma once

#include "ir/graph/Extent.h"
#include "ir/support/DeviceGroup.h"
#include "ir/support/Scalar.h"

#include <llvm/ADT/Hashing.h>

namespace allot {

/// Views a dimension as outer × `parts` × `unit`. Devices share out the parts, and keep the other two whole.
/// `parts` never depends on a length.
struct Cut {
  Extent parts;
  Extent unit;
  GridAxis over = GridAxis::Both;
  friend bool operator==(const Cut &, const Cut &) = default;
};

/// A dimension of a tensor. `size` is always the whole tensor's; with a `cut`, each device holds its shard of
/// it. Only placement makes cuts, and a tensor has at most one for each axis of its group.
struct Dim {
  Extent size;
  std::optional<Cut> cut;

  // NOLINTBEGIN(google-explicit-constructor): shapes are written as lists of sizes.
  Dim(Extent size = {}) : size(size) {}
  Dim(int64_t size) : size(size) {}
  // NOLINTEND(google-explicit-constructor)
  Dim(Extent size, Cut cut) : size(size), cut(cut) {}

  bool isOne() const { return size == Extent(1); }
  Extent outer() const { return size / (cut->parts * cut->unit); }
  /// A cut shows its parts between bars: "|B|", "7*|B|*32", "|12:within|*64".
  std::string str() const;
  friend bool operator==(const Dim &, const Dim &) = default;
};

using Shape = llvm::SmallVector<Dim, 4>;
using Ints = llvm::SmallVector<int64_t, 4>;

Extent elementCount(llvm::ArrayRef<Dim> shape);
std::string shapeText(llvm::ArrayRef<Dim> shape);

struct TensorType {
  ElementType element = ElementType::F32;
  Shape shape;

  int rank() const { return static_cast<int>(shape.size()); }
  /// A negative axis counts from the end.
  const Dim &dim(int64_t axis) const { return shape[axis < 0 ? axis + rank() : axis]; }
  Extent elementCount() const { return allot::elementCount(shape); }
  /// Of the whole tensor, with each length at its greatest.
  int64_t sizeBytes(int64_t batch) const { return (elementCount() * sizeInBytes(element)).at(batch); }
  /// The first dimension whose cut uses `over`, or -1. `Both` uses, and is used by, every cut.
  int splitAxis(GridAxis over = GridAxis::Both) const;
  TensorType withElement(ElementType type) const { return {type, shape}; }
  TensorType withDim(int64_t axis, const Dim &dim) const;
  TensorType whole() const;
  /// Such as "f32[B,3,8,8]".
  std::string str() const;
  friend bool operator==(const TensorType &, const TensorType &) = default;
};

llvm::hash_code hash_value(const TensorType &type); // NOLINT(readability-identifier-naming): LLVM's hook.

/// Limits well above real models, so that no size computation overflows.
inline constexpr int maxRank = 12;
inline constexpr int64_t maxElementScale = int64_t{1} << 40;
inline constexpr int maxBatchPower = 4;

} // namespace allot
