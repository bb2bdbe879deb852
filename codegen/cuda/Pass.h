#pragma once

#include "codegen/cuda/Count.h"
#include "codegen/kernel/AccessAnalysis.h"

#include <optional>
#include <variant>

namespace allot::cuda {

using plan::AccessAnalysis;
using plan::Loops;
using plan::LoopSet;
using plan::Stream;
using Kernel = plan::SymbolicKernel;

inline constexpr int64_t warpThreads = 32;
inline constexpr int64_t usualBlockThreads = 256;
/// Fewer threads on a multiprocessor cannot hide the latency of memory. It leaves each of them 128 registers.
inline constexpr int64_t minResidentThreads = 512;
/// What a launch may declare, less room for padding.
inline constexpr int64_t maxSharedBytes = 40 * 1024;

/// Whether values in `range` are kept as `int`. The margin keeps each term of an affine sum an `int` too.
inline bool isNarrow(plan::ValueRange range) { return range.fitsIn(30); }

/// The registers that `width` elements take as they are loaded.
inline int64_t registersOf(ElementType type, int width) { return ((sizeInBytes(type) * width) + 3) / 4; }

/// A rough count of the machine instructions that evaluate one instruction.
int workOf(const plan::Instruction &instruction);

// The numbers of steps below are those at the kernel's largest sizes, which its mapping is chosen for.

/// Loops that one counter steps through, outermost first. A step covers `width` iterations of the last.
struct Walk {
  Loops loops;
  int width = 1;
  int64_t steps = 1;
  /// If set, the walk has one loop, over rows that may start and end anywhere, and this is where each starts
  /// in memory. The iterations before the first aligned vector and after the last are peeled off and run
  /// singly.
  std::optional<plan::Affine> rowStart;
};

/// The position of `access`, but for its computed indices.
plan::Affine affinePartOf(const plan::Access &access, const Kernel &kernel);
/// Whether each step of `walk` reaches one aligned vector.
bool isVector(const AccessAnalysis &analysis, const plan::Access &access, const Walk &walk);

/// Cuts the walk of a pass's first stage into `count` pieces of `steps`, the last perhaps shorter, which run
/// independently. The variable of `loop`, if it is not -1, numbers them. At smaller sizes there are as many
/// pieces, of a smaller multiple of `unit` steps, and the last ones may be empty.
struct Pieces {
  int64_t count = 1;
  int64_t steps = 0;
  int64_t unit = 1;
  int loop = -1;
};

/// A team of `lanes` threads takes each step of `points`, and shares out each stage's walk. Lanes are
/// `stride` threads apart: 1 for rows, and for columns the number of teams in a block.
struct Teams {
  Walk points;
  /// One for each stage. Only one of it and `points` is wider than 1.
  std::vector<Walk> stages;
  int64_t lanes = 1;
  int64_t stride = 1;
  Pieces pieces;
};

/// For one stage with no loops that reads along one loop and writes along another. Each block takes a tile of
/// the two, and passes `loads` through shared memory.
struct Tiles {
  struct Side {
    int loop = 0;
    int64_t size = 1;
  };
  Side read;
  Side written;
  Walk others;
  llvm::SmallVector<int, 2> loads;
  int64_t sharedBytes = 0;
};

/// For one stage with one accumulating store. Each warp owns some of the elements: those at one point of
/// `groups` and 32 steps of `columns` that fall in one bucket. It scans all `picks` for those that add to
/// them, and adds in order. Which picks meet does not depend on the columns.
struct Owners {
  Walk groups;
  Walk columns;
  Walk picks;
  /// A power of two.
  int64_t buckets = 1;
  Pieces pieces;
};

/// Work whose blocks do not wait for each other.
struct Pass {
  /// Its operands are those of the whole kernel, and then arrays in scratch.
  Kernel kernel;
  std::variant<Teams, Tiles, Owners> mapping;
  int64_t blockThreads = usualBlockThreads;
};

/// The steps of `walk` at a launch, or those of its loops from position `firstLoop` on.
Count stepsOf(const Walk &walk, const Kernel &kernel, size_t firstLoop = 0);
Count stepsPerPiece(const Pieces &pieces, const Walk &walk, const Kernel &kernel);
/// The teams that each piece takes. Teams of several lanes fill whole blocks, so some may be idle.
Count teamsPerPiece(const Teams &teams, int64_t blockThreads, const Kernel &kernel);
Count tileCount(const Tiles::Side &side, const Kernel &kernel);
Count warpCount(const Owners &owners, const Kernel &kernel);
Count blockCount(const Pass &pass);

} // namespace allot::cuda
