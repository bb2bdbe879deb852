#include "runtime/cuda/TileKernel.h"

#include "runtime/cuda/Instructions.h"

#include <llvm/ADT/STLExtras.h>

namespace allot::cuda {

using enum ElementType;
using plan::Instruction;

TileKernel::TileKernel(TileExtents extents, llvm::ArrayRef<TileAxis> reduced) {
  for (TileAxis axis : {BatchAxis, GroupAxis, MemberAxis, RowAxis, ColumnAxis})
    if (!llvm::is_contained(reduced, axis))
      axes.push_back(axis);
  kernel.parallelCount = static_cast<int>(axes.size());
  llvm::append_range(axes, reduced);
  for (TileAxis axis : axes)
    kernel.loops.push_back(extents[axis]);
  beginStage();
}

plan::Affine TileKernel::affineOf(int64_t offset, TileExtents strides) const {
  plan::Affine affine{offset};
  for (TileAxis axis : axes)
    affine.strides.push_back(strides[axis]);
  return affine;
}

plan::Access TileKernel::accessOf(const TileTensor &tensor) {
  int operand = static_cast<int>(llvm::find(operands, tensor.base) - operands.begin());
  if (std::cmp_equal(operand, operands.size())) {
    operands.push_back(tensor.base);
    kernel.operands.push_back({{.index = operand}, tensor.type});
  }
  return {operand, affineOf(tensor.offset, tensor.strides)};
}

int TileKernel::real(float value) {
  return append(kernel, {.kind = Instruction::Constant, .constant = Scalar::fromReal(F32, value)});
}

int TileKernel::integer(ElementType type, int64_t value) {
  return append(kernel,
                {.kind = Instruction::Constant, .type = type, .constant = Scalar::fromInteger(type, value)});
}

int TileKernel::index(int64_t offset, TileExtents strides) {
  return append(kernel,
                {.kind = Instruction::Index, .type = I64, .access = {.affine = affineOf(offset, strides)}});
}

int TileKernel::load(plan::Access access) {
  ElementType type = kernel.operands[access.operand].type;
  int value = append(kernel, {.kind = Instruction::Load, .type = type, .access = std::move(access)});
  return type == BF16 ? cast(value, F32) : value;
}

int TileKernel::load(const TileTensor &tensor) { return load(accessOf(tensor)); }

int TileKernel::loadColumns(const TileTensor &tensor, int64_t width) {
  TileTensor rows = tensor;
  rows.strides[ColumnAxis] = 0;
  plan::Access access = accessOf(rows);
  access.checked = {{index(0, {0, 0, 0, 0, 1}), width, tensor.strides[ColumnAxis]}};
  return load(std::move(access));
}

int TileKernel::compute(ScalarOp op, llvm::SmallVector<int, 3> arguments) {
  ElementType type = isComparison(op) ? Bool : kernel.instructions[arguments.back()].type;
  return apply(kernel, op, type, std::move(arguments));
}

int TileKernel::cast(int value, ElementType type) {
  return kernel.instructions[value].type == type ? value : apply(kernel, ScalarOp::Cast, type, {value});
}

void TileKernel::beginStage(bool loops) {
  plan::Stage &stage = kernel.stages.emplace_back();
  for (int loop = kernel.parallelCount; loops && loop < TileAxisCount; ++loop)
    stage.loops.push_back(loop);
}

int TileKernel::reduce(ReduceKind kind, int value) {
  return kernel.stages.back().reductions.emplace_back(
      append(kernel, {.kind = Instruction::Reduce, .reduction = kind, .arguments = {value}}));
}

void TileKernel::store(const TileTensor &tensor, int value, std::optional<int> condition) {
  plan::Access access = accessOf(tensor);
  // A store is skipped where a checked index is out of range.
  if (condition)
    access.checked = {{cast(compute(ScalarOp::Not, {*condition}), I64), 1, 0}};
  kernel.stages.back().stores.push_back({std::move(access), cast(value, tensor.type)});
}

Status TileKernel::addTo(const PrepareContext &context) const {
  return context.kernels.add(kernel, operands, context.scratch, context.launch);
}

Status addTileCopy(const TileTensor &from, const TileTensor &to, TileExtents extents, int64_t width,
                   const PrepareContext &context) {
  TileKernel kernel(extents);
  kernel.store(to, width < extents[ColumnAxis] ? kernel.loadColumns(from, width) : kernel.load(from));
  return kernel.addTo(context);
}

Status addTileZeros(const TileTensor &tensor, TileExtents extents, const PrepareContext &context) {
  TileKernel kernel(extents);
  kernel.store(tensor, kernel.real(0));
  return kernel.addTo(context);
}

Status addTileSum(const TileTensor &terms, const TileTensor &sums, TileExtents extents,
                  const PrepareContext &context) {
  llvm::SmallVector<TileAxis> reduced;
  for (TileAxis axis : {BatchAxis, GroupAxis, MemberAxis, RowAxis, ColumnAxis})
    if (sums.strides[axis] == 0 && extents[axis] > 1)
      reduced.push_back(axis);
  TileKernel kernel(extents, reduced);
  int term = kernel.load(terms);
  if (!reduced.empty()) {
    term = kernel.reduce(ReduceKind::Sum, term);
    kernel.beginStage(/*loops=*/false);
  }
  kernel.store(sums, kernel.compute(ScalarOp::Add, {kernel.load(sums), term}));
  return kernel.addTo(context);
}

} // namespace allot::cuda
