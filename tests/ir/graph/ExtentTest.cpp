#include "ir/graph/Extent.h"

#include "ir/graph/Text.h"
#include "ir/plan/Length.h"
#include "tests/support/Errors.h"

#include <gmock/gmock.h>

#include <random>

namespace allot::test {
namespace {

using testing::HasSubstr;

const std::string declarations = "length s: 2..40 length t: 1..9 length h: 16..64 step 16 length e: 1..3\n";

llvm::Expected<Module> parse(const std::string &body, const std::string &inputs = "%x: f32[B,s,t,h,e]") {
  return parseModule(declarations + "graph @g(" + inputs + ") {\n" + body + "\nreturn }", "g.ir");
}

Extent extentOf(const std::string &formula) {
  return must(parse("%n = size {of = " + formula + "} : i64[]"))
      .graphs[0]
      .nodes.back()
      ->attributes.extent("of");
}

TEST(Extent, HasOneFormForEqualFormulas) {
  for (auto [formula, text] :
       std::initializer_list<std::pair<const char *, const char *>>{{"(s-1)/2+1", "(s+1)/2"},
                                                                    {"(s/2)/2", "s/4"},
                                                                    {"((s+1)/2+1)/2", "(s+3)/4"},
                                                                    {"(2*s+1)/2", "s"},
                                                                    {"(s-1)*(t+1)+1-s*t", "s-t"},
                                                                    {"(s*t+s)/(t+1)", "s"},
                                                                    {"s*2B", "B*2*s"},
                                                                    {"B*s-B", "B*(s-1)"},
                                                                    {"(h-1)/2+1", "8*(h/16)"},
                                                                    {"h/16*32", "2*h"},
                                                                    {"-(s/2)", "-(s/2)"},
                                                                    {"3+e", "e+3"},
                                                                    {"e", "e"},
                                                                    {"t/10", "0"}}) {
    EXPECT_EQ(extentOf(formula).str(), text);
    EXPECT_EQ(extentOf(formula), extentOf(text)) << formula;
  }
}

TEST(Extent, ProvesOrdersThatHoldOverTheWholeRange) {
  auto isAtMost = [](const char *a, const char *b) { return isAlwaysAtMost(extentOf(a), extentOf(b)); };
  EXPECT_TRUE(isAtMost("s", "40"));
  EXPECT_FALSE(isAtMost("s", "39"));
  EXPECT_TRUE(isAtMost("s", "7*((s+6)/7)"));
  EXPECT_FALSE(isAtMost("s", "7*((s+5)/7)"));
  EXPECT_TRUE(isAtMost("3*s+s/2+(s+1)/2+(s+1)/3-2*s/3", "147"));
  EXPECT_FALSE(isAtMost("3*s+s/2+(s+1)/2+(s+1)/3-2*s/3", "146"));
  EXPECT_TRUE(isAtMost("s", "s*t"));
  EXPECT_TRUE(isAtMost("B*(s-1)", "B*s"));
  EXPECT_FALSE(isAtMost("t", "s"));
  EXPECT_FALSE(isAtMost("B", "s"));
}

/// Random formulas are worked out both as symbols and as numbers, at every value of their two lengths.
TEST(Extent, AgreesWithArithmeticOnNumbers) {
  struct Formula {
    Extent extent;
    std::vector<int64_t> values;
  };
  std::vector<Formula> known = {{extentOf("s")}, {extentOf("t")}};
  std::vector<plan::RunSizes> points;
  for (int64_t s = 2; s <= 40; ++s)
    for (int64_t t = 1; t <= 9; ++t)
      for (auto [formula, value] : llvm::zip(known, std::array{s, t})) {
        formula.values.push_back(value);
        points.resize(formula.values.size());
        points.back().lengths.push_back({toSize(formula.extent).terms()[0].symbols[0].length, value});
      }
  std::mt19937 random(1);
  for (int round = 0; round < 400; ++round) {
    size_t choices = std::min<size_t>(known.size(), 30);
    Formula a = known[random() % choices], b = known[random() % choices];
    auto number = static_cast<int64_t>(random() % 7) + 1;
    int64_t shift = number - 4;
    size_t op = random() % 4;
    Formula next{op == 0   ? *addExtents(a.extent, b.extent * shift)
                 : op == 1 ? a.extent * known[1].extent
                           : *divideExtents(*addExtents(a.extent, shift * static_cast<int64_t>(op)), number)};
    for (auto [x, y, t, point] : llvm::zip(a.values, b.values, known[1].values, points)) {
      next.values.push_back(op == 0 ? x + y * shift
                            : op == 1
                                ? x * t
                                : llvm::divideFloorSigned(x + shift * static_cast<int64_t>(op), number));
      ASSERT_EQ(toSize(next.extent).evaluate(point.on()), next.values.back()) << next.extent.str();
    }
    ASSERT_EQ(extentOf(next.extent.str()), next.extent) << next.extent.str();
    ASSERT_TRUE(!isAlwaysAtMost(next.extent, b.extent) ||
                llvm::equal(next.values, b.values, std::less_equal{}))
        << next.extent.str() << " <= " << b.extent.str();
    known.push_back(next);
  }
}

TEST(Extent, IsRefusedWhereARuleFailsAtSomeLength) {
  for (const auto &[body, message] : std::initializer_list<std::pair<std::string, const char *>>{
           {"%y = iota {axis = 0} : i64[s-3]", "an axis of s-3 may be negative, or shrink as a length grows"},
           {"%y = iota {axis = 0} : i64[41-s]", "an axis of 41-s may be negative, or shrink"},
           {"%y = iota {axis = 0} : i64[|s|] on {0,1}", "i64[|s|] is split along a length"},
           {"%y = iota {axis = 0} : i64[u]", "the length 'u' is not declared"},
           {"%y = iota {axis = 0} : i64[B+s]", "B and s have no sum that is an extent"},
           {"%y = iota {axis = 0} : i64[s/t]", "s cannot be divided by t"},
           {"%y = iota {axis = 0} : i64[s/0]", "s cannot be divided by 0"},
           {"%y = iota {axis = 0} : i64[h*h*h*h*h*h*h]", "is too large"},
           {"%y = iota {axis = 0} : i64[" + std::string(100, '(') + "s]",
            "an extent is nested more than 64 deep"},
           {"%y = slice %x {axis = 1, start = 0, step = 1} : f32[B,3,t,h,e]",
            "3 elements from 0 in steps of 1 do not fit an axis of s at every length"},
           {"%y = sort %x : f32[B,s,t,h,2]", "keep fewer elements, or raise the least value of that length"},
           {"%y = max_pool %x {size = [2,1,1], strides = [1,1,1], dilations = [1,1,1], pad_begin = [0,0,0], "
            "pad_end = [0,0,0]}",
            "its window spans 2, but the padded input only t"}})
    EXPECT_THAT(messageOf(parse(body)), HasSubstr(message));
}

TEST(Extent, NeedsLengthsThatAreWellDeclaredAndThatInputsGive) {
  auto declare = [](const char *text) { return messageOf(parseModule(text, "g.ir")); };
  EXPECT_THAT(declare("length B: 1..4"), HasSubstr("a length cannot be named 'B'"));
  EXPECT_THAT(declare("length s: 5..4"), HasSubstr("the length 's' cannot have the range 5..4"));
  EXPECT_THAT(declare("length s: 2..5 step 2"), HasSubstr("cannot have the range 2..5 step 2"));
  EXPECT_THAT(declare("length s: 1..4 length s: 1..4"), HasSubstr("the length 's' is declared twice"));
  for (const char *inputs : {"%x: f32[s/2]", "%x: f32[s+t]", "%x: f32[B*s]"})
    EXPECT_THAT(messageOf(parse("", inputs)), HasSubstr("the shapes of the inputs do not give the length"));
  EXPECT_THAT(messageOf(parse("", "%x: f32[B*(t-1),t]")),
              HasSubstr("the shapes of the inputs do not give the batch"));
  EXPECT_EQ(messageOf(parse("", "%x: f32[B*(s+t),s/2], %y: f32[t+s], %z: u8[2*t-1,0]")), "");
}

} // namespace
} // namespace allot::test
