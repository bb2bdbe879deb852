#include "codegen/kernel/KernelAnalysis.h"

#include <llvm/ADT/STLExtras.h>

namespace allot::plan {

ValueRange rangeOf(const Affine &affine, const Kernel &kernel) {
  ValueRange range{affine.offset.value(), affine.offset.value()};
  for (auto [stride, extent] : llvm::zip_equal(affine.strides, kernel.loops)) {
    int64_t reach = 0;
    int64_t &end = stride.value() < 0 ? range.lowest : range.highest;
    if (__builtin_mul_overflow(stride.value(), std::max<int64_t>(extent.value() - 1, 0), &reach) ||
        __builtin_add_overflow(end, reach, &end))
      return {};
  }
  return range;
}

Affine addScaled(Affine sum, const Affine &term, int64_t scale) {
  auto add = [&](Size &to, const Size &from) {
    to = static_cast<int64_t>(static_cast<uint64_t>(to.value()) +
                              (static_cast<uint64_t>(from.value()) * static_cast<uint64_t>(scale)));
  };
  add(sum.offset, term.offset);
  for (auto [to, from] : llvm::zip_equal(sum.strides, term.strides))
    add(to, from);
  return sum;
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
