#include "ir/graph/Type.h"

namespace allot {

Extent operator*(Extent a, Extent b) {
  int64_t scale = 0;
  if (__builtin_mul_overflow(a.scale, b.scale, &scale))
    scale = (a.scale < 0) == (b.scale < 0) ? INT64_MAX : -INT64_MAX;
  return {scale, a.batchPower + b.batchPower};
}

int64_t Extent::at(int64_t batch) const {
  Extent value = scale;
  for (int i = 0; i < batchPower; ++i)
    value = value * batch;
  return value.scale;
}

bool Extent::divides(Extent multiple) const {
  return scale > 0 && multiple.scale % scale == 0 && batchPower <= multiple.batchPower;
}

std::string Extent::str() const {
  if (isStatic())
    return std::to_string(scale);
  return (scale == 1 ? "" : std::to_string(scale)) + "B" +
         (batchPower == 1 ? "" : "^" + std::to_string(batchPower));
}

std::optional<Extent> addExtents(Extent a, Extent b) {
  if (a.scale == 0 || b.scale == 0)
    return a.scale == 0 ? b : a;
  int64_t scale = 0;
  if (a.batchPower != b.batchPower || __builtin_add_overflow(a.scale, b.scale, &scale))
    return std::nullopt;
  return Extent(scale, a.batchPower);
}

std::string Dim::str() const {
  if (!cut)
    return size.str();
  return (outer() == 1 ? "" : outer().str() + "*") + "|" + cut->parts.str() +
         (cut->over == GridAxis::Both ? "" : ":" + nameOf(cut->over).str()) + "|" +
         (cut->unit == 1 ? "" : "*" + cut->unit.str());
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
