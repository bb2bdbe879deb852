#include "ir/graph/Ops.h"
#include "ir/graph/ops/Attention.h"
#include "passes/Pipeline.h"
#include "tests/endtoend/GraphInterpreter.h"
#include "tests/endtoend/Support.h"

#include <gtest/gtest.h>

#include <cfloat>

namespace allot::test {
namespace {

using enum ElementType;
using enum ScalarOp;

constexpr int64_t batchSize = 2, length = 5;
const Shape scoreShape{selftest::batchDim, 4, length, length}, headShape{selftest::batchDim, 4, length, 3};

/// Writes attention as programs do, over [batch, heads, length, width].
struct Program {
  explicit Program(uint64_t seed = 1) : m(seed) {}

  Value heads() { return m.input(headShape); }
  Value scores() {
    Value query = heads();
    return b.matmul(query, b.swapLastTwo(heads()));
  }
  Value attend(Value scores) { return mix(b.softmax(scores, 3)); }
  Value mix(Value weights) { return b.matmul(weights, heads()); }

  Value row() { return b.iota({length, 1}, 0); }
  Value column() { return b.iota({length}, 0); }
  Value causal() { return b.apply(LessEqual, {column(), row()}); }
  Value flags(const Shape &shape) { return b.cast(m.input(shape, {0, 2}, I64), Bool); }
  Value padding() { return flags({selftest::batchDim, 1, 1, length}); }
  Value both(Value x, Value y) { return b.apply(And, {x, y}); }
  Value number(double value) { return b.splat(Scalar::fromReal(F32, value)); }
  Value hide(Value scores, Value keeps, double fill = -INFINITY) {
    return b.select(keeps, scores, number(fill));
  }
  Value additive(Value keeps, double fill) { return b.select(keeps, number(0), number(fill)); }
  Value masked(Value keeps) { return attend(hide(scores(), keeps)); }
  Value table(bool (*holds)(int row, int column)) {
    std::vector<uint8_t> bytes;
    for (int i = 0; i < length * length; ++i)
      bytes.push_back(holds(i / length, i % length));
    return b.constant({Bool, {length, length}}, Blob::copyOf(bytes));
  }
  Value softmaxOrZeros(Value scores, double emptyPeak = -INFINITY) {
    Value isEmpty = b.apply(Equal, b.reduce(ReduceKind::Max, b.stopGradient(scores), 3), emptyPeak);
    Value hasKeys = b.apply(Not, b.broadcastOver(isEmpty, scoreShape, 3));
    return b.mask(hasKeys, b.softmax(b.mask(hasKeys, scores), 3));
  }
  Value sameDocument(Value documents) {
    return b.equal(b.reshape(documents, {selftest::batchDim, 1, length, 1}),
                   b.reshape(documents, {selftest::batchDim, 1, 1, length}));
  }
  /// Counts the places where `positions` do not rise by 1, as Hugging Face's models do.
  Value documentsOf(Value positions) {
    Value first = b.apply(Sub, b.slice(positions, 1, 0, 1), 1), longer = b.concat({first, positions}, 1);
    Value steps = b.sub(b.slice(longer, 1, 1, length), b.slice(longer, 1, 0, length));
    Value count = b.cast(b.apply(Not, b.apply(Equal, steps, 1)), I64);
    for (int64_t distance = 1; distance < length; distance *= 2)
      count = b.add(count, b.pad(b.slice(count, 1, 0, length - distance), 1, distance, length));
    return count;
  }
  /// Two heads, each given to two of the queries': neighbours if `axis` is 2.
  Value repeatedHeads(int64_t axis) {
    return b.reshape(b.broadcastOver(m.input({selftest::batchDim, 2, length, 3}),
                                     {selftest::batchDim, 2, 2, length, 3}, axis),
                     headShape);
  }

  selftest::ExampleMaker m;
  Builder &b = m.builder();
};

std::string describe(const Graph &graph) {
  auto node = llvm::find_if(graph.nodes, [](const auto &each) { return each->is(ops::attention); });
  if (node == graph.nodes.end())
    return "none";
  ops::Attention a = ops::Attention::of(**node);
  std::string text = a.key->type.dim(2).str() + " groups";
  for (auto [name, offset] : {std::pair{" from ", a.minOffset}, {" to ", a.maxOffset}})
    text += offset ? name + std::to_string(*offset) : "";
  for (auto [name, operand] :
       {std::pair{" bias", a.bias}, {" mask", a.mask}, {" labels", a.queryLabels}, {" draws", a.draws}})
    text += operand ? name + shapeText(operand->type.shape) : "";
  if (std::isfinite(a.fill))
    text += a.addsFill ? " adds" : " fills";
  return text + (a.zeroesEmptyRows ? " zeroes" : "");
}

/// Runs the pass, checks that it keeps the result, and describes the op.
std::string fuse(Program &program, Value result) {
  selftest::Example example = must(program.m.finish(result));
  Numbers numbers{{example.module.variables().front().name, {0}}};
  for (const auto &[name, tensor] : example.makeData(batchSize, 3))
    numbers[name] = selftest::numbersOf(tensor);
  std::vector<double> expected = interpret(example.module.graphs[0], numbers, batchSize).at("result");
  must(runPasses(example.module, {"simplify", "find-attention", "simplify"}, {}));
  std::string description = describe(example.module.graphs[0]);
  std::vector<double> found = interpret(example.module.graphs[0], numbers, batchSize).at("result");
  auto isClose = [](double a, double b) { return std::isnan(a) ? std::isnan(b) : std::abs(a - b) < 1e-6; };
  EXPECT_TRUE(description.find("draws") != std::string::npos || llvm::equal(expected, found, isClose))
      << description;
  return description;
}

struct Case {
  const char *name, *expected;
  Value (*make)(Program &, Builder &);
};

const Case cases[] = {
    {"plain", "4 groups", [](Program &p, Builder &b) { return p.attend(b.apply(Div, p.scores(), 3)); }},
    {"causal", "4 groups to 0", [](Program &p, Builder &) { return p.masked(p.causal()); }},
    {"filled_where_true", "4 groups to 0 fills",
     [](Program &p, Builder &b) {
       return p.attend(b.scale(b.select(b.less(p.row(), p.column()), p.number(-3), p.scores()), 0.5));
     }},
    {"triangle_of_ones", "4 groups to 1",
     [](Program &p, Builder &b) {
       Value ones = b.mask(b.apply(LessEqual, b.sub(b.iota({9}, 0), b.iota({9, 1}, 0)), 0), p.number(1));
       return p.masked(b.apply(Not, b.apply(Equal, b.slice(b.slice(ones, 0, 1, length), 1, 0, length), 0)));
     }},
    {"constant_triangle", "4 groups to 0",
     [](Program &p, Builder &) { return p.masked(p.table([](int i, int j) { return j <= i; })); }},
    {"constant_with_a_hole", "4 groups mask[1,1,5,5]",
     [](Program &p, Builder &) {
       return p.masked(p.table([](int i, int j) { return j <= i && (i != 3 || j != 1); }));
     }},
    {"transposed_triangle", "4 groups from 0",
     [](Program &p, Builder &b) { return p.masked(b.swapLastTwo(p.causal())); }},
    {"sliding_window", "4 groups from -1 to 0",
     [](Program &p, Builder &b) {
       return p.masked(p.both(p.causal(), b.less(b.apply(Sub, p.row(), 2), p.column())));
     }},
    {"window_on_both_sides", "4 groups from -2 to 2",
     [](Program &p, Builder &b) {
       return p.masked(b.apply(LessEqual, b.apply(Abs, b.sub(p.row(), p.column())), 2));
     }},
    {"all_but_the_diagonal", "4 groups mask[1,1,5,5]",
     [](Program &p, Builder &b) { return p.masked(b.apply(Not, b.equal(p.row(), p.column()))); }},
    {"steeper_than_the_diagonal", "4 groups mask[1,1,5,5]",
     [](Program &p, Builder &b) {
       return p.masked(b.apply(LessEqual, {p.column(), b.apply(Mul, p.row(), 2)}));
     }},
    {"positions_rounded_by_float", "4 groups mask[1,1,5,5]",
     [](Program &p, Builder &b) {
       auto far = [&](Value position) { return b.apply(Add, b.cast(position, F32), 0x1p25); };
       return p.masked(b.apply(LessEqual, {far(p.column()), far(p.row())}));
     }},
    {"triangle_over_heads", "4 groups mask[1,4,1,5]",
     [](Program &p, Builder &b) {
       return p.masked(b.apply(LessEqual, {b.iota(scoreShape, 3), b.iota(scoreShape, 1)}));
     }},
    {"causal_and_padded", "4 groups to 0 mask[B,1,1,5] zeroes",
     [](Program &p, Builder &b) {
       return p.mix(
           p.softmaxOrZeros(b.add(p.scores(), p.additive(p.both(p.causal(), p.padding()), -INFINITY))));
     }},
    {"causal_or_prefix", "4 groups mask[B,1,5,5]",
     [](Program &p, Builder &b) {
       return p.masked(p.both(b.apply(Or, {p.causal(), p.padding()}), p.padding()));
     }},
    {"nan_made_zero", "4 groups to 0 mask[B,1,1,5] zeroes",
     [](Program &p, Builder &b) {
       Value weights = b.softmax(p.hide(p.hide(p.scores(), p.causal()), p.padding()), 3);
       return p.mix(b.select(b.apply(Not, b.equal(weights, weights)), p.number(0), weights));
     }},
    {"other_rows_made_zero", "none",
     [](Program &p, Builder &) { return p.mix(p.softmaxOrZeros(p.scores(), 0)); }},
    {"lowest_float_added", "4 groups to 0 mask[B,1,1,5] adds",
     [](Program &p, Builder &b) {
       return p.attend(b.add(p.additive(p.both(p.causal(), p.padding()), -FLT_MAX), p.scores()));
     }},
    {"padding_expanded_first", "4 groups bias[B,1,1,5]",
     [](Program &p, Builder &b) {
       Value wide = b.broadcastTo(p.m.input({selftest::batchDim, 1, 1, length}, {0, 2}, I64), scoreShape);
       return p.attend(b.add(p.scores(), b.scale(b.sub(p.number(1), b.cast(wide, F32)), -1e4)));
     }},
    {"padding_on_both_axes", "4 groups mask[B,1,1,5] labels[B,1,5,1] fills",
     [](Program &p, Builder &b) {
       Value padding = p.padding();
       return p.attend(p.hide(p.scores(), p.both(padding, b.swapLastTwo(padding)), -1e9));
     }},
    {"bias_plus_mask", "4 groups to 0 bias[1,4,5,5] adds",
     [](Program &p, Builder &b) {
       Value sum = b.add(p.m.input({4, length, length}), p.additive(p.causal(), -1e9));
       return p.attend(b.scale(b.add(p.scores(), sum), 2));
     }},
    {"two_fills", "none",
     [](Program &p, Builder &) { return p.attend(p.hide(p.hide(p.scores(), p.causal()), p.padding(), -2)); }},
    {"bias_after_a_finite_fill", "none",
     [](Program &p, Builder &b) {
       return p.attend(b.add(p.hide(p.scores(), p.causal(), -2), p.m.input({length})));
     }},
    {"fill_of_zero", "none",
     [](Program &p, Builder &) { return p.attend(p.hide(p.scores(), p.causal(), 0)); }},
    {"packed_documents", "4 groups to 0 labels[B,1,5,1]",
     [](Program &p, Builder &) {
       return p.masked(p.both(
           p.causal(), p.sameDocument(p.documentsOf(p.m.input({selftest::batchDim, length}, {0, 2}, I64)))));
     }},
    {"one_document", "4 groups to 0",
     [](Program &p, Builder &b) {
       return p.masked(
           p.both(p.causal(), p.sameDocument(p.documentsOf(b.iota({selftest::batchDim, length}, 1)))));
     }},
    {"other_documents", "4 groups mask[B,1,5,5]",
     [](Program &p, Builder &b) {
       return p.masked(b.apply(Not, p.sameDocument(p.m.input({selftest::batchDim, length}, {0, 3}, I64))));
     }},
    {"grouped_heads", "2 groups",
     [](Program &p, Builder &b) {
       Value weights = b.softmax(b.matmul(p.heads(), b.swapLastTwo(p.repeatedHeads(2))), 3);
       return b.matmul(weights, p.repeatedHeads(2));
     }},
    {"values_in_turn", "4 groups",
     [](Program &p, Builder &b) {
       Value weights = b.softmax(b.matmul(p.heads(), b.swapLastTwo(p.repeatedHeads(2))), 3);
       return b.matmul(weights, p.repeatedHeads(1));
     }},
    {"batch_and_heads_on_one_axis", "4 groups mask[B,1,1,5]",
     [](Program &p, Builder &b) {
       Dim stack = Extent(4, 1);
       Value scores = b.matmul(p.m.input({stack, length, 3}), p.m.input({stack, 3, length}));
       Value weights = b.softmax(p.hide(b.reshape(scores, scoreShape), p.padding()), 3);
       return b.matmul(b.reshape(weights, {stack, length, length}), p.m.input({stack, length, 2}));
     }},
    {"keys_as_rows", "4 groups from 0",
     [](Program &p, Builder &b) {
       Value weights = b.softmax(p.hide(p.scores(), p.causal()), 2);
       return b.matmul(b.swapLastTwo(p.heads()), weights);
     }},
    {"dropout", "4 groups draws[B,4,5,1]",
     [](Program &p, Builder &b) { return p.mix(b.dropout(b.softmax(p.scores(), 3), 0.5, 1)); }},
    {"softmax_over_queries", "none", [](Program &p, Builder &b) { return p.mix(b.softmax(p.scores(), 2)); }},
    {"log_softmax", "none", [](Program &p, Builder &b) { return p.mix(b.softmax(p.scores(), 3, true)); }},
    {"capped_scores", "none", [](Program &p, Builder &b) { return p.attend(b.apply(Tanh, p.scores())); }},
    {"negated_scores", "none",
     [](Program &p, Builder &b) { return p.attend(b.scale(p.hide(p.scores(), p.causal(), -2), -1)); }},
    {"weights_read_twice", "none",
     [](Program &p, Builder &b) {
       Value weights = b.softmax(p.scores(), 3);
       return b.concat({p.mix(weights), weights}, 3);
     }},
};

class FindAttention : public testing::TestWithParam<Case> {};

TEST_P(FindAttention, KeepsTheResultAndProvesWhatItCan) {
  Program program;
  Value result = GetParam().make(program, program.b);
  EXPECT_EQ(fuse(program, result), GetParam().expected);
}

INSTANTIATE_TEST_SUITE_P(, FindAttention, testing::ValuesIn(cases),
                         [](const auto &info) { return info.param.name; });

Value randomPosition(Program &p, Builder &b) {
  Value position = p.m.draw(2) == 0 ? p.row() : p.column();
  switch (p.m.draw(6)) {
  case 0:
    return b.apply(Add, position, static_cast<double>(p.m.draw(7) - 3));
  case 1:
    return b.apply(Abs, b.apply(Add, b.sub(p.row(), p.column()), static_cast<double>(p.m.draw(3))));
  case 2:
    return b.apply(Sub, b.apply(Neg, position), -4);
  case 3:
    return b.splat(Scalar::fromInteger(I64, p.m.draw(5) - 1));
  case 4:
    return b.slice(b.iota({12}, 0), 0, p.m.draw(3), length, 1 + p.m.draw(2));
  default:
    return position;
  }
}

Value randomMask(Program &p, Builder &b, int depth) {
  int64_t kind = p.m.draw(depth == 0 ? 4 : 10);
  if (kind < 3) {
    Value left = randomPosition(p, b);
    return b.apply(std::array{Less, LessEqual, Equal}[kind], {left, randomPosition(p, b)});
  }
  if (kind == 3)
    return p.padding();
  Value first = randomMask(p, b, depth - 1);
  if (kind < 6)
    return kind == 4 ? b.apply(Not, first) : b.swapLastTwo(b.broadcastTo(first, scoreShape));
  Value second = randomMask(p, b, depth - 1);
  if (kind < 9)
    return b.apply(std::array{And, Or, Xor}[kind - 6], {first, second});
  return b.less(p.number(0.5), b.mul(b.cast(first, F32), b.cast(second, F32)));
}

TEST(FindAttentionMasks, RandomOnesKeepTheirMeaning) {
  for (int seed = 0; seed < countFromEnvironment("ALLOT_RANDOM_MASKS", 100); ++seed) {
    SCOPED_TRACE(seed);
    Program p(seed);
    Value keeps = randomMask(p, p.b, 1 + seed % 3), scores = p.scores();
    double fill = seed % 5 < 2 ? -INFINITY : -2;
    EXPECT_NE(fuse(p, p.attend(seed % 2 == 0 ? p.hide(scores, keeps, fill)
                                             : p.b.add(scores, p.additive(keeps, fill)))),
              "none");
  }
}

} // namespace
} // namespace allot::test
