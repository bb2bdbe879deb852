#include "tests/support/KernelBuilder.h"

namespace allot::test {

using plan::Instruction;

KernelBuilder::KernelBuilder(const SizeList &parallelExtents, const SizeList &stageExtents) {
  result.kernel.parallelCount = static_cast<int>(parallelExtents.size());
  result.kernel.loops.append(parallelExtents.begin(), parallelExtents.end());
  result.kernel.loops.append(stageExtents.begin(), stageExtents.end());
}

int KernelBuilder::operand(ElementType type) {
  std::vector<Scalar> contents;
  for (int value = -8; value <= 8; ++value)
    contents.push_back(isFloat(type)
                           ? Scalar::fromReal(type, value / 2.0)
                           : Scalar::fromInteger(type, type == ElementType::Bool ? value % 2 : value));
  return operand(type, std::move(contents));
}

int KernelBuilder::operand(ElementType type, std::vector<Scalar> contents) {
  int position = static_cast<int>(result.contents.size());
  result.kernel.operands.push_back({.buffer = {.index = position}, .type = type});
  result.contents.push_back(std::move(contents));
  return position;
}

int KernelBuilder::indexOperand(int64_t lowest, int64_t highest) {
  std::vector<Scalar> contents;
  for (int64_t value = lowest; value <= highest; ++value)
    contents.push_back(Scalar::fromInteger(ElementType::I64, value));
  return operand(ElementType::I64, std::move(contents));
}

plan::Access KernelBuilder::at(int operand, const SizeList &strides, const plan::Size &offset,
                               llvm::ArrayRef<plan::CheckedIndex> checked) const {
  plan::Access access{.operand = operand,
                      .affine = {offset, {strides.begin(), strides.end()}},
                      .checked = {checked.begin(), checked.end()}};
  access.affine.strides.resize(result.kernel.loops.size());
  return access;
}

int KernelBuilder::add(Instruction instruction) {
  result.kernel.instructions.push_back(std::move(instruction));
  return static_cast<int>(result.kernel.instructions.size()) - 1;
}

int KernelBuilder::constant(Scalar value) {
  return add({.kind = Instruction::Constant, .type = value.type, .constant = value});
}

int KernelBuilder::index(const SizeList &strides, const plan::Size &offset) {
  return add({.kind = Instruction::Index, .type = ElementType::I64, .access = at(0, strides, offset)});
}

int KernelBuilder::load(const plan::Access &access) {
  return add(
      {.kind = Instruction::Load, .type = result.kernel.operands[access.operand].type, .access = access});
}

int KernelBuilder::apply(ScalarOp op, llvm::ArrayRef<int> arguments) {
  return add({.kind = Instruction::Apply,
              .type = isComparison(op) ? ElementType::Bool : typeOf(arguments.back()),
              .op = op,
              .arguments = {arguments.begin(), arguments.end()}});
}

int KernelBuilder::cast(int value, ElementType type) {
  return add({.kind = Instruction::Apply, .type = type, .op = ScalarOp::Cast, .arguments = {value}});
}

void KernelBuilder::stage(llvm::ArrayRef<int> loops) {
  result.kernel.stages.push_back({.loops = {loops.begin(), loops.end()}});
}

int KernelBuilder::reduce(ReduceKind kind, int value) {
  int id = add({.kind = Instruction::Reduce,
                .type = isArgReduction(kind) ? ElementType::I32 : typeOf(value),
                .reduction = kind,
                .arguments = {value}});
  result.kernel.stages.back().reductions.push_back(id);
  return id;
}

void KernelBuilder::store(const plan::Access &access, int value, bool accumulate) {
  result.kernel.stages.back().stores.push_back({access, value, accumulate});
}

KernelCase KernelBuilder::finish(std::string name, double tolerance) {
  result.name = std::move(name);
  result.tolerance = tolerance;
  return std::move(result);
}

} // namespace allot::test
