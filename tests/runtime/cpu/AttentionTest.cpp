#include "tests/runtime/AttentionProgram.h"

#include <cfloat>

namespace allot::test {
namespace {

using namespace plan;
using enum ElementType;

const AttentionCase cases[] = {
    {.name = "cross"},
    {.name = "causal_grouped", .batch = 2, .heads = 4, .groups = 2, .keys = 70, .maxOffset = 0},
    {.name = "wide", .queries = 19, .keys = 23, .keyWidth = 72, .valueWidth = 40},
    {.name = "bf16", .heads = 2, .keys = 70, .keyWidth = 8, .valueWidth = 8, .type = BF16, .maxOffset = 0},
    {.name = "window_after_cache", .keys = 200, .minOffset = -20, .maxOffset = 0, .fromEnd = true},
    {.name = "one_query", .heads = 2, .queries = 1, .maxOffset = 0, .fromEnd = true},
    {.name = "documents", .queries = 131, .hasLabels = true, .maxOffset = 30, .zeroesEmptyRows = true},
    {.name = "explicit_mask_and_dropout", .heads = 2, .mask = {1, 2, 70, 131}, .dropout = 0.3},
    {.name = "bias_of_heads",
     .batch = 2,
     .heads = 2,
     .groups = 2,
     .keys = 70,
     .bias = {1, 2, 70, 70},
     .maxOffset = 9},
    {.name = "bias_of_keys",
     .batch = 2,
     .heads = 2,
     .groups = 2,
     .queries = 66,
     .keys = 67,
     .bias = {2, 1, 1, 67}},
    {.name = "empty_rows_give_zeros", .mask = {1, 1, 1, 131}, .maxOffset = 0, .zeroesEmptyRows = true},
    {.name = "empty_rows_give_nan", .mask = {1, 1, 1, 131}, .maxOffset = 0},
    {.name = "empty_rows_average_values", .mask = {1, 1, 1, 131}, .maxOffset = 0, .fill = -1e9},
    {.name = "empty_rows_absorb_scores",
     .mask = {1, 1, 1, 131},
     .maxOffset = 0,
     .fill = -FLT_MAX,
     .addsFill = true},
    {.name = "small_fill_hides_little", .maxOffset = 0, .fill = -2, .addsFill = true},
    {.name = "no_keys", .keys = 0},
    {.name = "no_heads", .heads = 0},
};

class Attention : public testing::TestWithParam<AttentionCase> {};

TEST_P(Attention, MeetsTheReference) {
  // The whole machine as one device, and a single thread.
  for (int deviceCount : {1, 64})
    AttentionProgram(GetParam(), deviceCount).expectReferenceResults(GetParam().type == BF16 ? 2e-2 : 3e-6);
}

INSTANTIATE_TEST_SUITE_P(, Attention, testing::ValuesIn(cases),
                         [](const auto &info) { return info.param.name; });

TEST(AttentionDropout, KeepsItsShareAndNoTwoRowsAlike) {
  constexpr int side = 256;
  int kept = 0, keptInBoth = 0;
  auto keeps = [](int row, int key) {
    return dropoutBits(dropoutKey(0.5F, row), key) >= dropoutThreshold(0.25F);
  };
  for (int i = 0; i < side * side; ++i) {
    kept += keeps(i / side, i % side);
    keptInBoth += keeps(i / side, i % side) && keeps(i / side + 1, i % side);
  }
  EXPECT_NEAR(kept, 0.75 * side * side, 500);
  EXPECT_NEAR(keptInBoth, 0.75 * 0.75 * side * side, 700);
}

TEST(AttentionWork, CountsThePairsInTheBand) {
  for (auto [queries, keys] : {std::pair{5, 5}, {3, 7}, {7, 3}})
    for (int low = -8; low <= 8; ++low)
      for (int high = -8; high <= 8; ++high) {
        int count = 0;
        for (int i = 0; i < queries * keys; ++i)
          count += i % keys - i / keys >= low && i % keys - i / keys <= high;
        ASSERT_EQ(pairsInBand(queries, keys, low, high), count);
      }
}

} // namespace
} // namespace allot::test
