#include "runtime/cpu/Collective.h"

#include "ir/plan/Transfer.h"

#include <llvm/ADT/STLExtras.h>

#include <cmath>
#include <cstring>
#include <numeric>

namespace allot::cpu {
namespace {

/// Sets each element of `result` from those of `lhs`, which may be the same array, and `rhs`.
using Combine = void (*)(uint8_t *result, const uint8_t *lhs, const uint8_t *rhs, int64_t count);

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
template <class T, class Added = T> Combine combinerOf(ReduceKind kind) {
  return kind == ReduceKind::Sum ? combine<Added, ReduceKind::Sum> : combine<T, ReduceKind::Max>;
}

Combine combinerOf(ElementType type, ReduceKind kind) {
  switch (type) {
  case ElementType::F32:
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

/// A transfer at its addresses.
class Move {
public:
  Move(const plan::Transfer &transfer, const plan::Conversion &conversion,
       const runtime::Addresses &addresses)
      : extents(transfer.extents) {
    ElementType type = addresses.buffer(conversion.from.buffer).type;
    elementBytes = sizeInBytes(type);
    combiner = combinerOf(type, conversion.from.reduction);
    auto locate = [&](plan::BufferId buffer, const plan::Window &window) {
      return Place{addresses.of(buffer, window.device) + window.offset * elementBytes, window.strides};
    };
    for (const plan::Window &window : transfer.sources)
      sources.push_back(locate(conversion.from.buffer, window));
    for (const plan::Window &window : transfer.destinations) {
      destinations.push_back(locate(conversion.to.buffer, window));
      // The first destination is the accumulator, so it had best be the worker's own.
      if (window.device == transfer.worker)
        std::swap(destinations.front(), destinations.back());
    }
  }

  int64_t elementCount() const {
    return std::accumulate(extents.begin(), extents.end(), int64_t{1}, std::multiplies());
  }
  int64_t sizeBytes() const { return elementCount() * elementBytes; }

  /// Moves a range of the elements, counted in row-major order.
  void run(ShardBounds range) const {
    // A block that is passed over more than once stays in the first-level cache.
    constexpr int64_t blockBytes = 8 << 10;
    int64_t length = extents.back();
    int64_t blockLength = sources.size() > 1 || destinations.size() > 1 ? blockBytes / elementBytes : length;
    for (int64_t position = range.begin, count = 0; position < range.end(); position += count) {
      int64_t row = position / length, column = position % length;
      count = std::min({blockLength, length - column, range.end() - position});
      runBlock(row, column, count);
    }
  }

private:
  struct Place {
    uint8_t *start;
    llvm::SmallVector<int64_t, 4> strides;
  };

  void runBlock(int64_t row, int64_t column, int64_t count) const {
    auto addressIn = [&](const Place &place) {
      int64_t offset = column, rest = row;
      for (size_t axis = extents.size() - 1; axis-- > 0; rest /= extents[axis])
        offset += rest % extents[axis] * place.strides[axis];
      return place.start + offset * elementBytes;
    };
    uint8_t *result = addressIn(destinations.front());
    size_t bytes = count * elementBytes;
    if (sources.empty())
      std::memset(result, 0, bytes);
    else if (sources.size() == 1)
      std::memcpy(result, addressIn(sources.front()), bytes);
    for (size_t i = 1; i < sources.size(); ++i)
      combiner(result, i == 1 ? addressIn(sources.front()) : result, addressIn(sources[i]), count);
    for (const Place &replica : llvm::drop_begin(destinations))
      std::memcpy(addressIn(replica), result, bytes);
  }

  llvm::SmallVector<int64_t, 4> extents;
  int64_t elementBytes;
  Combine combiner;
  std::vector<Place> sources, destinations;
};

class SharedMemoryCollective final : public CpuLaunch {
public:
  SharedMemoryCollective(const plan::Collective &collective, const Site &site, Barrier *barrier)
      : team(site.team), barrier(barrier) {
    int64_t totalBytes = 0;
    for (const plan::Conversion &conversion : collective.conversions)
      for (const plan::Transfer &transfer : plan::transfersOf(conversion))
        if (transfer.worker == site.device)
          totalBytes += moves.emplace_back(transfer, conversion, site.addresses).sizeBytes();
    constexpr int64_t grainBytes = 128 << 10;
    jobCount = team.threadsFor(totalBytes, grainBytes);
  }

  Status run(uint8_t * /*scratch*/) override {
    if (barrier)
      ALLOT_CHECK(barrier->arriveAndWait());
    team.run(jobCount, [&](int job) {
      for (const Move &move : moves)
        move.run(shareOf(move.elementCount(), job, jobCount, runtime::cacheLineBytes));
    });
    return barrier ? barrier->arriveAndWait() : Status{};
  }

private:
  const Team &team;
  Barrier *barrier;
  std::vector<Move> moves;
  int jobCount = 1;
};

} // namespace

std::unique_ptr<CpuLaunch> prepareCollective(const plan::Collective &collective, const Site &site,
                                             Barrier *barrier) {
  return std::make_unique<SharedMemoryCollective>(collective, site, barrier);
}

} // namespace allot::cpu
