#include "ir/graph/Text.h"
#include "tests/support/Errors.h"

#include <gmock/gmock.h>

namespace allot::test {
namespace {

TEST(TypeRules, RefuseAttentionThatHasNoMeaning) {
  const std::pair<std::string, const char *> cases[] = {
      {"attention %q, %k, %row {scale = 1.0}", "each operand needs 4 axes"},
      {"attention %q, %k, %mask {scale = 1.0}", "must all be f32, or all bf16"},
      {"attention %k, %q, %q {scale = 1.0}", "the keys do not match the queries or the values"},
      {"attention %split, %split, %split {scale = 1.0} : f32[B,|5|,4,8] on {0,1}",
       "a length or a width is split"},
      {"attention %q, %k, %k {scale = 1.0, dropout = 1.0}", "a setting is out of range"},
      {"attention %q, %k, %k {scale = 1.0, adds_fill = 1}", "a setting is out of range"},
      {"attention %q, %k, %k {scale = 1.0, dropout = 0.5}",
       "its optional operands are not those that it takes"},
      {"attention %q, %k, %k, %mask, %q {scale = 1.0}", "its optional operands are not those that it takes"},
      {"attention %q, %k, %k, %q {scale = 1.0}", "f32[B,5,4,8] does not stretch to [B,4,5,7]"},
      {"attention_gradient %q, %k, %k, %q, %statistics, %q {scale = 1.0, packed = 1}",
       "its gradients do not lie side by side"},
      {"attention_gradient %q, %k, %k, %q, %q, %q {scale = 1.0}",
       "it takes the operands and results of an attention"}};
  for (const auto &[node, message] : cases)
    EXPECT_THAT(
        messageOf(
            parseModule(R"(graph @g(%q: f32[B,5,4,8], %k: f32[B,7,2,8], %mask: bool[B,1,1,7], %row: f32[8],
                                    %statistics: f32[B,4,5,2]) {
                                           %split = input {name = "q"} : f32[B,|5|,4,8] on {0,1}
                                           %y = )" +
                            node + "\nreturn %y }",
                        "m.ir")
                .takeError()),
        testing::HasSubstr(message));
}

} // namespace
} // namespace allot::test
