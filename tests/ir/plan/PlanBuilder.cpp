#include "tests/ir/plan/PlanBuilder.h"

#include "ir/plan/Transfer.h"
#include "ir/plan/Views.h"

#include <llvm/ADT/Sequence.h>
#include <llvm/Support/MathExtras.h>

#include <set>

namespace allot::test {
using namespace plan;

PlanBuilder::PlanBuilder(int deviceCount, int64_t maxBatch) {
  plan.backend = "cpu";
  llvm::append_range(plan.deviceOrdinals, llvm::seq(deviceCount));
  plan.maxBatch = maxBatch;
  plan.store.sizeBytes.resize(deviceCount);
}

void PlanBuilder::beginProgram(llvm::StringRef name) {
  plan.programs.push_back({.name = name.str()});
  program().arena.sizeBytes.resize(plan.deviceCount());
}

Buffer &PlanBuilder::bufferOf(BufferId id) {
  return (id.space == Space::Store ? plan.store : program().arena).buffers[id.index];
}

Distributed PlanBuilder::allocate(Distributed tensor, ElementType type, Space space) {
  if (tensor.order.empty())
    llvm::append_range(tensor.order, llvm::seq<int>(tensor.extents.size()));
  MemoryPlan &memory = space == Space::Store ? plan.store : program().arena;
  tensor.buffer = {space, static_cast<int>(memory.buffers.size())};
  Buffer &buffer = memory.buffers.emplace_back(Buffer{.type = type});
  for (auto [device, total] : llvm::enumerate(memory.sizeBytes)) {
    int64_t sizeBytes = pieceElementCount(atBatch(tensor, plan.maxBatch), device) * sizeInBytes(type);
    buffer.onDevice.push_back({total, sizeBytes});
    total += llvm::alignTo(sizeBytes, bufferAlignment);
  }
  return tensor;
}

void PlanBuilder::reuse(const Distributed &tensor, const Distributed &dead) {
  for (auto [place, freed] :
       llvm::zip_equal(bufferOf(tensor.buffer).onDevice, bufferOf(dead.buffer).onDevice))
    place.offsetBytes = freed.offsetBytes;
}

Distributed PlanBuilder::input(llvm::StringRef name, Distributed tensor, ElementType type) {
  tensor = allocate(std::move(tensor), type);
  program().inputs.push_back({{name.str(), type, tensor.extents}, {tensor}});
  return tensor;
}

Distributed PlanBuilder::variable(llvm::StringRef name, Distributed home, const std::vector<float> &initial) {
  home = allocate(std::move(home), ElementType::F32, Space::Store);
  plan.variables.push_back(
      {{name.str(), ElementType::F32, home.extents}, VariableRole::Parameter, home, Blob::copyOf(initial)});
  return home;
}

void PlanBuilder::output(llvm::StringRef name, const Distributed &tensor) {
  program().outputs.push_back({{name.str(), bufferOf(tensor.buffer).type, tensor.extents}, tensor});
}

View PlanBuilder::viewOf(const Distributed &tensor) {
  View view{.buffer = tensor.buffer, .extents = tensor.extents, .strides = tensor.extents};
  if (tensor.state == Distributed::Split) {
    const Size &whole = tensor.extents[tensor.axis];
    Split split{whole.evaluate({.batch = 1}), whole.isConstant() ? 0 : 1, tensor.group};
    if (!llvm::is_contained(plan.splits, split))
      plan.splits.push_back(split);
    int position = static_cast<int>(llvm::find(plan.splits, split) - plan.splits.begin());
    view.extents[tensor.axis] = Size::of({Size::Symbol::ShardSize, position});
  }
  Size stride = 1;
  for (int axis : llvm::reverse(tensor.order)) {
    view.strides[axis] = stride;
    stride *= view.extents[axis];
  }
  return view;
}

void PlanBuilder::add(llvm::StringRef label, const DeviceGroup &group, decltype(Step::work) work) {
  std::set<int> devices(group.devices.begin(), group.devices.end());
  program().steps.push_back({label.str(), {devices.begin(), devices.end()}, std::move(work)});
}

Distributed PlanBuilder::convert(const Distributed &from, Distributed to, CollectiveKind kind) {
  to.extents = from.extents;
  to.order = from.order;
  to = allocate(std::move(to), bufferOf(from.buffer).type);
  DeviceGroup members{.devices = from.group.devices};
  members.devices.append(to.group.devices);
  add("convert", members, Collective{.kind = kind, .conversions = {{from, to}}});
  return to;
}

static Access accessOf(int operand, Sizes strides) {
  return {.operand = operand, .affine = {.strides = std::move(strides)}};
}

static Instruction load(Access access, ElementType type = ElementType::F32) {
  return {.kind = Instruction::Load, .type = type, .access = std::move(access)};
}

static Instruction apply(ScalarOp op, llvm::ArrayRef<int> arguments, ElementType type = ElementType::F32) {
  return {
      .kind = Instruction::Apply, .type = type, .op = op, .arguments = {arguments.begin(), arguments.end()}};
}

void PlanBuilder::map(llvm::StringRef label, ScalarOp op, llvm::ArrayRef<Distributed> operands,
                      const Distributed &result) {
  Kernel kernel{.operands = {{result.buffer}}, .loops = {1}, .parallelCount = 1};
  for (const Size &extent : viewOf(result).extents)
    kernel.loops[0] *= extent;
  for (const Distributed &operand : operands) {
    bool inPlace = operand.buffer == result.buffer;
    kernel.instructions.push_back(
        load(accessOf(inPlace ? 0 : kernel.operands.size(), {operand.extents.empty() ? 0 : 1})));
    if (!inPlace)
      kernel.operands.push_back({operand.buffer});
  }
  int count = static_cast<int>(operands.size());
  kernel.instructions.push_back(apply(op, llvm::to_vector(llvm::seq(count))));
  kernel.stages = {{.stores = {{accessOf(0, {1}), count}}}};
  add(label, result.group, kernel);
}

static Distributed byRows(const DeviceGroup &group, Sizes extents) {
  return {.extents = std::move(extents), .group = group, .state = Distributed::Split};
}

static void addTraining(PlanBuilder &builder, const DeviceGroup &all, const Distributed &weights) {
  Size batch = PlanBuilder::batch();
  builder.beginProgram(trainProgram);
  Distributed x = builder.input("x", byRows(all, {batch, 4})), y = builder.input("y", byRows(all, {batch}));
  Distributed rate = builder.input(learningRateInput, {.group = all});
  Size rows = builder.viewOf(y).extents[0];
  auto column = [](const Distributed &tensor, const Size &length) {
    return View{tensor.buffer, 0, {1, length, 1}, {0, 1, 1}};
  };

  Distributed error = builder.allocate(byRows(all, {batch}));
  builder.add("predict", all,
              Matmul{{x.buffer, 0, {1, rows, 4}, {0, 4, 1}}, column(weights, 4), column(error, rows)});
  builder.map("error", ScalarOp::Sub, {error, y}, error);
  Distributed terms = builder.allocate({.extents = {4}, .group = all, .state = Distributed::Partial});
  builder.add("gradient", all,
              Matmul{{x.buffer, 0, {1, 4, rows}, {0, 1, 4}}, column(error, rows), column(terms, 4)});
  Distributed gradient = builder.convert(terms, {.group = all}, CollectiveKind::AllReduce);

  // Only a derived wait keeps the loss from overwriting the gradient's terms while they are being summed.
  Distributed loss = builder.allocate({.group = all, .state = Distributed::Partial});
  builder.reuse(loss, terms);
  builder.add("loss", all,
              Kernel{.operands = {{error.buffer}, {loss.buffer}},
                     .loops = {rows},
                     .instructions = {load(accessOf(0, {1})),
                                      apply(ScalarOp::Mul, {0, 0}),
                                      {.kind = Instruction::Reduce, .arguments = {1}}},
                     .stages = {{.loops = {0}, .reductions = {2}}, {.stores = {{accessOf(1, {0}), 2}}}}});
  builder.output("loss", builder.convert(loss, {.group = DeviceGroup::single(0)}, CollectiveKind::Reduce));
  builder.map("scale", ScalarOp::Mul, {gradient, rate}, gradient);
  builder.map("update", ScalarOp::Sub, {weights, gradient}, weights);
}

static void addLookUp(PlanBuilder &builder, const DeviceGroup &all, const Distributed &weights) {
  constexpr ElementType i64 = ElementType::I64;
  Distributed index = builder.input("index", byRows(all, {PlanBuilder::batch()}), i64);
  Distributed picked = builder.allocate(byRows(all, index.extents)),
              verdict = builder.allocate({.group = all}, i64);
  auto constant = [](int64_t value) {
    return Instruction{.type = i64, .constant = Scalar::fromInteger(i64, value)};
  };
  Access gather = accessOf(1, {0});
  gather.checked = {{.index = 0, .extent = 4, .stride = 1}};
  builder.add(
      "pick", all,
      Kernel{.operands = {{index.buffer, i64}, {weights.buffer}, {picked.buffer}, {verdict.buffer, i64}},
             .loops = builder.viewOf(index).extents,
             .instructions =
                 {load(accessOf(0, {1}), i64),
                  load(gather),
                  constant(4),
                  constant(Check::passed),
                  apply(ScalarOp::Less, {0, 2}, ElementType::Bool),
                  apply(ScalarOp::Select, {4, 3, 0}, i64),
                  {.kind = Instruction::Reduce, .type = i64, .reduction = ReduceKind::Max, .arguments = {5}}},
             .stages = {{.loops = {0}, .reductions = {6}, .stores = {{accessOf(2, {1}), 1}}},
                        {.stores = {{accessOf(3, {0}), 6}}}}});
  builder.output("picked", picked);
  builder.program().checks = {
      {verdict.buffer, all.devices, "sample: pick", "index", "is above 3", "use 0 to 3"}};
}

Plan samplePlan(int deviceCount, int64_t maxBatch) {
  PlanBuilder builder(deviceCount, maxBatch);
  builder.plan.controls = {{learningRateInput.str(), 0.015625}};
  builder.plan.report = "{}";
  DeviceGroup all = DeviceGroup::firstDevices(deviceCount);
  Distributed weights = builder.variable("w", {.extents = {4}, .group = all}, {1, 0, -1, 2});
  Distributed filter = builder.variable("filter", {.extents = {1, 1, 2}, .group = all}, {-1, 1});
  Distributed bias = builder.variable("bias", {.extents = {1}, .group = all}, {0.5});
  addTraining(builder, all, weights);

  builder.beginProgram(inferProgram);
  Distributed x = builder.input("x", byRows(all, {PlanBuilder::batch(), 1, 4}));
  builder.program().inputs.back().signature.shape = {PlanBuilder::batch(), 4};
  Distributed edges = builder.allocate(byRows(all, {PlanBuilder::batch(), 1, 3}));
  builder.add("edges", all,
              Convolution{Convolution::Forward,
                          builder.viewOf(x),
                          builder.viewOf(filter),
                          builder.viewOf(edges),
                          {1},
                          {1},
                          {0},
                          {0},
                          {builder.viewOf(bias), /*relu=*/true}});
  builder.output("edges", edges);
  addLookUp(builder, all, weights);
  builder.output("step", builder.input(stepInput, {.group = all}, ElementType::I64));
  builder.output("seed", builder.input(seedInput, {.group = all}, ElementType::I64));
  return builder.plan;
}

} // namespace allot::test
