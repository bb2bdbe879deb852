#pragma once

#include "ir/plan/Plan.h"
#include "ir/support/Error.h"

#include <llvm/Support/FormatVariadic.h>

// What the verifier's files share. Structure is checked on symbolic steps, and ranges on bound ones.
namespace allot::plan::verifier {

/// The limit on extents and on sizes in bytes. It leaves room to add and scale them without overflow.
inline constexpr int64_t maxSize = int64_t{1} << 48;

/// The buffers that a step may name.
struct Buffers {
  const Plan &plan;
  const MemoryPlan &arena;

  llvm::Error check(BufferId id, ElementType type) const;
  llvm::Error checkExists(BufferId id) const;
  const Buffer &operator[](BufferId id) const { return memoryOf(id).buffers[id.index]; }
  const MemoryPlan &memoryOf(BufferId id) const { return id.space == Space::Store ? plan.store : arena; }
  /// Checks that the elements from `first` to `last` exist on `device`.
  llvm::Error checkRange(BufferId id, int device, __int128_t first, __int128_t last) const;
};

llvm::Error fault(const llvm::Twine &problem);
template <class... Values> llvm::Error require(bool condition, const char *format, const Values &...values) {
  return condition ? llvm::Error::success() : fault(llvm::formatv(false, format, values...));
}
/// Puts `place` before the message of a failure.
llvm::Error within(const llvm::Twine &place, llvm::Error failure);

template <class Enum> llvm::Error checkEnum(Enum value, int count, const char *what) {
  return require(static_cast<int>(value) < count, "unknown {0} {1}", what, static_cast<int>(value));
}
inline bool isIndex(int64_t index, size_t count) { return index >= 0 && std::cmp_less(index, count); }

/// Checks that bound extents, and the product of those that are not 0, are from 0 to `limit`.
llvm::Error checkExtents(llvm::ArrayRef<Size> extents, int64_t limit = maxSize);

llvm::Error checkStructure(const Kernel &kernel, const Buffers &buffers);
llvm::Error checkStructure(const Matmul &call, const Buffers &buffers);
llvm::Error checkStructure(const Convolution &call, const Buffers &buffers);
llvm::Error checkStructure(const Call &call, const Buffers &buffers);

/// Checks the micro-batches, loops and slots of a program whose steps are otherwise sound.
llvm::Error checkLoops(const Program &program, const Plan &plan);

/// Checks the setup steps and the kept weights of a plan whose steps are otherwise sound.
llvm::Error checkSetup(const Plan &plan);

llvm::Error checkRanges(const Kernel &kernel, const Buffers &buffers, int device);
llvm::Error checkRanges(const Matmul &call, const Buffers &buffers, int device);
llvm::Error checkRanges(const Convolution &call, const Buffers &buffers, int device);
llvm::Error checkRanges(const Call &call, const Buffers &buffers, int device);

} // namespace allot::plan::verifier
