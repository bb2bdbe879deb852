#include "runtime/cpu/Move.h"

#include "runtime/cpu/Bfloats.h"

#include <llvm/ADT/STLExtras.h>

#include <cmath>
#include <cstring>

namespace allot::cpu {
namespace {

template <class T, ReduceKind Kind>
void combine(uint8_t *result, const uint8_t *lhs, const uint8_t *rhs, int64_t count) {
  auto *out = reinterpret_cast<T *>(result);
  const auto *left = reinterpret_cast<const T *>(lhs), *right = reinterpret_cast<const T *>(rhs);
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) {
    T a = left[i], b = right[i];
    if constexpr (Kind == ReduceKind::Sum)
      out[i] = a + b;
    else
      out[i] = a > b || std::isnan(a) ? a : b;
  }
}

/// Integers are added as unsigned, so that they wrap.
template <class T, class Added = T> Move::Combine combinerOf(ReduceKind kind) {
  return kind == ReduceKind::Sum ? combine<Added, ReduceKind::Sum> : combine<T, ReduceKind::Max>;
}

Move::Combine combinerOf(ElementType type, ReduceKind kind) {
  switch (type) {
  case ElementType::F32:
  case ElementType::BF16:
  case ElementType::F16:
    return combinerOf<float>(kind);
  case ElementType::F64:
    return combinerOf<double>(kind);
  case ElementType::I32:
    return combinerOf<int32_t, uint32_t>(kind);
  case ElementType::I64:
    return combinerOf<int64_t, uint64_t>(kind);
  case ElementType::U8:
  case ElementType::Bool:
    return combinerOf<uint8_t>(kind);
  }
  llvm_unreachable("the plan is verified");
}

/// A block that is passed over more than once stays in the first-level cache.
constexpr int64_t blockBytes = 8 << 10;

/// Reduces a block in F32, and so rounds once however many sources there are.
void reduceBfloats(uint8_t *result, size_t sourceCount, llvm::function_ref<const uint8_t *(size_t)> sourceAt,
                   int64_t count, Move::Combine combineFloats) {
  std::array<float, blockBytes / sizeof(Bfloat)> sums, terms;
  auto *sumBytes = reinterpret_cast<uint8_t *>(sums.data());
  for (size_t source = 0; source < sourceCount; ++source) {
    widen(reinterpret_cast<const Bfloat *>(sourceAt(source)), source == 0 ? sums.data() : terms.data(),
          count);
    if (source > 0)
      combineFloats(sumBytes, sumBytes, reinterpret_cast<uint8_t *>(terms.data()), count);
  }
  narrow(sums.data(), reinterpret_cast<Bfloat *>(result), count);
}

} // namespace

Place placeOf(const plan::Window &window, plan::BufferId buffer, const runtime::Addresses &addresses) {
  int64_t elementBytes = sizeInBytes(addresses.buffer(buffer).type);
  return {.start = addresses.of(buffer, window.device) + window.offset * elementBytes,
          .strides = window.strides};
}

Move::Move(llvm::ArrayRef<int64_t> extents, ElementType type, ReduceKind reduction,
           std::vector<Place> sources, std::vector<Place> destinations)
    : extents(extents), elementBytes(sizeInBytes(type)), combiner(combinerOf(type, reduction)),
      sources(std::move(sources)), destinations(std::move(destinations)) {}

int64_t Move::elementCount() const { return llvm::product_of(extents); }

void Move::run(ShardBounds range, uint8_t *scratch) const {
  int64_t length = extents.back();
  int64_t blockLength = sources.size() > 1 || destinations.size() > 1 ? blockBytes / elementBytes : length;
  for (int64_t position = range.begin, count = 0; position < range.end(); position += count) {
    int64_t row = position / length, column = position % length;
    count = std::min({blockLength, length - column, range.end() - position});
    runBlock(row, column, count, scratch);
  }
}

void Move::runBlock(int64_t row, int64_t column, int64_t count, uint8_t *scratch) const {
  auto addressIn = [&](const Place &place) {
    int64_t offset = column, rest = row;
    for (size_t axis = extents.size() - 1; axis-- > 0; rest /= extents[axis])
      offset += rest % extents[axis] * place.strides[axis];
    return place.address(scratch) + offset * elementBytes;
  };
  uint8_t *result = addressIn(destinations.front());
  size_t bytes = count * elementBytes;
  if (sources.empty())
    std::memset(result, 0, bytes);
  else if (sources.size() == 1)
    std::memcpy(result, addressIn(sources.front()), bytes);
  else if (elementBytes == sizeof(Bfloat))
    reduceBfloats(result, sources.size(), [&](size_t i) { return addressIn(sources[i]); }, count, combiner);
  else
    for (size_t i = 1; i < sources.size(); ++i)
      combiner(result, i == 1 ? addressIn(sources.front()) : result, addressIn(sources[i]), count);
  for (const Place &replica : llvm::drop_begin(destinations))
    std::memcpy(addressIn(replica), result, bytes);
}

} // namespace allot::cpu
