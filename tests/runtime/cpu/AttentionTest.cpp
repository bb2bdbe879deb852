#include "ir/plan/Views.h"
#include "tests/ir/plan/PlanBuilder.h"
#include "tests/runtime/Tensors.h"
#include "tests/support/AttentionReference.h"

#include <gtest/gtest.h>

#include <cfloat>
#include <random>

namespace allot::test {
namespace {

using namespace plan;
using enum ElementType;

const DeviceGroup first = DeviceGroup::single(0);

struct Case {
  const char *name;
  int64_t batch = 1, heads = 1, groups = 1, queries = 70, keys = 131, keyWidth = 3, valueWidth = 2;
  ElementType type = F32;
  /// Empty for an operand that the call lacks.
  Shape bias, mask;
  bool hasLabels = false;
  double minOffset = -INFINITY, maxOffset = INFINITY;
  bool fromEnd = false;
  double fill = -INFINITY;
  bool addsFill = false, zeroesEmptyRows = false;
  double dropout = 0;
};

/// A program that runs attention and then its gradient.
class Program {
public:
  Program(const Case &c, int deviceCount) : builder(deviceCount, 1) {
    builder.plan.precision = c.type == BF16 ? Precision::Bf16 : builder.plan.precision;
    builder.beginProgram("call");
    Shape query{c.batch, c.queries, c.heads, c.keyWidth}, key{c.batch, c.keys, c.groups, c.keyWidth},
        value{c.batch, c.keys, c.groups, c.valueWidth}, result{c.batch, c.queries, c.heads, c.valueWidth};
    forward.operands = {real(query, c.type), real(key, c.type), real(value, c.type)};
    if (!c.bias.empty())
      forward.operands.push_back(real(c.bias, F32));
    // The mask hides the whole first tile of keys, as padding on the left would.
    if (!c.mask.empty())
      forward.operands.push_back(
          input(c.mask, Bool, [&](int64_t, int64_t column) { return column >= 64 && uniform() < 0.7; }));
    if (c.hasLabels) {
      forward.operands.push_back(
          input({c.batch, 1, c.queries, 1}, I64, [](int64_t row, int64_t) { return row / 50; }));
      forward.operands.push_back(
          input({1, 1, 1, c.keys}, I64, [](int64_t, int64_t column) { return column / 40 % 3; }));
    }
    if (c.dropout > 0)
      forward.operands.push_back(
          input({c.batch, c.heads, c.queries, 1}, F32, [&](int64_t, int64_t) { return uniform(); }));
    forward.results = {output(result, c.type), output({c.batch, c.heads, c.queries, 2}, F32)};
    forward.settings = {0.7,
                        c.minOffset,
                        c.maxOffset,
                        1.0 * c.fromEnd,
                        c.fill,
                        1.0 * c.addsFill,
                        1.0 * c.zeroesEmptyRows,
                        c.dropout};

    backward = {"attention_gradient", forward.operands, {}, forward.settings};
    backward.operands.insert(backward.operands.end(),
                             {forward.results[0], forward.results[1], real(result, c.type)});
    backward.results = {output(query, c.type), output(key, c.type), output(value, c.type)};
    if (!c.bias.empty())
      backward.results.push_back(output(c.bias, F32));
    builder.add("forward", first, forward);
    builder.add("backward", first, backward);
    for (const auto &[tensor, type] : results)
      builder.output(nameOf(tensor.buffer), type == BF16 ? cast(tensor, BF16, F32) : tensor);
  }

  void expectReferenceResults(double tolerance) {
    auto session = open(builder.plan);
    must(session->run("call", inputs));
    TensorMap outputs = must(session->run("call", inputs));
    for (const Call &call : {forward, backward}) {
      llvm::SmallVector<ElementType> types;
      for (const View &view : llvm::concat<const View>(call.operands, call.results))
        types.push_back(builder.program().arena.buffers[view.buffer.index].type);
      int wrongCount = 0;
      AttentionReference::run(
          AttentionCall(call, types),
          [&](const AttentionCall::Tensor &tensor, int64_t offset) {
            return given[tensor.view.buffer.index][tensor.view.offset.value() + offset];
          },
          [&](const AttentionCall::Tensor &tensor, int64_t offset, double expected) {
            double found = outputs.at(nameOf(tensor.view.buffer)).at(offset).toReal();
            bool isRight = std::isnan(expected)
                               ? std::isnan(found)
                               : std::abs(found - expected) <= tolerance * (1 + std::abs(expected));
            if (!isRight && wrongCount++ < 3)
              ADD_FAILURE() << call.function << ", buffer " << tensor.view.buffer.index << ", element "
                            << offset << " is " << found << ", not " << expected;
          });
    }
  }

private:
  static std::string nameOf(BufferId buffer) { return "t" + std::to_string(buffer.index); }
  double uniform() { return static_cast<double>(random() >> 40) * 0x1p-24; }

  /// A view into longer rows, as a slice of a packed product is.
  View input(const Shape &shape, ElementType type, llvm::function_ref<double(int64_t, int64_t)> valueAt) {
    constexpr int64_t margin = 8;
    Shape stored = shape;
    stored.back() += margin;
    std::vector<double> values(HostTensor{.shape = stored}.elementCount());
    for (int64_t i = 0; i < std::ssize(values); ++i)
      values[i] = Scalar::fromReal(type, valueAt(i / stored[3] % stored[2], i % stored[3] - margin)).toReal();
    std::string name = nameOf({.index = static_cast<int>(builder.program().arena.buffers.size())});
    ElementType givenType = type == BF16 ? F32 : type;
    inputs[name] = tensorOf(stored, values, givenType);
    Distributed tensor =
        builder.input(name, {.extents = Sizes(stored.begin(), stored.end()), .group = first}, givenType);
    View view = builder.viewOf(type == BF16 ? cast(tensor, F32, BF16) : tensor);
    view.offset = margin;
    view.extents.back() = shape.back();
    given[view.buffer.index] = std::move(values);
    return view;
  }
  View real(const Shape &shape, ElementType type) {
    return input(shape, type, [&](int64_t, int64_t) { return 2 * uniform() - 1; });
  }
  View output(const Shape &shape, ElementType type) {
    Distributed tensor =
        builder.allocate({.extents = Sizes(shape.begin(), shape.end()), .group = first}, type);
    results.emplace_back(tensor, type);
    return builder.viewOf(tensor);
  }
  Distributed cast(const Distributed &from, ElementType fromType, ElementType toType) {
    Distributed to = builder.allocate(from, toType);
    builder.add("cast", first,
                Kernel{{{from.buffer, fromType}, {to.buffer, toType}},
                       {elementCount(from.extents)},
                       1,
                       {{.kind = Instruction::Load, .type = fromType, .access = {0, {0, {1}}}},
                        {.kind = Instruction::Apply, .type = toType, .op = ScalarOp::Cast, .arguments = {0}}},
                       {{.stores = {{{1, {0, {1}}}, 1}}}}});
    return to;
  }

  PlanBuilder builder;
  std::mt19937_64 random;
  Call forward{"attention"}, backward;
  TensorMap inputs;
  std::vector<std::pair<Distributed, ElementType>> results;
  std::map<int, std::vector<double>> given;
};

const Case cases[] = {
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

class Attention : public testing::TestWithParam<Case> {};

TEST_P(Attention, MeetsTheReference) {
  // The whole machine as one device, and a single thread.
  for (int deviceCount : {1, 64})
    Program(GetParam(), deviceCount).expectReferenceResults(GetParam().type == BF16 ? 2e-2 : 3e-6);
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
