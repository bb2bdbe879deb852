#include "tools/selftest/Bf16Checks.h"

#include "codegen/driver/Compile.h"
#include "ir/graph/Ops.h"
#include "ir/graph/ops/Attention.h"
#include "tools/selftest/Trial.h"

#include <llvm/Support/FormatVariadic.h>

#include <cmath>

namespace allot::selftest {
namespace {

using Maker = ExampleMaker;

/// More than one of cuDNN's blocks, and no multiple of 8.
constexpr int64_t length = 131, heads = 2, headWidth = 32, width = 16;

Value linear(Maker &m, Builder &b, Value x, int64_t outputs) {
  Value product = b.matmul(x, m.parameter({x->type.shape.back(), outputs}, {-0.5, 0.5}));
  return b.add(product, b.broadcast(m.parameter({outputs}), product->type.shape, {1}));
}

Value attend(Maker &m, Builder &b, int64_t groups, ops::Attention settings) {
  Value x = b.reshape(m.input({batchDim, length, width}), {Extent::batch() * length, width});
  auto project = [&](int64_t count) {
    Value product = b.matmul(x, m.parameter({width, count * headWidth}, {-0.5, 0.5}));
    return b.reshape(product, {batchDim, length, count, headWidth});
  };
  settings.query = project(heads);
  settings.key = project(groups);
  settings.value = project(groups);
  settings.scale = 0.3;
  return settings.build(b);
}

const OpCase bf16Cases[] = {
    {"causal_attention", [](Maker &m, Builder &b) { return attend(m, b, heads, {.maxOffset = 0}); }},
    {"grouped_window",
     [](Maker &m, Builder &b) { return attend(m, b, 1, {.minOffset = -20, .maxOffset = 3}); }},
    {"padded_documents",
     [](Maker &m, Builder &b) {
       Value documents = m.input({batchDim, 1, length, 1}, {0, 3}, ElementType::I64);
       return attend(m, b, heads,
                     {.mask = b.apply(ScalarOp::Less, m.input({batchDim, 1, 1, length}), 0.3),
                      .queryLabels = documents,
                      .keyLabels = b.swapLastTwo(documents),
                      .maxOffset = 0,
                      .zeroesEmptyRows = true});
     }},
    {"bias_and_dropout",
     [](Maker &m, Builder &b) {
       Value draws = b.create(ops::random, {b.controlInput(seedInput), b.controlInput(stepInput)},
                              Attributes().setInteger("stream", 1),
                              TensorType{ElementType::F32, {batchDim, heads, length, 1}});
       return attend(m, b, 1,
                     {.bias = m.input({batchDim, heads, 1, length}), .dropout = 0.25, .draws = draws});
     }},
    {"gelu_between_linears", [](Maker &m, Builder &b) {
       Value hidden = linear(m, b, m.tensor({batchDim, width}), 4 * width);
       return linear(m, b, b.create(ops::gelu, hidden), width);
     }}};

} // namespace

llvm::ArrayRef<OpCase> bf16Table() { return bf16Cases; }

llvm::Error checkInBf16(const Example &example, const Cluster &gpu) {
  Trial trial{.cluster = gpu, .batches = {3, 2}};
  CompileOptions options = trial.options();
  options.precision = plan::Precision::Bf16;
  ALLOT_ASSIGN(plan::Plan plan, compile(example.module, options));
  ALLOT_ASSIGN(Outcome actual, runTrial(example, trial, plan));
  trial.backend = "cpu";
  ALLOT_ASSIGN(Outcome expected, runTrial(example, trial, plan));
  for (const auto &[name, wanted] : expected) {
    double squaredError = 0, squaredNorm = 0;
    for (auto [got, want] : llvm::zip_equal(actual[name], wanted)) {
      squaredError += (got - want) * (got - want);
      squaredNorm += want * want;
    }
    // A few roundings to eight bits. A loss is a sum of terms of either sign, whose norm is about 1.
    constexpr double tolerance = 0x1p-6;
    double share = std::sqrt(squaredError / (wanted.size() == 1 ? std::max(squaredNorm, 1.0) : squaredNorm));
    if (squaredError != 0 && !(share <= tolerance))
      return userError(name, llvm::formatv("it is off by {0:P1} of its norm", share), "");
  }
  return llvm::Error::success();
}

} // namespace allot::selftest
