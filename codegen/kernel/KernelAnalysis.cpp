#include "codegen/kernel/KernelAnalysis.h"

#include <llvm/ADT/STLExtras.h>

namespace allot::plan {

ValueRange rangeOf(const Affine &affine, const SymbolicKernel &kernel) {
  // The ends are polynomials, so that terms can cancel. `loose` shows that computing them does not overflow.
  Size lowest = affine.offset, highest = affine.offset;
  ValueRange loose = kernel.rangeOf(affine.offset);
  for (auto [loop, stride] : llvm::enumerate(affine.strides)) {
    int64_t steps = kernel.extent(static_cast<int>(loop)) - 1;
    if (stride == 0 || steps <= 0)
      continue;
    ValueRange step = kernel.rangeOf(stride);
    for (int64_t distance : {std::min<int64_t>(step.lowest, 0), std::max<int64_t>(step.highest, 0)}) {
      int64_t &end = distance < 0 ? loose.lowest : loose.highest;
      if (__builtin_mul_overflow(distance, steps, &distance) || __builtin_add_overflow(end, distance, &end))
        return {};
    }
    if (step.lowest < 0 && step.highest > 0) {
      lowest += step.lowest * steps;
      highest += step.highest * steps;
    } else {
      (step.lowest < 0 ? lowest : highest) += stride * (kernel.loops[loop] - 1);
    }
  }
  if (!loose.fitsIn(56))
    return loose;
  return {std::max(loose.lowest, kernel.rangeOf(lowest).lowest),
          std::min(loose.highest, kernel.rangeOf(highest).highest)};
}

ValueRange rangeOfDifference(const Affine &a, const Affine &b, const SymbolicKernel &kernel) {
  return rangeOf(a, kernel).fitsIn(56) && rangeOf(b, kernel).fitsIn(56) ? rangeOf(addScaled(a, b, -1), kernel)
                                                                        : ValueRange();
}

Affine addScaled(Affine sum, const Affine &term, const Size &scale) {
  auto add = [&](Size &to, const Size &from) {
    if (to.isConstant() && from.isConstant() && scale.isConstant())
      to = static_cast<int64_t>(static_cast<uint64_t>(to.value()) +
                                (static_cast<uint64_t>(from.value()) * static_cast<uint64_t>(scale.value())));
    else
      to += from * scale;
  };
  add(sum.offset, term.offset);
  for (auto [to, from] : llvm::zip_equal(sum.strides, term.strides))
    add(to, from);
  return sum;
}

void forEachAccess(Kernel &kernel, llvm::function_ref<void(Access &)> visit) {
  for (Instruction &instruction : kernel.instructions)
    if (instruction.kind == Instruction::Index || instruction.kind == Instruction::Load)
      visit(instruction.access);
  for (Stage &stage : kernel.stages)
    for (Store &store : stage.stores)
      visit(store.access);
}

llvm::SmallVector<int, 4> inputsOf(const Instruction &instruction) {
  auto inputs = llvm::to_vector<4>(instruction.arguments);
  for (const CheckedIndex &checked : instruction.access.checked)
    inputs.push_back(checked.index);
  return inputs;
}

llvm::BitVector neededBy(const Stage &stage, const Kernel &kernel) {
  llvm::BitVector needed(kernel.instructions.size());
  for (int reduction : stage.reductions)
    needed.set(kernel.instructions[reduction].arguments[0]);
  for (const Store &store : stage.stores) {
    needed.set(store.value);
    for (const CheckedIndex &checked : store.access.checked)
      needed.set(checked.index);
  }
  for (int id = needed.find_last(); id >= 0; id = needed.find_prev(id))
    if (kernel.instructions[id].kind != Instruction::Reduce)
      for (int input : inputsOf(kernel.instructions[id]))
        needed.set(input);
  return needed;
}

bool countsPositions(const Stage &stage, const Kernel &kernel) {
  return llvm::any_of(stage.reductions,
                      [&](int id) { return isArgReduction(kernel.instructions[id].reduction); });
}

} // namespace allot::plan
