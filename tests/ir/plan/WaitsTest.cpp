#include "ir/plan/Waits.h"

#include <gmock/gmock.h>

#include <deque>

namespace allot::plan {
namespace {
using testing::ElementsAre;
constexpr std::optional<size_t> none;

class Waits : public testing::Test {
protected:
  QueuedWork compute(BufferUse use, int64_t begin, int64_t end, Space space = Space::Arena) {
    footprints.emplace_back().add(space, {begin, end - begin}, use);
    return {.footprint = &footprints.back()};
  }
  QueuedWork transfer(BufferUse use, int64_t begin, int64_t end) {
    return {.isCommunication = true, .footprint = compute(use, begin, end).footprint};
  }

private:
  std::deque<Footprint> footprints;
};

TEST_F(Waits, FollowEachKindOfConflict) {
  for (BufferUse first : {BufferUse::Read, BufferUse::Write})
    for (BufferUse second : {BufferUse::Read, BufferUse::Write}) {
      bool bothRead = first == BufferUse::Read && second == BufferUse::Read;
      EXPECT_THAT(deriveWaits({compute(first, 0, 300), transfer(second, 256, 512)}),
                  ElementsAre(none, bothRead ? none : 0));
    }
}

TEST_F(Waits, LeaveIndependentWorkFreeToOverlap) {
  EXPECT_THAT(deriveWaits({transfer(BufferUse::Write, 0, 256), compute(BufferUse::Write, 256, 512),
                           compute(BufferUse::Write, 0, 0), compute(BufferUse::Write, 0, 256, Space::Store)}),
              testing::Each(none));
}

TEST_F(Waits, AreOnlyThoseThatEarlierOnesDoNotImply) {
  EXPECT_THAT(deriveWaits({transfer(BufferUse::Write, 0, 256), transfer(BufferUse::Write, 256, 512),
                           transfer(BufferUse::Write, 512, 768), compute(BufferUse::Read, 256, 512),
                           compute(BufferUse::Read, 0, 256), QueuedWork()}),
              ElementsAre(none, none, none, 1, none, 2));
}

} // namespace
} // namespace allot::plan
