#include "codegen/cuda/Pass.h"

#include <llvm/ADT/STLExtras.h>

namespace allot::cuda {

plan::Affine affinePartOf(const plan::Access &access, const Kernel &kernel) {
  plan::Affine affine = access.affine;
  for (const plan::CheckedIndex &checked : access.checked)
    if (const plan::Instruction &index = kernel.instructions[checked.index];
        index.kind == plan::Instruction::Index)
      affine = plan::addScaled(affine, index.access.affine, checked.stride);
  return affine;
}

bool isVector(const AccessAnalysis &analysis, const plan::Access &access, const Walk &walk) {
  int loop = walk.loops.back();
  for (const plan::CheckedIndex &checked : access.checked) {
    bool isComputed = analysis.kernel.instructions[checked.index].kind != plan::Instruction::Index;
    if (analysis.loopsOf(checked.index)[loop] || (isComputed && !isMultiple(checked.stride, walk.width)))
      return false;
  }
  plan::Affine position = affinePartOf(access, analysis.kernel);
  if (walk.rowStart)
    position = plan::addScaled(position, *walk.rowStart, -1);
  for (auto [other, stride] : llvm::enumerate(position.strides))
    if (std::cmp_equal(other, loop) ? stride != 1 : !isMultiple(stride, walk.width))
      return false;
  return isMultiple(position.offset, walk.width);
}

int workOf(const plan::Instruction &instruction) {
  if (instruction.kind != plan::Instruction::Apply)
    return instruction.kind == plan::Instruction::Load
               ? 2 + (2 * static_cast<int>(instruction.access.checked.size()))
               : 0;
  using enum ScalarOp;
  if (!llvm::is_contained({Exp, Log, Sqrt, Tanh, Erf, Sin, Cos, Sigmoid, Log1p, Div, Rem, Pow},
                          instruction.op))
    return 1;
  return instruction.type == ElementType::F64 ? 40 : 10;
}

Count stepsOf(const Walk &walk, const Kernel &kernel, size_t firstLoop) {
  Count steps = 1;
  for (int loop : llvm::drop_begin(walk.loops, firstLoop))
    steps = steps * divideCeil(Count(kernel.loops[loop], kernel), loop == walk.loops.back() ? walk.width : 1);
  return steps;
}

Count stepsPerPiece(const Pieces &pieces, const Walk &walk, const Kernel &kernel) {
  Count steps = stepsOf(walk, kernel);
  return steps.isConstant() ? pieces.steps : divideCeil(steps, pieces.count * pieces.unit) * pieces.unit;
}

Count teamsPerPiece(const Teams &teams, int64_t blockThreads, const Kernel &kernel) {
  int64_t unit = teams.lanes == 1 ? 1 : blockThreads / teams.lanes;
  return divideCeil(stepsOf(teams.points, kernel), unit) * unit;
}

Count tileCount(const Tiles::Side &side, const Kernel &kernel) {
  return divideCeil(Count(kernel.loops[side.loop], kernel), side.size);
}

Count warpCount(const Owners &owners, const Kernel &kernel) {
  return stepsOf(owners.groups, kernel) * divideCeil(stepsOf(owners.columns, kernel), warpThreads) *
         (owners.pieces.count * owners.buckets);
}

Count blockCount(const Pass &pass) {
  const Kernel &kernel = pass.kernel;
  if (const auto *tiles = std::get_if<Tiles>(&pass.mapping))
    return stepsOf(tiles->others, kernel) * tileCount(tiles->read, kernel) *
           tileCount(tiles->written, kernel);
  if (const auto *owners = std::get_if<Owners>(&pass.mapping))
    return divideCeil(warpCount(*owners, kernel), pass.blockThreads / warpThreads);
  const auto &teams = std::get<Teams>(pass.mapping);
  return divideCeil(teamsPerPiece(teams, pass.blockThreads, kernel) * teams.pieces.count,
                    pass.blockThreads / teams.lanes);
}

} // namespace allot::cuda
