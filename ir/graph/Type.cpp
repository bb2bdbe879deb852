#include "ir/graph/Type.h"

namespace allot {

/// As it stands beside a cut's bars.
static std::string factorText(Extent extent) {
  return extent.lengths ? "(" + extent.str() + ")" : extent.str();
}

std::string Dim::str() const {
  if (!cut)
    return size.str();
  return (outer() == 1 ? "" : factorText(outer()) + "*") + "|" + cut->parts.str() +
         (cut->over == GridAxis::Both ? "" : ":" + nameOf(cut->over).str()) + "|" +
         (cut->unit == 1 ? "" : "*" + factorText(cut->unit));
}

Extent elementCount(llvm::ArrayRef<Dim> shape) {
  Extent count;
  for (const Dim &dim : shape)
    count = count * dim.size;
  return count;
}

std::string shapeText(llvm::ArrayRef<Dim> shape) {
  std::string text = "[";
  for (const Dim &dim : shape)
    text += (text.size() > 1 ? "," : "") + dim.str();
  return text + "]";
}

int TensorType::splitAxis(GridAxis over) const {
  for (int axis = 0; axis < rank(); ++axis)
    if (const std::optional<Cut> &cut = shape[axis].cut;
        cut && (over == GridAxis::Both || cut->over == GridAxis::Both || cut->over == over))
      return axis;
  return -1;
}

TensorType TensorType::withDim(int64_t axis, const Dim &dim) const {
  TensorType type = *this;
  type.shape[axis < 0 ? axis + rank() : axis] = dim;
  return type;
}

TensorType TensorType::whole() const {
  TensorType type = *this;
  for (Dim &dim : type.shape)
    dim.cut.reset();
  return type;
}

std::string TensorType::str() const { return nameOf(element).str() + shapeText(shape); }

llvm::hash_code hash_value(const TensorType &type) {
  llvm::hash_code hash = llvm::hash_value(type.element);
  for (const Dim &dim : type.shape)
    hash = llvm::hash_combine(hash, dim.size.scale, dim.size.batchPower, dim.cut.has_value());
  return hash;
}

} // namespace allot
