#pragma once

#include "tests/runtime/AttentionProgram.h"

namespace allot::test {

/// Attention that cuDNN's engines must take. The scratch is the plan's, but for those in tiles, which have
/// none.
inline std::vector<AttentionCase> fusedCases() {
  std::vector<AttentionCase> cases = {
      {.name = "cross", .batch = 2, .heads = 2, .groups = 2, .valueWidth = 16},
      {.name = "causal_grouped", .batch = 2, .heads = 4, .groups = 2, .keys = 70, .maxOffset = 0},
      {.name = "window_after_cache", .keys = 200, .minOffset = -20, .maxOffset = 0, .fromEnd = true},
      {.name = "one_query", .heads = 2, .queries = 1, .maxOffset = 0, .fromEnd = true},
      {.name = "unseen_keys", .maxOffset = 0, .fill = -1e9},
      {.name = "left_padding", .heads = 2, .mask = {1, 1, 1, 131}, .maxOffset = 0, .zeroesEmptyRows = true},
      {.name = "more_queries_than_keys",
       .queries = 40,
       .keys = 24,
       .maxOffset = 0,
       .fromEnd = true,
       .zeroesEmptyRows = true},
      {.name = "documents", .queries = 131, .hasLabels = true, .maxOffset = 30, .zeroesEmptyRows = true},
      {.name = "bias_and_dropout", .batch = 2, .heads = 2, .bias = {1, 2, 70, 131}, .dropout = 0.3},
      {.name = "tiles_of_a_window",
       .batch = 2,
       .heads = 4,
       .groups = 2,
       .queries = 141,
       .keys = 141,
       .minOffset = -50,
       .maxOffset = 0},
      {.name = "tiles_with_masks",
       .heads = 2,
       .groups = 2,
       .queries = 131,
       .mask = {1, 2, 1, 131},
       .maxOffset = 0,
       .zeroesEmptyRows = true,
       .dropout = 0.3}};
  for (AttentionCase &c : cases) {
    c.type = ElementType::BF16;
    c.keyWidth = 8;
    c.valueWidth = plan::paddedWidth(c.valueWidth);
    c.hasBiasGradient = false;
    c.scratchBytes = llvm::StringRef(c.name).starts_with("tiles") ? 0 : -1;
  }
  return cases;
}

} // namespace allot::test
