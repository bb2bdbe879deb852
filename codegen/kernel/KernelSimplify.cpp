#include "codegen/kernel/KernelSimplify.h"

#include "codegen/kernel/KernelAnalysis.h"
#include "codegen/kernel/KernelKey.h"
#include "ir/support/ScalarEvaluation.h"

#include <llvm/ADT/STLExtras.h>
#include <llvm/ADT/StringMap.h>

namespace allot::plan {
namespace {

Instruction constantOf(Scalar value) {
  return {.kind = Instruction::Constant, .type = value.type, .constant = value};
}

void renumber(Access &access, llvm::ArrayRef<int> newIds) {
  for (CheckedIndex &checked : access.checked)
    checked.index = newIds[checked.index];
}

void renumber(Instruction &instruction, llvm::ArrayRef<int> newIds) {
  for (int &argument : instruction.arguments)
    argument = newIds[argument];
  renumber(instruction.access, newIds);
}

void renumber(Stage &stage, llvm::ArrayRef<int> newIds) {
  for (int &reduction : stage.reductions)
    reduction = newIds[reduction];
  for (Store &store : stage.stores) {
    store.value = newIds[store.value];
    renumber(store.access, newIds);
  }
}

//===--- Values ---===//

/// The value of an I64 constant or index.
std::optional<Affine> affineOf(const Instruction &instruction, const Kernel &kernel) {
  if (instruction.kind == Instruction::Index)
    return instruction.access.affine;
  if (instruction.kind == Instruction::Constant && instruction.type == ElementType::I64)
    return Affine{instruction.constant.integer, Sizes(kernel.loops.size())};
  return std::nullopt;
}

bool isFixed(const Affine &affine) {
  return llvm::all_of(affine.strides, [](const Size &stride) { return stride == 0; });
}

/// Whether arithmetic on `a` and `b` can be done on their sizes. Only constants wrap around as I64 does.
bool canCombine(const Affine &a, const Affine &b, const SymbolicKernel &kernel) {
  auto isConstant = [](const Affine &affine) {
    return affine.offset.isConstant() && llvm::all_of(affine.strides, std::mem_fn(&Size::isConstant));
  };
  return (isConstant(a) && isConstant(b)) || (rangeOf(a, kernel).fitsIn(30) && rangeOf(b, kernel).fitsIn(30));
}

/// Moves the checks that always pass into the affine part. Returns false if one always fails.
bool foldChecks(Access &access, const SymbolicKernel &kernel) {
  llvm::SmallVector<CheckedIndex, 0> kept;
  for (const CheckedIndex &checked : access.checked) {
    std::optional<Affine> index = affineOf(kernel.instructions[checked.index], kernel);
    ValueRange range, pastExtent;
    if (index) {
      range = rangeOf(*index, kernel);
      pastExtent = rangeOfDifference(*index, {checked.extent, Sizes(kernel.loops.size())}, kernel);
    }
    if (kernel.rangeOf(checked.extent).highest <= 0 || range.highest < 0 || pastExtent.lowest >= 0)
      return false;
    if (range.lowest >= 0 && pastExtent.highest < 0)
      access.affine = addScaled(access.affine, *index, checked.stride);
    else
      kept.push_back(checked);
  }
  access.checked = std::move(kept);
  return true;
}

std::optional<Instruction> foldIndexArithmetic(ScalarOp op, const Affine &a, const Affine &b,
                                               const SymbolicKernel &kernel) {
  if (op == ScalarOp::Less || op == ScalarOp::LessEqual) {
    ValueRange difference = rangeOfDifference(a, b, kernel);
    int64_t limit = op == ScalarOp::Less ? 0 : 1;
    if (difference.highest < limit || difference.lowest >= limit)
      return constantOf(Scalar::fromInteger(ElementType::Bool, difference.highest < limit ? 1 : 0));
    return std::nullopt;
  }
  bool adds = op == ScalarOp::Add || op == ScalarOp::Sub;
  bool scales = op == ScalarOp::Mul && (isFixed(a) || isFixed(b));
  if ((!adds && !scales) || !canCombine(a, b, kernel))
    return std::nullopt;
  Affine result =
      adds ? addScaled(a, b, op == ScalarOp::Add ? 1 : -1)
           : addScaled({0, Sizes(kernel.loops.size())}, isFixed(a) ? b : a, (isFixed(a) ? a : b).offset);
  return Instruction{.kind = Instruction::Index, .type = ElementType::I64, .access = {.affine = result}};
}

/// Replaces `apply` by a constant or an index where it is one.
void foldApply(Instruction &apply, const SymbolicKernel &kernel) {
  llvm::SmallVector<Scalar, 3> constants;
  for (int argument : apply.arguments)
    if (kernel.instructions[argument].kind == Instruction::Constant)
      constants.push_back(kernel.instructions[argument].constant);
  if (constants.size() == apply.arguments.size()) {
    apply = constantOf(evaluateScalarOp(apply.op, apply.type, constants));
    return;
  }
  std::optional<Affine> a = affineOf(kernel.instructions[apply.arguments.front()], kernel);
  std::optional<Affine> b = affineOf(kernel.instructions[apply.arguments.back()], kernel);
  if (a && b)
    apply = foldIndexArithmetic(apply.op, *a, *b, kernel).value_or(apply);
}

void foldIndex(Instruction &index, const Kernel &kernel) {
  for (auto [stride, extent] : llvm::zip_equal(index.access.affine.strides, kernel.loops))
    if (extent == 1)
      stride = 0;
  if (isFixed(index.access.affine) && index.access.affine.offset.isConstant())
    index = constantOf(Scalar::fromInteger(ElementType::I64, index.access.affine.offset.value()));
}

/// The argument that `apply` always equals, if any.
std::optional<int> passedThrough(const Instruction &apply, const Kernel &kernel) {
  const Instruction &first = kernel.instructions[apply.arguments[0]];
  if (apply.op == ScalarOp::Cast && first.type == apply.type)
    return apply.arguments[0];
  if (apply.op == ScalarOp::Select && first.kind == Instruction::Constant)
    return apply.arguments[first.constant.integer != 0 ? 1 : 2];
  if (apply.type == ElementType::Bool && (apply.op == ScalarOp::And || apply.op == ScalarOp::Or))
    for (int side : {0, 1}) {
      const Instruction &known = kernel.instructions[apply.arguments[side]];
      if (known.kind == Instruction::Constant)
        return apply.arguments[(known.constant.integer != 0) == (apply.op == ScalarOp::Or) ? side : 1 - side];
    }
  return std::nullopt;
}

/// Leaves the instructions that it bypasses in place, unused.
void foldValues(SymbolicKernel &kernel) {
  std::vector<int> newIds;
  llvm::StringMap<int> firstWithKey;
  for (Instruction &instruction : kernel.instructions) {
    renumber(instruction, newIds);
    if (instruction.kind == Instruction::Load && !foldChecks(instruction.access, kernel))
      instruction = constantOf(Scalar::fromInteger(instruction.type, 0));
    if (instruction.kind == Instruction::Apply)
      foldApply(instruction, kernel);
    if (instruction.kind == Instruction::Index)
      foldIndex(instruction, kernel);

    int id = static_cast<int>(newIds.size());
    if (instruction.kind == Instruction::Apply)
      id = passedThrough(instruction, kernel).value_or(id);
    if (instruction.kind != Instruction::Reduce)
      id = firstWithKey.try_emplace(keyOf(instruction), id).first->second;
    newIds.push_back(id);
  }
  for (Stage &stage : kernel.stages) {
    renumber(stage, newIds);
    std::vector<Store> reached;
    for (Store &store : stage.stores)
      if (foldChecks(store.access, kernel))
        reached.push_back(store);
    stage.stores = std::move(reached);
  }
}

void removeUnused(Kernel &kernel) {
  llvm::BitVector used(kernel.instructions.size());
  for (Stage &stage : llvm::reverse(kernel.stages)) {
    llvm::erase_if(stage.reductions, [&](int reduction) { return !used[reduction]; });
    used |= neededBy(stage, kernel);
  }
  std::erase_if(kernel.stages,
                [](const Stage &stage) { return stage.reductions.empty() && stage.stores.empty(); });

  std::vector<int> newIds(used.size());
  std::vector<Instruction> kept;
  for (unsigned id : used.set_bits()) {
    newIds[id] = static_cast<int>(kept.size());
    renumber(kept.emplace_back(std::move(kernel.instructions[id])), newIds);
  }
  kernel.instructions = std::move(kept);
  for (Stage &stage : kernel.stages)
    renumber(stage, newIds);
}

//===--- Loops ---===//

void removeEmptyStages(Kernel &kernel) {
  if (llvm::is_contained(llvm::ArrayRef(kernel.loops).take_front(kernel.parallelCount), 0))
    kernel.stages.clear();
  for (Stage &stage : kernel.stages) {
    if (llvm::none_of(stage.loops, [&](int loop) { return kernel.loops[loop] == 0; }))
      continue;
    for (int id : stage.reductions) {
      Instruction &reduce = kernel.instructions[id];
      reduce = constantOf(isArgReduction(reduce.reduction) ? Scalar::fromInteger(reduce.type, 0)
                                                           : Scalar::identity(reduce.reduction, reduce.type));
    }
    stage = {};
  }
}

void removeLoop(Kernel &kernel, int loop) {
  kernel.loops.erase(kernel.loops.begin() + loop);
  if (loop < kernel.parallelCount)
    --kernel.parallelCount;
  forEachAccess(kernel, [&](Access &access) { access.affine.strides.erase(&access.affine.strides[loop]); });
  for (Stage &stage : kernel.stages) {
    llvm::erase(stage.loops, loop);
    for (int &other : stage.loops)
      if (other > loop)
        --other;
  }
}

/// An extent that is not a constant is at least 1, so one that is never more is 1.
void fixShortLoops(SymbolicKernel &kernel) {
  for (Size &extent : kernel.loops)
    if (!extent.isConstant() && kernel.rangeOf(extent).highest <= 1)
      extent = 1;
}

void removeTrivialLoops(Kernel &kernel) {
  for (int loop = static_cast<int>(kernel.loops.size()) - 1; loop >= 0; --loop) {
    bool runs = llvm::any_of(kernel.stages, [&](const Stage &stage) {
      return loop < kernel.parallelCount || llvm::is_contained(stage.loops, loop);
    });
    if (!runs || kernel.loops[loop] == 1)
      removeLoop(kernel, loop);
  }
}

bool canMerge(SymbolicKernel &kernel, int outer, int inner) {
  if (outer == inner || (outer < kernel.parallelCount) != (inner < kernel.parallelCount))
    return false;
  for (const Stage &stage : kernel.stages) {
    const int *outerPlace = llvm::find(stage.loops, outer);
    const int *innerPlace = llvm::find(stage.loops, inner);
    bool runs = outerPlace != stage.loops.end();
    if (runs != (innerPlace != stage.loops.end()))
      return false;
    if (runs && innerPlace - outerPlace != 1 && countsPositions(stage, kernel))
      return false;
  }
  bool contiguous = true;
  forEachAccess(kernel, [&](const Access &access) {
    const Size &stride = access.affine.strides[inner];
    Size span = stride * kernel.loops[inner];
    contiguous = contiguous && kernel.rangeOf(span).fitsIn(62) && access.affine.strides[outer] == span;
  });
  return contiguous;
}

bool mergeTwoLoops(SymbolicKernel &kernel) {
  int count = static_cast<int>(kernel.loops.size());
  for (int outer = 0; outer < count; ++outer)
    for (int inner = 0; inner < count; ++inner)
      if (canMerge(kernel, outer, inner)) {
        kernel.loops[inner] *= kernel.loops[outer];
        removeLoop(kernel, outer);
        return true;
      }
  return false;
}

} // namespace

SymbolicKernel simplifyKernel(SymbolicKernel kernel) {
  fixShortLoops(kernel);
  removeEmptyStages(kernel);
  foldValues(kernel);
  removeUnused(kernel);
  removeTrivialLoops(kernel);
  while (mergeTwoLoops(kernel)) {
  }
  return kernel;
}

} // namespace allot::plan
