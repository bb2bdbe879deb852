#include "ir/plan/VerifierParts.h"

#include "ir/plan/Printer.h"

namespace allot::plan::verifier {

llvm::Error fault(const llvm::Twine &problem) { return userError("", problem, ""); }

llvm::Error within(const llvm::Twine &place, llvm::Error failure) {
  if (!failure)
    return failure;
  return userError(place, llvm::toString(std::move(failure)), "");
}

llvm::Error Buffers::checkExists(BufferId id) const {
  ALLOT_TRY(checkEnum(id.space, 2, "memory space"));
  if (!isIndex(id.index, memoryOf(id).buffers.size()))
    return fault("there is no buffer " + nameOf(id));
  return llvm::Error::success();
}

llvm::Error Buffers::check(BufferId id, ElementType type) const {
  ALLOT_TRY(checkExists(id));
  ALLOT_TRY(checkEnum(type, elementTypeCount, "element type"));
  if ((*this)[id].type != type)
    return fault("buffer " + nameOf(id) + " holds " + nameOf((*this)[id].type) + ", not " + nameOf(type));
  return llvm::Error::success();
}

llvm::Error Buffers::checkRange(BufferId id, int device, __int128_t first, __int128_t last) const {
  const Buffer &buffer = (*this)[id];
  int64_t count = buffer.onDevice[device].sizeBytes / sizeInBytes(buffer.type);
  if (first >= 0 && last < count)
    return llvm::Error::success();
  auto shown = [](__int128_t value) {
    return static_cast<int64_t>(std::clamp<__int128_t>(value, INT64_MIN, INT64_MAX));
  };
  return fault(llvm::formatv("touches elements {0} to {1} of buffer {2}, which has {3} on device {4}",
                             shown(first), shown(last), nameOf(id), count, device));
}

llvm::Error checkExtents(llvm::ArrayRef<Size> extents, int64_t limit) {
  __int128_t count = 1;
  for (const Size &extent : extents) {
    count *= std::max<int64_t>(extent.value(), 1);
    if (extent.value() < 0 || count > limit)
      return fault("the extents " + shapeStr(extents) + " are negative or too large");
  }
  return llvm::Error::success();
}

} // namespace allot::plan::verifier
