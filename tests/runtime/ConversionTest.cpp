#include "ir/plan/Views.h"
#include "tests/plan/PlanBuilder.h"
#include "tests/runtime/Tensors.h"

#include <gtest/gtest.h>

#include <cmath>
#include <random>

namespace allot::test {
namespace {
using namespace plan;

/// One member's whole-sized piece, as the host can fill or read it.
Distributed memberOf(Distributed tensor, int device) {
  tensor.group = DeviceGroup::single(device);
  tensor.state = Distributed::Replicated;
  return tensor;
}

/// Adds a program that converts its inputs. Each replica and each term is a tensor of its own on the host.
void addProgram(PlanBuilder &builder, const std::string &name, Distributed from, Distributed to,
                ElementType type) {
  builder.beginProgram(name);
  from = builder.allocate(std::move(from), type);
  if (from.state != Distributed::Partial)
    builder.program().inputs.push_back({{"whole", type, from.extents}, {from}});
  else
    for (int device : from.group.devices)
      builder.program().inputs.push_back(
          {{std::to_string(device), type, from.extents}, {memberOf(from, device)}});
  to = builder.convert(from, std::move(to));
  if (to.state == Distributed::Split)
    builder.output("whole", to);
  else
    for (int device : to.group.devices)
      builder.output(std::to_string(device), memberOf(to, device));
}

std::vector<double> reduce(const TensorMap &terms, ReduceKind kind) {
  std::vector<double> result = valuesOf(terms.begin()->second);
  for (const auto &[name, term] : llvm::drop_begin(terms))
    for (auto [total, value] : llvm::zip_equal(result, valuesOf(term)))
      total = kind == ReduceKind::Sum ? total + value : std::max(total, value);
  return result;
}

void expectConverts(Session &session, const Program &program, int64_t batch) {
  const Conversion &conversion = std::get<Collective>(program.steps[0].work).conversions[0];
  TensorMap inputs;
  for (const Input &input : program.inputs)
    inputs[input.signature.name] = randomTensor(Shape(plan::valuesOf(atBatch(input.signature.shape, batch))),
                                                inputs.size() + batch, input.signature.type);
  TensorMap outputs = valueOf(session.run(program.name, inputs));
  std::vector<double> expected = reduce(inputs, conversion.from.reduction);
  if (conversion.to.state == Distributed::Partial) {
    ASSERT_EQ(reduce(outputs, ReduceKind::Sum), expected) << program.name;
    return;
  }
  for (const auto &[name, replica] : outputs)
    ASSERT_EQ(valuesOf(replica), expected) << program.name << ", output " << name;
}

DeviceGroup randomGroup(int deviceCount, std::mt19937 &random) {
  DeviceGroup group = DeviceGroup::firstDevices(deviceCount);
  std::shuffle(group.devices.begin(), group.devices.end(), random);
  group.devices.resize(random() % 2 ? deviceCount : 1 + random() % deviceCount);
  if (random() % 3 == 0)
    while (group.weights.size() < group.devices.size())
      group.weights.push_back(1 + random() % 5);
  return group;
}

TEST(Conversions, JoinEveryPairOfStatesOnRandomGroups) {
  const std::vector<Distributed> states = {{},
                                           {.state = Distributed::Split, .axis = 0},
                                           {.state = Distributed::Split, .axis = 1},
                                           {.state = Distributed::Split, .axis = 2},
                                           {.state = Distributed::Partial},
                                           {.state = Distributed::Partial, .reduction = ReduceKind::Max}};
  std::mt19937 random(1);
  for (int deviceCount = 1; deviceCount <= 5; ++deviceCount) {
    PlanBuilder builder(deviceCount, 7);
    for (Distributed from : states)
      for (Distributed to : llvm::drop_end(states))
        for (ElementType type : {ElementType::F32, ElementType::F64, ElementType::I32, ElementType::I64}) {
          from.extents = {PlanBuilder::batch(), 3, 11};
          from.order = {0, 1, 2};
          std::shuffle(from.order.begin(), from.order.end(), random);
          from.group = randomGroup(deviceCount, random);
          to.group = random() % 3 == 0 ? from.group : randomGroup(deviceCount, random);
          addProgram(builder, "case " + std::to_string(builder.plan.programs.size()), from, to, type);
        }
    auto session = open(builder.plan);
    for (const Program &program : session->plan().programs)
      for (int64_t batch : {7, 1})
        expectConverts(*session, program, batch);
  }
}

TEST(Conversions, SpanManyBlocksAndThreads) {
  for (int deviceCount : {1, 3}) {
    PlanBuilder builder(deviceCount, 1);
    DeviceGroup all = DeviceGroup::firstDevices(deviceCount);
    Distributed terms{
        .extents = {301, 3, 167}, .order = {2, 0, 1}, .group = all, .state = Distributed::Partial};
    addProgram(builder, "all-reduce", terms, {.group = all}, ElementType::F32);
    addProgram(builder, "reduce-scatter", terms, {.group = all, .state = Distributed::Split},
               ElementType::F32);
    auto session = open(builder.plan);
    for (const Program &program : session->plan().programs)
      expectConverts(*session, program, 1);
  }
}

TEST(Conversions, ReduceInRankOrderAndKeepNaN) {
  PlanBuilder builder(3, 1);
  Distributed terms{.extents = {2}, .group = {{2, 0, 1}}, .state = Distributed::Partial};
  addProgram(builder, "sum", terms, {.group = terms.group}, ElementType::F32);
  terms.reduction = ReduceKind::Max;
  addProgram(builder, "max", terms, {.group = terms.group}, ElementType::F32);
  auto session = open(builder.plan);
  TensorMap inputs = {
      {"2", tensorOf({2}, {1e9, 1})}, {"0", tensorOf({2}, {-1e9, NAN})}, {"1", tensorOf({2}, {1, 2})}};
  for (const auto &[name, replica] : valueOf(session->run("sum", inputs)))
    EXPECT_EQ(valuesOf(replica)[0], 1);
  for (const auto &[name, replica] : valueOf(session->run("max", inputs)))
    EXPECT_TRUE(std::isnan(valuesOf(replica)[1]));
}

} // namespace
} // namespace allot::test
