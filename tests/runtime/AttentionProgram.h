#pragma once

#include "ir/plan/AttentionTiles.h"
#include "tests/runtime/CastStep.h"
#include "tests/runtime/Tensors.h"
#include "tests/support/AttentionReference.h"

#include <gtest/gtest.h>

#include <random>

namespace allot::test {

struct AttentionCase {
  const char *name;
  int64_t batch = 1, heads = 1, groups = 1, queries = 70, keys = 131, keyWidth = 3, valueWidth = 2;
  ElementType type = ElementType::F32;
  /// Empty for an operand that the call lacks.
  Shape bias, mask;
  bool hasLabels = false;
  double minOffset = -INFINITY, maxOffset = INFINITY;
  bool fromEnd = false;
  double fill = -INFINITY;
  bool addsFill = false, zeroesEmptyRows = false;
  double dropout = 0;
  bool hasBiasGradient = true;
  ElementType biasType = ElementType::F32;
  /// Of both steps. Negative for what a plan for GPUs reserves.
  int64_t scratchBytes = 0;
};

/// A program that runs attention and then its gradient.
class AttentionProgram {
  using enum ElementType;

public:
  AttentionProgram(const AttentionCase &c, int deviceCount) : builder(deviceCount, 1) {
    builder.plan.precision = c.type == BF16 ? plan::Precision::Bf16 : builder.plan.precision;
    builder.beginProgram("call");
    Shape query{c.batch, c.queries, c.heads, c.keyWidth}, key{c.batch, c.keys, c.groups, c.keyWidth},
        value{c.batch, c.keys, c.groups, c.valueWidth}, result{c.batch, c.queries, c.heads, c.valueWidth};
    forward.operands = {real(query, c.type), real(key, c.type), real(value, c.type)};
    if (!c.bias.empty())
      forward.operands.push_back(real(c.bias, c.biasType));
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
    if (!c.bias.empty() && c.hasBiasGradient)
      backward.results.push_back(output(c.bias, c.biasType));
    for (const plan::Call &call : {forward, backward}) {
      builder.add(call.function, first, call);
      builder.program().steps.back().scratchBytes = scratchBytesOf(c, parse(call));
    }
    for (const auto &[tensor, type] : results)
      builder.output(nameOf(tensor.buffer), type == BF16 ? addCast(builder, tensor, F32) : tensor);
  }

  static int64_t scratchBytesOf(const AttentionCase &c, const plan::AttentionCall &call) {
    return c.scratchBytes >= 0 ? c.scratchBytes : plan::gpuAttentionScratchBytes(call);
  }
  const plan::Plan &built() const { return builder.plan; }
  std::array<plan::AttentionCall, 2> calls() const { return {parse(forward), parse(backward)}; }

  void expectReferenceResults(double tolerance, bool withGradients = true) {
    auto session = open(builder.plan);
    must(session->run("call", inputs));
    TensorMap outputs = must(session->run("call", inputs));
    for (const plan::Call &call : {forward, backward}) {
      if (call.function == backward.function && !withGradients)
        continue;
      int wrongCount = 0;
      AttentionReference::run(
          parse(call),
          [&](const plan::AttentionCall::Tensor &tensor, int64_t offset) {
            return given[tensor.view.buffer.index][tensor.view.offset.value() + offset];
          },
          [&](const plan::AttentionCall::Tensor &tensor, int64_t offset, double expected) {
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
  plan::AttentionCall parse(const plan::Call &call) const {
    llvm::SmallVector<ElementType> types;
    for (const plan::View &view : llvm::concat<const plan::View>(call.operands, call.results))
      types.push_back(builder.plan.programs.front().arena.buffers[view.buffer.index].type);
    return {call, types};
  }
  static std::string nameOf(plan::BufferId buffer) { return "t" + std::to_string(buffer.index); }
  double uniform() { return static_cast<double>(random() >> 40) * 0x1p-24; }

  /// A view into longer rows, as a slice of a packed product is.
  plan::View input(const Shape &shape, ElementType type,
                   llvm::function_ref<double(int64_t, int64_t)> valueAt) {
    constexpr int64_t margin = 8;
    Shape stored = shape;
    stored.back() += margin;
    std::vector<double> values(HostTensor{.shape = stored}.elementCount());
    for (int64_t i = 0; i < std::ssize(values); ++i)
      values[i] = Scalar::fromReal(type, valueAt(i / stored[3] % stored[2], i % stored[3] - margin)).toReal();
    std::string name = nameOf({.index = static_cast<int>(builder.program().arena.buffers.size())});
    ElementType givenType = type == BF16 ? F32 : type;
    inputs[name] = tensorOf(stored, values, givenType);
    plan::Distributed tensor = builder.input(
        name, {.extents = plan::Sizes(stored.begin(), stored.end()), .group = first}, givenType);
    plan::View view = builder.viewOf(type == BF16 ? addCast(builder, tensor, BF16) : tensor);
    view.offset = margin;
    view.extents.back() = shape.back();
    given[view.buffer.index] = std::move(values);
    return view;
  }
  plan::View real(const Shape &shape, ElementType type) {
    return input(shape, type, [&](int64_t, int64_t) { return 2 * uniform() - 1; });
  }
  plan::View output(const Shape &shape, ElementType type) {
    plan::Distributed tensor =
        builder.allocate({.extents = plan::Sizes(shape.begin(), shape.end()), .group = first}, type);
    results.emplace_back(tensor, type);
    return builder.viewOf(tensor);
  }

  const DeviceGroup first = DeviceGroup::single(0);
  PlanBuilder builder;
  std::mt19937_64 random;
  plan::Call forward{"attention"}, backward;
  TensorMap inputs;
  std::vector<std::pair<plan::Distributed, ElementType>> results;
  std::map<int, std::vector<double>> given;
};

} // namespace allot::test
