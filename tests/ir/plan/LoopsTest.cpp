#include "ir/plan/Loops.h"

#include <gmock/gmock.h>

namespace allot::plan {
namespace {

using testing::ElementsAre;

/// A step before the loop, a forward and a backward step on each stage, and a step after. Each stage keeps a
/// buffer from the one to the other.
Program pipelineOf(int stageCount, int64_t microBatchRows) {
  Program program{.microBatchRows = microBatchRows, .loops = {{.stageCount = stageCount}}};
  program.arena.buffers.resize(stageCount);
  program.steps.emplace_back();
  for (int position = 0; position < 2 * stageCount; ++position) {
    bool isForward = position < stageCount;
    int stage = isForward ? position : 2 * stageCount - 1 - position;
    Call call;
    (isForward ? call.results : call.operands).push_back({.buffer = {Space::Arena, stage}});
    program.steps.push_back({.devices = {stage}, .work = call});
    program.loops[0].sections.push_back({isForward ? Section::Forward : Section::Backward, position + 1,
                                         position + 2, stage, stage, position * ticksPerRound / 2});
  }
  program.steps.emplace_back();
  return program;
}

std::string orderOn(int stage, const Program &program, int64_t batch) {
  std::string order;
  for (const Visit &visit : visitsOf(program, batch))
    if (!visit.section)
      order += ". ";
    else if (visit.section->stage == stage)
      order += (visit.section->kind == Section::Forward ? "F" : "B") + std::to_string(visit.microBatch) + " ";
  return order;
}

TEST(Loops, RunOneForwardOneBackward) {
  Program program = pipelineOf(3, 2);
  EXPECT_EQ(orderOn(0, program, 9), ". F0 F1 F2 B0 F3 B1 F4 B2 B3 B4 . ");
  EXPECT_EQ(orderOn(2, program, 9), ". F0 B0 F1 B1 F2 B2 F3 B3 F4 B4 . ");
  EXPECT_EQ(orderOn(0, program, 1), ". F0 B0 . ");
}

TEST(Loops, GiveTheLastMicroBatchWhatIsLeft) {
  std::vector<std::pair<int64_t, int64_t>> rows;
  Program program = pipelineOf(1, 3);
  for (const Visit &visit : visitsOf(program, 7))
    if (visit.section && visit.section->kind == Section::Forward)
      rows.emplace_back(visit.firstRow, visit.rows);
  EXPECT_THAT(rows, ElementsAre(std::pair(0, 3), std::pair(3, 3), std::pair(6, 1)));
}

TEST(Loops, NeedASlotForEachMicroBatchInFlight) {
  EXPECT_THAT(slotsNeeded(pipelineOf(4, 1), 512), ElementsAre(4, 3, 2, 1));
  EXPECT_THAT(slotsNeeded(pipelineOf(4, 1), 2), ElementsAre(2, 2, 2, 1));
}

} // namespace
} // namespace allot::plan
