#include "ir/plan/Views.h"

#include <numeric>

namespace allot::plan {

Sizes atBatch(Sizes sizes, const RunSizes &run) {
  for (Size &size : sizes)
    size = size.evaluate(run.on());
  return sizes;
}

Distributed atBatch(Distributed tensor, const RunSizes &run) {
  tensor.extents = atBatch(std::move(tensor.extents), run);
  return tensor;
}

llvm::SmallVector<int64_t, 6> valuesOf(llvm::ArrayRef<Size> sizes) {
  llvm::SmallVector<int64_t, 6> values;
  for (const Size &size : sizes)
    values.push_back(size.value());
  return values;
}

int64_t elementCount(llvm::ArrayRef<Size> extents) {
  Size count = 1;
  for (const Size &extent : extents)
    count *= extent;
  return count.value();
}

bool overlap(const Allocation &a, const Allocation &b) {
  return std::max(a.offsetBytes, b.offsetBytes) <
         std::min(a.offsetBytes + a.sizeBytes, b.offsetBytes + b.sizeBytes);
}

int64_t alignmentOf(const View &view, ElementType type) {
  return std::gcd(view.offset.value() * sizeInBytes(type), bufferAlignment);
}

std::optional<MatrixLayout> matrixLayoutOf(const View &view) {
  size_t last = view.extents.size() - 1;
  for (bool transposed : {false, true}) {
    size_t inner = transposed ? last - 1 : last, outer = transposed ? last : last - 1;
    int64_t length = view.extents[inner].value();
    int64_t leading = view.extents[outer].value() == 1 ? length : view.strides[outer].value();
    if ((length == 1 || view.strides[inner].value() == 1) && leading >= length)
      return MatrixLayout{.transposed = transposed, .leadingStride = leading};
  }
  return std::nullopt;
}

} // namespace allot::plan
