#include "codegen/kernel/AccessAnalysis.h"

#include <llvm/ADT/STLExtras.h>

#include <cmath>

namespace allot::plan {
namespace {

ValueRange rangeOfType(ElementType type) {
  if (type == ElementType::I32)
    return {INT32_MIN, INT32_MAX};
  if (type == ElementType::U8 || type == ElementType::Bool)
    return {0, type == ElementType::U8 ? UINT8_MAX : 1};
  return {};
}

/// The range of a function that is monotonic in each argument: any, if it may wrap around.
template <class Function> ValueRange overCorners(ValueRange a, ValueRange b, Function function) {
  auto at = [&](__int128_t x, __int128_t y) { return function(x, y); };
  auto [lowest, highest] = std::minmax<__int128_t>(
      {at(a.lowest, b.lowest), at(a.lowest, b.highest), at(a.highest, b.lowest), at(a.highest, b.highest)});
  if (lowest < INT64_MIN || highest > INT64_MAX)
    return {};
  return {static_cast<int64_t>(lowest), static_cast<int64_t>(highest)};
}

/// The range of an I64 result, from those of the last two arguments.
ValueRange rangeAfter(ScalarOp op, ValueRange a, ValueRange b) {
  switch (op) {
  case ScalarOp::Add:
    return overCorners(a, b, std::plus<>());
  case ScalarOp::Sub:
    return overCorners(a, b, std::minus<>());
  case ScalarOp::Mul:
    return overCorners(a, b, std::multiplies<>());
  case ScalarOp::Div:
    return b.lowest > 0 ? overCorners(a, b, std::divides<>()) : ValueRange();
  case ScalarOp::Rem:
    return b.lowest > 0 ? ValueRange{a.lowest < 0 ? 1 - b.highest : 0, b.highest - 1} : ValueRange();
  case ScalarOp::Max:
    return {std::max(a.lowest, b.lowest), std::max(a.highest, b.highest)};
  case ScalarOp::Min:
    return {std::min(a.lowest, b.lowest), std::min(a.highest, b.highest)};
  case ScalarOp::Select:
    return {std::min(a.lowest, b.lowest), std::max(a.highest, b.highest)};
  case ScalarOp::Cast:
    return b;
  case ScalarOp::And:
    return b.lowest >= 0 ? ValueRange{0, b.highest} : ValueRange();
  case ScalarOp::ShiftRight:
    return b.lowest > 0 && b.highest < 64 ? ValueRange{0, INT64_MAX >> (b.lowest - 1)} : ValueRange();
  default:
    return {};
  }
}

} // namespace

AccessAnalysis::AccessAnalysis(const SymbolicKernel &kernel) : kernel(kernel) {
  for (const Instruction &instruction : kernel.instructions) {
    Value value{setOf({}), rangeOfType(instruction.type), llvm::SmallVector<double, 6>(kernel.loops.size())};
    if (instruction.kind == Instruction::Apply) {
      value = describeApply(instruction);
    } else if (instruction.kind == Instruction::Reduce) {
      value.loops.set(0, kernel.parallelCount);
    } else if (instruction.kind != Instruction::Constant) {
      value.loops = loopsOf(instruction.access);
      value.slopes = slopesOf(instruction.access);
    } else if (!isFloat(instruction.type)) {
      value.range = {instruction.constant.integer, instruction.constant.integer};
    }
    if (instruction.kind == Instruction::Index)
      value.range = plan::rangeOf(instruction.access.affine, kernel);
    values.push_back(std::move(value));
  }
}

AccessAnalysis::Value AccessAnalysis::describeApply(const Instruction &apply) const {
  Value value{setOf({}), rangeOfType(apply.type), llvm::SmallVector<double, 6>(kernel.loops.size())};
  size_t count = apply.arguments.size();
  ValueRange a = rangeOf(apply.arguments[count > 1 ? count - 2 : 0]);
  ValueRange b = rangeOf(apply.arguments.back());
  if (apply.type == ElementType::I64)
    value.range = rangeAfter(apply.op, a, b);

  double scale = 1;
  if (apply.op == ScalarOp::Mul && (a.lowest == a.highest || b.lowest == b.highest))
    scale = std::fabs(static_cast<double>(a.lowest == a.highest ? a.lowest : b.lowest));
  if (apply.op == ScalarOp::Div && b.lowest > 0)
    scale /= static_cast<double>(b.lowest);
  for (int argument : apply.arguments) {
    value.loops |= loopsOf(argument);
    for (auto [slope, part] : llvm::zip_equal(value.slopes, values[argument].slopes))
      slope = std::max(slope, part * scale);
  }
  return value;
}

int64_t AccessAnalysis::pointCount(llvm::ArrayRef<int> loops) const {
  int64_t count = 1;
  for (int loop : loops)
    count *= extent(loop);
  return count;
}

LoopSet AccessAnalysis::setOf(llvm::ArrayRef<int> loops) const {
  LoopSet set(kernel.loops.size());
  for (int loop : loops)
    set.set(loop);
  return set;
}

LoopSet AccessAnalysis::loopsOf(const Access &access) const {
  LoopSet loops = setOf({});
  for (auto [loop, stride] : llvm::enumerate(access.affine.strides))
    loops[loop] = stride != 0;
  for (const CheckedIndex &checked : access.checked)
    loops |= loopsOf(checked.index);
  return loops;
}

double AccessAnalysis::magnitudeOf(const Size &size) const {
  ValueRange range = kernel.rangeOf(size);
  return std::max(-static_cast<double>(range.lowest), static_cast<double>(range.highest));
}

llvm::SmallVector<double, 6> AccessAnalysis::slopesOf(const Access &access) const {
  llvm::SmallVector<double, 6> slopes;
  for (const Size &stride : access.affine.strides)
    slopes.push_back(magnitudeOf(stride));
  for (const CheckedIndex &checked : access.checked)
    for (auto [slope, part] : llvm::zip_equal(slopes, values[checked.index].slopes))
      slope += part * magnitudeOf(checked.stride);
  return slopes;
}

std::vector<Stream> AccessAnalysis::streamsOf(llvm::ArrayRef<Stage> stages) const {
  std::vector<Stream> streams;
  auto add = [&](const Access &access, int load) {
    Stream stream{&access, load, loopsOf(access), setOf({}), setOf({}), slopesOf(access)};
    for (const CheckedIndex &checked : access.checked)
      (kernel.instructions[checked.index].kind == Instruction::Index ? stream.guarded : stream.computed) |=
          loopsOf(checked.index);
    for (int loop : stream.loops.set_bits())
      stream.elements *= static_cast<double>(extent(loop));
    stream.bytes = stream.elements * static_cast<double>(sizeInBytes(kernel.operands[access.operand].type));
    streams.push_back(std::move(stream));
  };
  llvm::BitVector needed(kernel.instructions.size());
  for (const Stage &stage : stages) {
    needed |= neededBy(stage, kernel);
    for (const Store &store : stage.stores)
      add(store.access, -1);
  }
  for (unsigned id : needed.set_bits())
    if (kernel.instructions[id].kind == Instruction::Load)
      add(kernel.instructions[id].access, static_cast<int>(id));
  llvm::stable_sort(streams, [](const Stream &a, const Stream &b) { return a.bytes > b.bytes; });
  return streams;
}

} // namespace allot::plan
