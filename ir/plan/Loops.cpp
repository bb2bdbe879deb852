#include "ir/plan/Loops.h"

#include <llvm/ADT/STLExtras.h>

#include <algorithm>

namespace allot::plan {
namespace {

int64_t startOf(const Loop &loop, int64_t microBatch) {
  int64_t place = microBatch % loop.stageCount;
  return ticksPerRound * ((microBatch - place) * loop.interleave + place);
}

/// The fewest slots with which a value that lives for `ticks` is dead before its slot is used again.
int64_t slotsFor(const Loop &loop, int64_t ticks) {
  int64_t rounds = ticks / ticksPerRound + 1, period = int64_t{loop.stageCount} * loop.interleave;
  return rounds / period * loop.stageCount + std::min<int64_t>(rounds % period, loop.stageCount);
}

/// Visits what the loop's steps do with the buffers of the arena, in order.
void forEachUse(const Program &program, const Loop &loop,
                llvm::function_ref<void(const Section &, int buffer, BufferUse)> visit) {
  for (const Section &section : loop.sections)
    for (int position = section.begin; position < section.end; ++position)
      forEachBuffer(program.steps[position], [&](BufferId id, BufferUse use) {
        if (id.space == Space::Arena)
          visit(section, id.index, use);
      });
}

} // namespace

int64_t microBatchCount(const Program &program, int64_t batch) {
  return program.microBatchRows == 0 ? 1 : (batch - 1) / program.microBatchRows + 1;
}

int64_t rowsOfMicroBatch(const Program &program, int64_t batch, int64_t microBatch) {
  int64_t most = program.microBatchRows;
  return most == 0 ? batch : std::min(most, batch - microBatch * most);
}

std::vector<Visit> visitsOf(const Program &program, int64_t batch) {
  std::vector<Visit> visits;
  int done = 0;
  auto runOnceUpTo = [&](int end) {
    if (done < end)
      visits.push_back({.begin = done, .end = end, .rows = rowsOfMicroBatch(program, batch, 0)});
  };
  for (const Loop &loop : program.loops) {
    runOnceUpTo(loop.begin());
    auto first = std::ssize(visits);
    for (const Section &section : loop.sections)
      for (int64_t microBatch = 0; microBatch < microBatchCount(program, batch); ++microBatch)
        visits.push_back({section.begin, section.end, &section, microBatch,
                          microBatch * program.microBatchRows, rowsOfMicroBatch(program, batch, microBatch)});
    std::ranges::stable_sort(visits.begin() + first, visits.end(), {}, [&](const Visit &visit) {
      return visit.section->tick + startOf(loop, visit.microBatch);
    });
    done = loop.end();
  }
  runOnceUpTo(static_cast<int>(program.steps.size()));
  return visits;
}

void shiftLoops(Program &program, int count) {
  for (Loop &loop : program.loops)
    for (Section &section : loop.sections) {
      section.begin += count;
      section.end += count;
    }
}

bool isPerMicroBatch(const Program &program, const Signature &signature) {
  return program.microBatchRows > 0 && (signature.name == firstRowInput ||
                                        llvm::any_of(signature.shape, std::mem_fn(&Size::dependsOnBatch)));
}

std::vector<const Section *> findFirstSections(const Program &program) {
  std::vector<const Section *> first(program.arena.buffers.size());
  for (const Loop &loop : program.loops)
    forEachUse(program, loop, [&](const Section &section, int buffer, BufferUse) {
      if (!first[buffer])
        first[buffer] = &section;
    });
  return first;
}

std::vector<int> slotsNeeded(const Program &program, int64_t maxBatch) {
  size_t bufferCount = program.arena.buffers.size();
  std::vector<bool> isFilledByHost(bufferCount);
  for (const Input &input : program.inputs)
    for (const Distributed &copy : input.copies)
      if (isPerMicroBatch(program, input.signature))
        isFilledByHost[copy.buffer.index] = true;
  std::vector<int> slots(bufferCount, 1);
  int64_t most = microBatchCount(program, maxBatch);
  for (const Loop &loop : program.loops) {
    std::vector<const Section *> writers(bufferCount);
    forEachUse(program, loop, [&](const Section &section, int buffer, BufferUse use) {
      if (!writers[buffer] && (use == BufferUse::Write || isFilledByHost[buffer]))
        writers[buffer] = &section;
      if (const Section *writer = writers[buffer])
        slots[buffer] = std::max(
            slots[buffer], static_cast<int>(std::min(slotsFor(loop, section.tick - writer->tick), most)));
    });
  }
  return slots;
}

} // namespace allot::plan
