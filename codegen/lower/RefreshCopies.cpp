#include "codegen/lower/RefreshCopies.h"

#include "ir/plan/Loops.h"
#include "passes/transforms/KeepWeightCopies.h"

#include <set>

namespace allot {

static plan::Step refreshStep(const Variable &copy, Store &store) {
  llvm::StringRef name = llvm::StringRef(copy.name).drop_front(weightCopyPrefix.size());
  Node piece{.type = copy.type, .group = copy.group};
  auto each = [&](llvm::StringRef variable) {
    return plan::Affine{.strides =
                            denseStrides(&piece, store.variableOrders.at(variable), store.sizes).strides};
  };
  plan::Kernel kernel{
      .operands = {{store.variable(name), ElementType::F32}, {store.variable(copy.name), ElementType::BF16}},
      .loops = store.sizes.localSizes(&piece),
      .parallelCount = copy.type.rank(),
      .instructions = {{.kind = plan::Instruction::Load, .access = {0, each(name)}},
                       {.kind = plan::Instruction::Apply,
                        .type = ElementType::BF16,
                        .op = ScalarOp::Cast,
                        .arguments = {0}}},
      .stages = {{.stores = {{.access = {1, each(copy.name)}, .value = 1}}}}};
  llvm::SmallVector<int, 4> devices = copy.group.devices;
  llvm::sort(devices);
  return {(name + ": cast").str(), std::move(devices), std::move(kernel)};
}

void addRefreshSteps(const Module &module, Store &store, plan::Plan &plan) {
  if (llvm::none_of(module.variables(), isWeightCopy))
    return;
  for (plan::Program &program : plan.programs) {
    std::set<plan::BufferId> read;
    for (const plan::Step &step : program.steps)
      forEachBuffer(step, [&](plan::BufferId buffer, plan::BufferUse use) {
        if (use == plan::BufferUse::Read && buffer.space == plan::Space::Store)
          read.insert(buffer);
      });
    std::vector<plan::Step> steps;
    // Steps cannot move without the risk of throwing, so a vector that grew would copy them all.
    steps.reserve(read.size() + program.steps.size());
    for (const Variable &variable : module.variables())
      if (isWeightCopy(variable) && read.contains(store.variable(variable.name)))
        steps.push_back(refreshStep(variable, store));
    program.setupStepCount = static_cast<int>(steps.size());
    plan::shiftLoops(program, program.setupStepCount);
    std::ranges::move(program.steps, std::back_inserter(steps));
    program.steps = std::move(steps);
  }
}

} // namespace allot
