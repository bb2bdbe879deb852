#pragma once

#include "codegen/kernel/SymbolicKernel.h"

#include <map>

namespace allot::cpu {

/// One loop of the emitted code. It cuts what the levels around it have left of `loop` into pieces of `step`
/// iterations, and a last shorter one. Whatever the innermost level of a loop leaves becomes vector lanes.
struct Level {
  int loop = 0;
  int64_t step = 1;
  bool unrolled = false;
};
using Levels = llvm::SmallVector<Level, 6>;

/// What the stage will load `distance` iterations of `loop` later is prefetched, unless `distance` is 0.
struct Lookahead {
  int loop = 0;
  int64_t distance = 0;
};

struct StageSchedule {
  int stage = 0;
  /// A level for each of the stage's loops. Reductions stay in registers while these run.
  Levels levels;
  Lookahead lookahead;
};

/// One phase of a kernel: `levels`, around `stages`.
struct Nest {
  /// Every parallel loop has a level here. The stage's own loops may have one if the schedule has `slots`.
  Levels levels;
  std::vector<StageSchedule> stages;
  /// If there are several threads, each takes a range of the pieces of `levels[sharedLevel]`.
  int threadCount = 1;
  int sharedLevel = 0;
};

/// Where scratch holds a reduction's partial results: `copyCount` copies, `LoopSchedule::copyBytes` apart, of
/// an array over the parallel points. The positions of an `ArgMax` have an array of their own.
struct Slot {
  int64_t valueOffsetBytes = 0;
  int64_t positionOffsetBytes = 0;
  int copyCount = 1;
  /// The nest that fills it. Each of its threads that has work fills a copy.
  int nest = 0;
};

/// How a kernel runs. Either one nest runs every stage at each parallel point, and scratch is not used, or
/// each stage has a nest, and reductions build up in scratch. The second way lets a stage's loops lie outside
/// parallel ones, so that memory is read in order, and lets threads share one reduction.
struct LoopSchedule {
  std::vector<Nest> nests;
  /// By the position of the `Reduce` instruction.
  std::map<int, Slot> slots;
  /// The stride of each loop in a slot's arrays.
  llvm::SmallVector<int64_t, 6> slotStrides;
  int64_t copyBytes = 0;
  int64_t scratchBytes = 0;
  int threadCount = 1;
};

inline constexpr int64_t cacheLineBytes = 64;
/// A sum of more terms than this is not kept in F32, where its error would grow with their number.
inline constexpr int64_t maxNarrowSumTerms = 64;

/// `kernel` is simplified, and has at most `maxLoopCount` loops. The schedule is tuned for its largest sizes,
/// and holds for all of them.
LoopSchedule scheduleKernel(const plan::SymbolicKernel &kernel, int threadCount, int vectorBytes);

} // namespace allot::cpu
