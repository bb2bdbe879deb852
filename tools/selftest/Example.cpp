#include "tools/selftest/Example.h"

#include "ir/graph/Ops.h"
#include "ir/graph/Rewrite.h"
#include "ir/graph/Verifier.h"

#include <cmath>

namespace allot::selftest {

static Blob randomBlob(const TensorType &type, int64_t batch, Range range, std::mt19937_64 &random) {
  std::vector<uint8_t> bytes(type.sizeBytes(batch));
  for (size_t at = 0; at < bytes.size(); at += sizeInBytes(type.element)) {
    double value = range.low + (range.high - range.low) * static_cast<double>(random() >> 11) * 0x1p-53;
    Scalar::fromReal(type.element, isFloat(type.element) ? value : std::floor(value)).store(&bytes[at]);
  }
  return Blob::copyOf(bytes);
}

TensorMap Example::makeData(int64_t batch, uint64_t seed) const {
  std::mt19937_64 random(seed);
  TensorMap data;
  for (const Input &input : inputs) {
    HostTensor &tensor = data[input.name] = {.type = input.type.element,
                                             .data = randomBlob(input.type, batch, input.range, random)};
    for (const Dim &dim : input.type.shape)
      tensor.shape.push_back(dim.size.at(batch));
  }
  return data;
}

ExampleMaker::ExampleMaker(uint64_t seed) : random(seed) { b.setOrigin({.file = "selftest"}); }

Value ExampleMaker::input(const Shape &shape, Range range, ElementType element) {
  const Example::Input &added = example.inputs.emplace_back("input" + std::to_string(example.inputs.size()),
                                                            TensorType{element, shape}, range);
  return b.input(added.name, added.type);
}

Value ExampleMaker::parameter(const Shape &shape, Range range) {
  TensorType type{ElementType::F32, shape};
  std::string name = "weight" + std::to_string(example.module.variables().size());
  return b.read(example.module.addVariable(
      {.name = name, .type = type, .initial = randomBlob(type, 1, range, random)}));
}

Value ExampleMaker::tensor(const Shape &shape, Range range) {
  Shape fixed;
  Ints axes;
  for (auto [axis, dim] : llvm::enumerate(shape))
    if (dim.size.isStatic()) {
      fixed.push_back(dim);
      axes.push_back(static_cast<int64_t>(axis));
    }
  Value weights = parameter(fixed, range);
  if (fixed == shape)
    return weights;
  Value data = input(shape, range);
  return b.scale(b.add(data, b.broadcast(weights, shape, axes)), 0.5);
}

void ExampleMaker::track(Value value) {
  const Variable &average =
      example.module.addVariable({.name = "average" + std::to_string(example.module.variables().size()),
                                  .type = value->type,
                                  .role = VariableRole::Statistic});
  Value kept = b.scale(b.read(average), 0.9);
  b.assign(average, b.add(kept, b.scale(value, 0.1)));
}

llvm::Expected<Example> ExampleMaker::finish(Value result) {
  Value terms = b.cast(result, ElementType::F32);
  terms = b.mul(terms, input(result->type.shape));
  Value loss = b.div(b.sum(terms, axesOf(terms->type.rank())),
                     b.apply(ScalarOp::Sqrt, b.size(terms->type.elementCount(), ElementType::F32)));
  // There is something to train even when the result has no gradient.
  Value spare = parameter({});
  loss = b.add(loss, b.mul(spare, spare));
  ALLOT_TRY(b.takeError());
  graph.name = trainProgram;
  graph.outputs = {{"result", result}, {"loss", loss}};
  example.module.graphs.push_back(std::move(graph));

  Graph infer = std::move(example.module.clone().graphs.front());
  infer.name = inferProgram;
  ALLOT_TRY(rewrite(infer, [](Builder &, const Node &node, llvm::ArrayRef<Value> inputs) {
    return node.is(ops::assign) ? inputs[0] : nullptr;
  }));
  example.module.graphs.push_back(std::move(infer));
  ALLOT_TRY(verify(example.module));
  return std::move(example);
}

llvm::Expected<Example> OpCase::example() const {
  ExampleMaker maker(1);
  return maker.finish(make(maker, maker.builder()));
}

} // namespace allot::selftest
