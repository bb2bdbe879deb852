#include "codegen/lower/Assignments.h"

#include "codegen/lower/KernelBuilder.h"

#include <map>

namespace allot {
namespace {

using plan::BufferId;

int operandOf(const plan::Kernel &kernel, BufferId buffer) {
  auto found = llvm::find_if(kernel.operands,
                             [&](const plan::KernelOperand &operand) { return operand.buffer == buffer; });
  return found == kernel.operands.end() ? -1 : static_cast<int>(found - kernel.operands.begin());
}

void forEachAccess(plan::Kernel &kernel, llvm::function_ref<void(plan::Access &)> visit) {
  for (plan::Instruction &instruction : kernel.instructions)
    if (instruction.kind == plan::Instruction::Load)
      visit(instruction.access);
  for (plan::Stage &stage : kernel.stages)
    for (plan::Store &store : stage.stores)
      visit(store.access);
}

/// Whether the first stage copies `old`, which nothing else loads, and the second adds to the copy.
bool addsOntoCopy(const plan::Kernel &kernel, int old) {
  if (kernel.stages.size() != 2 ||
      !llvm::all_of(kernel.stages[1].stores, std::mem_fn(&plan::Store::accumulate)) ||
      kernel.stages[0].stores.size() != 1)
    return false;
  auto loadsOld = [&](const plan::Instruction &instruction) {
    return instruction.kind == plan::Instruction::Load && instruction.access.operand == old;
  };
  const plan::Store &copy = kernel.stages[0].stores.front();
  return llvm::count_if(kernel.instructions, loadsOld) == 1 && loadsOld(kernel.instructions[copy.value]) &&
         kernel.instructions[copy.value].access.affine == copy.access.affine;
}

/// Redirects the store into the variable, if the kernel then keeps the rule for updates in place.
bool storeInPlace(plan::Kernel &kernel, const PendingStep::Assignment &assignment) {
  int next = operandOf(kernel, assignment.next), old = operandOf(kernel, assignment.variable);
  if (old < 0) {
    kernel.operands[next].buffer = assignment.variable;
    return true;
  }
  if (addsOntoCopy(kernel, old)) {
    kernel.stages.front().stores.clear();
    kernel.operands[next].buffer = assignment.variable;
    removeUnused(kernel);
    return true;
  }
  std::vector<plan::Store> &stores = kernel.stages.back().stores;
  auto store =
      llvm::find_if(stores, [&](const plan::Store &candidate) { return candidate.access.operand == next; });
  if (store == stores.end())
    return false;
  bool readsOwnElement = true;
  forEachAccess(kernel, [&](plan::Access &access) {
    readsOwnElement &=
        access.operand != old || (access.affine == store->access.affine && access.checked.empty());
  });
  if (!readsOwnElement)
    return false;
  store->access.operand = old;
  kernel.operands.erase(kernel.operands.begin() + next);
  forEachAccess(kernel, [&](plan::Access &access) { access.operand -= access.operand > next; });
  return true;
}

plan::Kernel copyKernel(const PendingStep::Assignment &assignment, ElementType type,
                        const plan::Size &count) {
  plan::Affine each{.strides = {1}};
  return {.operands = {{assignment.next, type}, {assignment.variable, type}},
          .loops = {count},
          .parallelCount = 1,
          .instructions = {{.kind = plan::Instruction::Load, .type = type, .access = {0, each}}},
          .stages = {{.stores = {{.access = {1, each}}}}}};
}

} // namespace

std::vector<plan::Step> commitAssignments(std::vector<PendingStep> scheduled,
                                          llvm::function_ref<plan::Size(BufferId)> localElementCount) {
  std::map<BufferId, size_t> lastUse;
  for (auto [position, pending] : llvm::enumerate(scheduled))
    forEachBuffer(pending.step, [&](BufferId buffer, plan::BufferUse) { lastUse[buffer] = position; });

  std::vector<plan::Step> steps, copies;
  steps.reserve(scheduled.size());
  for (auto [position, pending] : llvm::enumerate(scheduled)) {
    for (const PendingStep::Assignment &assignment : pending.assignments) {
      auto &kernel = std::get<plan::Kernel>(pending.step.work);
      ElementType type = kernel.operands[operandOf(kernel, assignment.next)].type;
      bool isLast = lastUse[assignment.variable] <= position && lastUse[assignment.next] == position;
      if (!isLast || !storeInPlace(kernel, assignment))
        copies.push_back({pending.step.label, pending.step.devices,
                          copyKernel(assignment, type, localElementCount(assignment.variable))});
    }
    steps.push_back(std::move(pending.step));
  }
  llvm::append_range(steps, copies);
  return steps;
}

} // namespace allot
