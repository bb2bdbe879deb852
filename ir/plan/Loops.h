#pragma once

#include "ir/plan/Plan.h"

// How a program's loops unroll. A logical clock orders the work of all devices: a section runs for a
// micro-batch at its own tick plus that micro-batch's start. Nothing waits for the clock. It only gives every
// device the same order of transfers, so that they cannot deadlock.
//
// Micro-batches start a round apart, and in a round each stage does one forward and one backward section.
// With interleaving, they start in groups of one for each stage, and a group passes through all chunks but
// the last before the next group starts.
namespace allot::plan {

/// A forward and a backward section, each followed by two ticks for sends.
inline constexpr int ticksPerRound = 6;

/// The executor unrolls the loops, so its memory grows with this.
inline constexpr int64_t maxMicroBatchCount = 1 << 16;

/// Steps that run one after another, with their sizes bound to `rows`.
struct Visit {
  int begin = 0, end = 0;
  /// Null for steps that run once. Their micro-batch is the first.
  const Section *section = nullptr;
  int64_t microBatch = 0, firstRow = 0, rows = 0;
};

/// 1 for a program without micro-batches. All are full but the last.
int64_t microBatchCount(const Program &program, int64_t batch);
int64_t rowsOfMicroBatch(const Program &program, int64_t batch, int64_t microBatch);

/// A whole run, in one order for all devices. Each runs the steps that name it.
std::vector<Visit> visitsOf(const Program &program, int64_t batch);

/// Follows the insertion of `count` steps at the front of the program.
void shiftLoops(Program &program, int count);

/// Whether a run gives the input, or takes the output, one micro-batch at a time.
bool isPerMicroBatch(const Program &program, const Signature &signature);

/// For each buffer of the arena, the first section that touches it, or null.
std::vector<const Section *> findFirstSections(const Program &program);

/// For each buffer of the arena, how many micro-batches can need their own values of it at once.
std::vector<int> slotsNeeded(const Program &program, int64_t maxBatch);

} // namespace allot::plan
