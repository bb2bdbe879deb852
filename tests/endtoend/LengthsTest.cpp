// A plan with lengths gives, at each of their values, what a plan of that fixed size gives.
#include "ir/graph/Lengths.h"

#include "codegen/driver/Compile.h"
#include "ir/graph/Ops.h"
#include "ir/graph/Rewrite.h"
#include "ir/graph/Text.h"
#include "ir/support/ProgramName.h"
#include "passes/training/MicroBatches.h"
#include "runtime/executor/Session.h"
#include "tests/endtoend/Support.h"

#include <gmock/gmock.h>

#include <numeric>

namespace allot::test {
namespace {

using namespace selftest;
using testing::HasSubstr;

const Extent batch = Extent::batch();
const Extent height = Extent::of(plan::namedLength("height", {4, 13}));
const Extent width = Extent::of(plan::namedLength("width", {4, 12, 2}));

Extent plus(Extent a, Extent b) { return *addExtents(a, b); }

/// A chain of random layers over [batch, channels, rows, columns], whose last two axes depend on lengths.
class RandomNetwork {
public:
  explicit RandomNetwork(int seed) : m(seed), b(m.builder()) {}

  /// Consecutive seeds start with different layers, so a few cover all of them.
  llvm::Expected<Example> make(int seed) {
    static constexpr std::array layers{
        &RandomNetwork::convolve, &RandomNetwork::attend,    &RandomNetwork::slice,   &RandomNetwork::pool,
        &RandomNetwork::join,     &RandomNetwork::normalize, &RandomNetwork::pad,     &RandomNetwork::sort,
        &RandomNetwork::dropout,  &RandomNetwork::flatten,   &RandomNetwork::stretch, &RandomNetwork::lookUp};
    Value x = m.tensor({batch, channels, height, width});
    for (size_t i = 0; i < 4 && !b.failed(); ++i) {
      x = (this->*layers[i < 2 ? (2 * seed + i) % layers.size() : m.draw(layers.size())])(x);
      if (m.draw(2) == 0)
        x = b.swapLastTwo(x);
    }
    return m.finish(x);
  }

private:
  static constexpr int64_t channels = 4;
  static Extent rowsOf(Value x) { return x->type.dim(2).size; }
  static Extent columnsOf(Value x) { return x->type.dim(3).size; }

  Window window() { return {{1 + m.draw(2), 1 + m.draw(3)}, {1, 1}, {1, 1}, {1, 1 + m.draw(2)}}; }
  Value convolve(Value x) {
    return b.conv(x, m.parameter({channels, channels, 3, 3}, {-0.3, 0.3}), window());
  }
  Value pool(Value x) { return b.maxPool(x, {3, 3}, window()); }

  Value attend(Value x) {
    Value scores = b.scale(b.matmul(x, b.swapLastTwo(x)), 0.1);
    Value isLater = b.less(b.iota(scores->type.shape, 2), b.iota(scores->type.shape, 3));
    return b.matmul(b.softmax(b.select(isLater, b.splatLike(scores, -1e9), scores), 3), x);
  }

  Value slice(Value x) {
    Extent rows = rowsOf(x), last = plus(rows, -1);
    Value everyOther = b.slice(x, 2, 0, *divideExtents(plus(rows, 1), 2), 2);
    return b.add(b.slice(everyOther, 2, plus(rowsOf(everyOther), -1), rowsOf(everyOther), -1),
                 b.slice(x, 2, last, 1));
  }

  /// One of the parts is empty where there is one row.
  Value join(Value x) { return b.concat({b.slice(x, 2, 1, plus(rowsOf(x), -1)), b.scale(x, 0.5)}, 2); }

  /// Up to a multiple of 3, and one more in front.
  Value pad(Value x) { return b.pad(x, 2, 1, plus(*divideExtents(plus(rowsOf(x), 2), 3) * 3, 1)); }

  Value normalize(Value x) {
    Ints axes = m.draw(2) == 0 ? Ints{0, 2, 3} : Ints{1, 3};
    m.track(b.mean(x, {0, 2, 3}));
    return b.normalize(x, b.moment(x, axes, 1), b.moment(x, axes, 2), axes, 0.1);
  }

  Value sort(Value x) { return b.sort(x, 3, *divideExtents(plus(columnsOf(x), 1), 2)).values; }
  Value dropout(Value x) { return b.dropout(x, 0.25, ++streams); }

  /// As a vision transformer does, with a class token in front of the positions.
  Value flatten(Value x) {
    Extent positions = rowsOf(x) * columnsOf(x), tokens = plus(positions, 1);
    Value flat = b.reshape(b.transpose(x, {0, 2, 3, 1}), {batch, positions, channels});
    flat = b.concat({b.broadcast(m.parameter({channels}), {batch, 1, channels}, {2}), flat}, 1);
    flat = b.matmul(b.reshape(flat, {batch * tokens, channels}), m.parameter({channels, channels}));
    flat = b.reshape(flat, {batch, tokens, channels});
    flat = b.add(b.slice(flat, 1, 1, positions), b.slice(flat, 1, 0, 1));
    return b.transpose(b.reshape(flat, {batch, rowsOf(x), columnsOf(x), channels}), {0, 3, 1, 2});
  }

  Value stretch(Value x) {
    return b.convData(x, m.parameter({channels, channels, 2, 1}), {{2, 1}, {1, 1}, {0, 0}, {0, 0}},
                      x->type.withDim(2, rowsOf(x) * 2).shape);
  }

  /// Rotates the rows, and adds the start of a table of positions.
  Value lookUp(Value x) {
    Value next = b.apply(ScalarOp::Add, b.iota(x->type.shape, 2), 1);
    Value rotated = b.gather(x, b.apply(ScalarOp::Rem, {next, b.size(rowsOf(x), ElementType::I64)}), 2);
    return b.add(rotated, b.slice(m.parameter({columnsOf(x).at(1) + 2}), 0, 0, columnsOf(x)));
  }

  ExampleMaker m;
  Builder &b;
  int64_t streams = 0;
};

plan::RunSizes sizesOf(int64_t rows, int64_t heightValue, int64_t widthValue) {
  auto lengthOf = [](Extent named) { return named.lengths->value.terms().front().symbols.front().length; };
  plan::RunSizes sizes = rows;
  sizes.lengths = {{lengthOf(height), heightValue}, {lengthOf(width), widthValue}};
  return sizes;
}

/// The same example with numbers for its lengths. The type rules check each shape again.
Example fixedAt(const Example &example, const plan::RunSizes &sizes) {
  auto fix = [&](Extent extent) {
    return Extent(toSize(extent.withBatch(1)).evaluate(sizes.on()), extent.batchPower);
  };
  auto fixType = [&](TensorType type) {
    for (Dim &dim : type.shape)
      dim.size = fix(dim.size);
    return type;
  };
  Example fixed{example.module.clone(), example.inputs};
  for (Example::Input &input : fixed.inputs)
    input.type = fixType(input.type);
  for (Graph &graph : fixed.module.graphs)
    must(rewrite(graph, [&](Builder &b, const Node &node, llvm::ArrayRef<Value> inputs) {
      Attributes attributes = node.attributes;
      for (const auto &[name, value] : node.attributes.entries())
        if (const auto *extent = std::get_if<Extent>(&value))
          attributes.set(name, fix(*extent));
      return b.create(*node.op, inputs, attributes, fixType(node.type));
    }));
  return fixed;
}

std::unique_ptr<Session> compileAndOpen(const Module &module, const CompileOptions &options) {
  return must(Session::open(std::make_shared<plan::Plan>(must(compile(module, options))),
                            {.backend = backendUnderTest()}));
}

/// Infers, and then trains for a step, from the initial weights.
Outcome outcomeOf(Session &session, const Module &module, const TensorMap &data) {
  session.setStep(0);
  for (const Variable &variable : module.variables()) {
    HostTensor value = must(session.readVariable(variable.name));
    value.data =
        variable.initial.empty() ? Blob::copyOf(std::vector<uint8_t>(value.data.size())) : variable.initial;
    must(session.writeVariable(variable.name, value));
  }
  Outcome outcome;
  for (const auto &[name, tensor] : must(session.run(inferProgram, data)))
    outcome[name + " of " + tensor.typeStr()] = numbersOf(tensor);
  outcome["training loss"] = numbersOf(must(session.run(trainProgram, data)).at("loss"));
  for (const Variable &variable : module.variables()) {
    std::vector<double> &change = outcome[variable.name] =
        numbersOf(must(session.readVariable(variable.name)));
    for (int64_t i = 0; !variable.initial.empty() && i < std::ssize(change); ++i)
      change[i] -= Literal{variable.type.element, variable.initial}.at(i).real;
  }
  return outcome;
}

class AnyLengths : public testing::TestWithParam<int> {};

TEST_P(AnyLengths, GiveTheResultOfAPlanOfThatSize) {
  int seed = GetParam();
  Example example = must(RandomNetwork(seed).make(seed));
  CompileOptions alone = Trial{clusterOf(1)}.options();
  optimizerOf(alone).momentum = 0;
  CompileOptions placed = alone;
  placed.cluster = clusterOf(std::array{2, 3, 4, 1, 2}[seed % 5], /*describesGpus=*/seed % 3 == 1);
  placed.strategy = {seed % 4 == 3 ? Strategy::Auto : Strategy::Random, static_cast<uint64_t>(seed)};
  if (seed % 2 == 0 && messageOf(checkMicroBatches(example.module, example.module.graphs[0])).empty())
    placed.microBatch = 2;

  std::string text;
  llvm::raw_string_ostream stream(text);
  print(example.module, stream);
  std::unique_ptr<Session> session = compileAndOpen(must(parseModule(text, "printed.ir")), placed);
  plan::RunSizes extreme = seed % 2 == 0 ? sizesOf(2, 4, 4) : sizesOf(7, 13, 12);
  for (const plan::RunSizes &sizes : {sizesOf(5, 5 + seed % 8, 6 + 2 * (seed % 3)), extreme}) {
    Example fixed = fixedAt(example, sizes);
    TensorMap data = fixed.makeData(sizes.batch, seed);
    EXPECT_EQ(messageOf(compareOutcomes(outcomeOf(*session, example.module, data),
                                        outcomeOf(*compileAndOpen(fixed.module, alone), fixed.module, data))),
              "")
        << "at a batch of " << sizes.str() << "\n"
        << text;
  }
}

INSTANTIATE_TEST_SUITE_P(, AnyLengths, testing::Range(0, countFromEnvironment("ALLOT_RANDOM_GRAPHS", 12)));

HostTensor counting(llvm::SmallVector<int64_t, 4> shape) {
  std::vector<float> values(llvm::product_of(shape));
  std::iota(values.begin(), values.end(), 1.0F);
  return {ElementType::F32, std::move(shape), Blob::copyOf(values)};
}

std::unique_ptr<Session> openText(llvm::StringRef text) {
  return compileAndOpen(must(parseModule(text, "model.ir")), {.cluster = clusterOf(2), .batch = 3});
}

TEST(Lengths, ComeFromWhicheverInputsGiveThem) {
  std::unique_ptr<Session> session = openText(R"(
    length past: 0..6
    length seq: 1..4
    graph @infer(%all: f32[B,past+seq], %unread: f32[B,seq]) {
      %new = slice %all {axis = 1, start = past, step = 1} : f32[B,seq]
      %old = slice %all {axis = 1, start = 0, step = 1} : f32[B,past]
      %sum = reduce %old {axes = [1], kind = "sum"}
      return %new as "new", %sum as "sum"
    })");
  TensorMap outputs =
      must(session->run(inferProgram, {{"all", counting({2, 3})}, {"unread", counting({2, 1})}}));
  EXPECT_THAT(numbersOf(outputs["new"]), testing::ElementsAre(3, 6));
  EXPECT_THAT(numbersOf(outputs["sum"]), testing::ElementsAre(3, 9));
  outputs = must(session->run(inferProgram, {{"all", counting({1, 2})}, {"unread", counting({1, 2})}}));
  EXPECT_THAT(numbersOf(outputs["new"]), testing::ElementsAre(1, 2));
  EXPECT_THAT(numbersOf(outputs["sum"]), testing::ElementsAre(0));
}

TEST(Lengths, KeepWorkOnWeightsAloneInEveryRun) {
  std::unique_ptr<Session> session = openText(R"(
    length seq: 1..4
    parameter @table: f32[4] = f32[1.0,2.0,3.0,4.0]
    graph @infer(%x: f32[seq]) {
      %table = read {name = "table"}
      %used = slice %table {axis = 0, start = 0, step = 1} : f32[seq]
      %sum = reduce %used {axes = [0], kind = "sum"}
      return %sum as "sum"
    })");
  for (auto [length, sum] : {std::pair(2, 3), std::pair(4, 10), std::pair(2, 3)})
    EXPECT_THAT(numbersOf(must(session->run(inferProgram, {{"x", counting({length})}})).at("sum")),
                testing::ElementsAre(sum));
}

TEST(Lengths, AreRefusedOutOfRangeOrInDisagreement) {
  std::unique_ptr<Session> session = openText(R"(
    length seq: 4..8 step 2
    graph @infer(%x: f32[B,seq], %y: f32[B,seq]) {
      %sum = add %x, %y
      return %sum
    })");
  auto run = [&](int64_t x, int64_t y) {
    return messageOf(session->run(inferProgram, {{"x", counting({2, x})}, {"y", counting({2, y})}}));
  };
  EXPECT_THAT(run(10, 10), HasSubstr("input 'x': its length 'seq' is 10, but the plan takes 4..8 step 2"));
  EXPECT_THAT(run(2, 2), HasSubstr("give a longer input, or compile with a range that includes 2"));
  EXPECT_THAT(run(5, 5), HasSubstr("input 'x': its shape fits no value of the length 'seq' in 4..8 step 2"));
  EXPECT_THAT(run(4, 6),
              HasSubstr("input 'y': is f32[2,6], but the plan takes f32[batch,seq] with a batch of 2 "
                        "and seq = 4"));
  EXPECT_EQ(run(6, 6), "");
}

} // namespace
} // namespace allot::test
