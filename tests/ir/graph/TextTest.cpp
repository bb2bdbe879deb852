#include "ir/graph/Text.h"

#include "ir/graph/Ops.h"
#include "ir/support/Files.h"
#include "passes/Pipeline.h"
#include "tests/support/Errors.h"
#include "tools/selftest/Trial.h"

#include <gmock/gmock.h>

#include <set>

namespace allot::test {
namespace {

using testing::HasSubstr;

std::string textOf(const Module &module) {
  std::string text;
  llvm::raw_string_ostream stream(text);
  print(module, stream);
  return text;
}

void expectRoundTrip(const Module &module) {
  std::string text = textOf(module);
  Module parsed = must(parseModule(text, "printed.ir"));
  EXPECT_EQ(textOf(parsed), text);
  for (auto [before, after] : llvm::zip_equal(module.variables(), parsed.variables()))
    EXPECT_TRUE(before.initial == after.initial) << before.name;
}

TEST(Text, RoundTripsEveryOpAtEveryStage) {
  CompileOptions options = selftest::Trial{must(parseCluster("cpu:3")), {Strategy::Random, 4}}.options();
  std::set<const OpDef *> seen = {&ops::copy,
                                  &ops::accumulate}; // Only lowering and micro-batches make these.
  auto followThroughThePasses = [&](Module module) {
    for (const Pass &pass : allPasses()) {
      must(runPasses(module, {pass.name}, options));
      for (const auto &node : module.graphs[0].nodes)
        seen.insert(node->op);
      expectRoundTrip(module);
    }
  };
  for (const selftest::OpCase &op : selftest::opTable())
    followThroughThePasses(must(op.example()).module);
  followThroughThePasses(must(selftest::randomGraph(1)).module);
  for (const OpDef *op : ops::all())
    EXPECT_TRUE(seen.contains(op)) << "the op table has no case for " << op->name.str();
}

TEST(Text, KeepsAwkwardNamesAndNumbers) {
  Module module = must(
      parseModule("parameter @\"a\\22b\\0A größe\": f32[5] = f32[-0.0, inf, nan, 1e-45, 0.1]\r\n"
                  "graph @g(%0: i64[], %\"x y\": f32[2B^2]) {\r\n\t%n = neg %0 // why\r\n\treturn %n\r\n}",
                  "m.ir"));
  EXPECT_EQ(module.variables()[0].name, "a\"b\n größe");
  EXPECT_THAT(textOf(module), HasSubstr("f32[-0.0,inf,nan,1e-45,0.1]"));
  expectRoundTrip(module);
}

TEST(Text, VersionOneStillReads) {
  std::string path = ALLOT_SOURCE_DIR "/tests/ir/graph/version1.ir";
  Module module = must(parseModule(must(readTextFile(path, "model")), path));
  EXPECT_EQ(module.graphs.size(), 2U);
  EXPECT_EQ(module.findVariable("fc.weight")->type.str(), "f32[|4|,20]");
  EXPECT_EQ(module.findVariable("fc.weight")->initial.size(), 320U);
  expectRoundTrip(module);
}

TEST(Text, TheReferencePageListsEveryOp) {
  std::string page = must(readTextFile(ALLOT_SOURCE_DIR "/docs/ir.md", "page"));
  for (const OpDef *op : ops::all())
    EXPECT_THAT(page, HasSubstr("`" + op->name.str() + "`"));
}

TEST(Text, MistakesAreNamedWithTheirLine) {
  auto inGraph = [](const std::string &line) {
    return "parameter @w: f32[2]\ngraph @g(%x: f32[2]) {\n" + line + "\nreturn }";
  };
  const std::pair<std::string, const char *> cases[] = {
      {"version 2", "line 1: this is version 2"},
      {"\n\nnonsense", "line 3: expected a variable or a graph, but found 'nonsense'"},
      {"graph @g(", "expected '%', but found the end of the file"},
      {"graph @g() { return }\ngraph @g() { return }", "line 2: there are two graphs named @g"},
      {"table @w: f32[1]\ntable @w: f32[1]", "line 2: @w is declared twice"},
      {"table @w: f32[2] = f32[1]", "the data of @w does not fill its type"},
      {"table @w: f32[B]", "the data of @w does not fill its type"},
      {"table @w: f32[2] = f32\"?\"", "the data is not base64"},
      {"table @w: f8[2]", "expected an element type"},
      {"table @w: f32[-2]", "a tensor has a negative size"},
      {"table @w: f32[9999999,9999999,0]", "is too large"},
      {"table @\"w: f32[2]", "a string does not end"},
      {R"(table @"\q": f32[2])", "a backslash is not followed"},
      {"table @w: f32[B^9]", "the batch has a power outside 1 to 4"},
      {"table @w: f32[|0|]", "a part that is not positive"},
      {"table @w: f32[2] on {0,0}", "names a device twice"},
      {"table @w: f32[2] on {0:1,1}", "only some devices"},
      {"table @w: f32[2] on {-1}", "out of range"},
      {inGraph("%y = frobnicate %x"), "line 3: there is no op 'frobnicate'"},
      {inGraph("%y = neg %z"), "line 3: %z is not defined"},
      {inGraph("%x = neg %x"), "line 3: %x is defined twice"},
      {inGraph("%y = neg %x, %x"), "line 3: neg cannot take 2 operands"},
      {inGraph("%y = neg %x : f32[3]"), "line 3: neg gives f32[2], not f32[3]"},
      {inGraph("%y = reshape %x"), "line 3: reshape does not state its result's type"},
      {inGraph("%y = neg %x {a = 1}"), "the attribute 'a' of neg is unknown"},
      {inGraph("%y = softmax %x"), "the attribute 'axis' of softmax is missing"},
      {inGraph("%y = softmax %x {axis = B}"), "has the wrong kind of value"},
      {inGraph("%y = softmax %x {axis = 1.2.3}"), "expected a number"},
      {inGraph("%y = neg %x on {0}"), "neg runs on {0}, but an operand is on {}"},
      {inGraph("%y = iota {axis = 0} : i64[|4|] on {0}"), "is split, but not over several devices"},
      {inGraph("%y = assign %x {name = \"v\"}"), "there is no variable 'v'"},
      {inGraph("%y = read {name = \"w\"} : f32[3]"), "'w' is f32[2] on {}, not f32[3]"},
      {inGraph("%y = assign %x {name = \"w\"}\n%z = assign %x {name = \"w\"}"),
       "line 4: 'w' is assigned twice"},
      {inGraph("%y = input {name = \"x\"} : f32[3]"), "the input 'x' is both f32[2] and f32[3]"},
      {R"(graph @g(%x: f32[2]) { return %x as "y", %x as "y" })", "two outputs are named 'y'"}};
  for (const auto &[text, message] : cases)
    EXPECT_THAT(
        messageOf(parseModule(text, "m.ir")),
        testing::AllOf(testing::StartsWith("m.ir: line "), HasSubstr(message), HasSubstr("\n  fix: ")))
        << text;
}

TEST(Text, ACutShortFileIsAnErrorOrAShorterModule) {
  std::string text = must(readTextFile(ALLOT_SOURCE_DIR "/tests/ir/graph/version1.ir", "model"));
  for (size_t length = 0; length < text.rfind('}'); ++length) {
    llvm::Expected<Module> module = parseModule(text.substr(0, length), "m.ir");
    if (module)
      EXPECT_LT(module->graphs.size(), 2U);
    else
      EXPECT_THAT(messageOf(module.takeError()), testing::StartsWith("m.ir: line "));
  }
}

} // namespace
} // namespace allot::test
