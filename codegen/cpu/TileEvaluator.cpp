#include "codegen/cpu/TileEvaluator.h"

#include "codegen/cpu/Arithmetic.h"
#include "codegen/kernel/KernelAnalysis.h"

namespace allot::cpu {

using plan::Instruction;

/// Whether `index` is an `Index` whose values fit in 32 bits.
static bool isNarrow(const Instruction &index, const plan::SymbolicKernel &kernel) {
  if (index.kind != Instruction::Index)
    return false;
  plan::ValueRange range = plan::rangeOf(index.access.affine, kernel);
  return llvm::isInt<32>(range.lowest) && llvm::isInt<32>(range.highest);
}

static bool isStored(int operand, const plan::Kernel &kernel) {
  return llvm::any_of(kernel.stages, [&](const plan::Stage &stage) {
    return llvm::any_of(stage.stores,
                        [&](const plan::Store &store) { return store.access.operand == operand; });
  });
}

void TileEvaluator::run(const plan::Stage &stage, Lookahead ahead) {
  lookahead = ahead;
  llvm::BitVector needed = plan::neededBy(stage, kernel);
  for (unsigned id : needed.set_bits())
    if (kernel.instructions[id].kind != Instruction::Reduce)
      values[id] = evaluate(kernel.instructions[id]);
  for (const plan::Store &each : stage.stores)
    store(each);
}

TileValue TileEvaluator::evaluate(const Instruction &instruction) {
  if (instruction.kind == Instruction::Constant)
    return {emitConstant(builder, instruction.constant)};
  if (instruction.kind == Instruction::Index) {
    // Vectors of narrow indices let LLVM compare and convert twice as many at once.
    Linear linear = kernelArguments.linearOf(instruction.access.affine);
    bool narrow = tile.shapeOf(linear) != 0 && isNarrow(instruction, kernel);
    TileValue index = tile.evaluate(builder, linear, builder.getIntNTy(narrow ? 32 : 64));
    return {emitCast(builder, index.value, narrow ? ElementType::I32 : ElementType::I64, ElementType::I64),
            index.shape};
  }
  if (instruction.kind == Instruction::Load) {
    TileValue loaded = memory.load(tile, addressOf(instruction.access));
    if (instruction.type == ElementType::Bool)
      loaded.value = builder.CreateIsNotNull(loaded.value);
    return loaded;
  }

  ElementType type = kernel.instructions[instruction.arguments.back()].type;
  llvm::SmallVector<TileValue, 3> arguments;
  for (int argument : instruction.arguments)
    arguments.push_back(values[argument]);
  if (instruction.op == ScalarOp::Cast)
    return {emitCast(builder, arguments[0].value, type, instruction.type), arguments[0].shape};
  return apply(instruction.op, type, arguments);
}

TileValue TileEvaluator::apply(ScalarOp op, ElementType type, llvm::ArrayRef<TileValue> arguments) {
  LoopSet shape = 0;
  for (TileValue argument : arguments)
    shape |= argument.shape;
  llvm::SmallVector<llvm::Value *, 3> vectors;
  for (TileValue argument : arguments)
    vectors.push_back(tile.broadcast(builder, argument, shape));
  return {emitOp(builder, op, type, vectors), shape};
}

TileValue TileEvaluator::isInRange(const plan::CheckedIndex &checked) {
  TileValue index = values[checked.index];
  llvm::Value *extent = kernelArguments.valueOf(checked.extent);
  if (index.shape != 0 && kernel.rangeOf(checked.extent).fitsIn(31) &&
      isNarrow(kernel.instructions[checked.index], kernel)) {
    index.value = emitCast(builder, index.value, ElementType::I64, ElementType::I32);
    extent = builder.CreateTrunc(extent, builder.getInt32Ty());
  }
  return {builder.CreateICmpULT(index.value, tile.broadcast(builder, {extent}, index.shape)), index.shape};
}

Address TileEvaluator::addressOf(const plan::Access &access) {
  Address address{.base = kernelArguments.operand(access.operand),
                  .type = memoryType(builder, kernel.operands[access.operand].type),
                  .readOnly = !isStored(access.operand, kernel)};
  plan::Affine affine = access.affine;
  for (const plan::CheckedIndex &checked : access.checked) {
    address.inRange = tile.intersect(builder, address.inRange, isInRange(checked));
    const Instruction &index = kernel.instructions[checked.index];
    if (isNarrow(index, kernel) && kernel.rangeOf(checked.stride).fitsIn(31)) {
      affine = plan::addScaled(affine, index.access.affine, checked.stride);
    } else if (checked.stride != 0) {
      TileValue term = apply(ScalarOp::Mul, ElementType::I64,
                             {values[checked.index], {kernelArguments.valueOf(checked.stride)}});
      address.computed = address.computed.value == nullptr
                             ? term
                             : apply(ScalarOp::Add, ElementType::I64, {address.computed, term});
    }
  }
  address.linear = kernelArguments.linearOf(affine);
  if (lookahead.distance != 0)
    address.lookahead = lookahead.distance * address.linear.strides[lookahead.loop];
  return address;
}

void TileEvaluator::store(const plan::Store &store) {
  Address address = addressOf(store.access);
  ElementType type = kernel.instructions[store.value].type;
  TileValue value = values[store.value];
  if (store.accumulate)
    value = apply(ScalarOp::Add, type, {memory.load(tile, address), value});
  if (type == ElementType::Bool)
    value.value = emitCast(builder, value.value, type, ElementType::U8);
  memory.store(tile, address, value);
}

} // namespace allot::cpu
