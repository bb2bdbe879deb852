#include "codegen/cpu/KernelArguments.h"

namespace allot::cpu {

KernelArguments::KernelArguments(Builder &builder, const plan::SymbolicKernel &kernel,
                                 llvm::Value *operandArray, llvm::Value *symbolArray)
    : builder(builder) {
  auto loadAll = [&](llvm::Value *array, llvm::Type *type, size_t count) {
    llvm::SmallVector<llvm::Value *> values;
    for (size_t position = 0; position < count; ++position)
      values.push_back(builder.CreateLoad(type, builder.CreateConstGEP1_64(type, array, position)));
    return values;
  };
  operands = loadAll(operandArray, builder.getPtrTy(), kernel.operands.size());
  symbols = loadAll(symbolArray, builder.getInt64Ty(), kernel.symbolLimits.size());
}

llvm::Value *KernelArguments::valueOf(const plan::Size &size) const {
  llvm::Value *sum = builder.getInt64(size.constant());
  for (const plan::Size::Term &term : size.terms()) {
    llvm::Value *product = builder.getInt64(term.coefficient);
    for (plan::Size::Symbol symbol : term.symbols)
      product = builder.CreateMul(symbols[plan::positionOf(symbol)], product);
    sum = builder.CreateAdd(product, sum);
  }
  return sum;
}

Linear KernelArguments::linearOf(const plan::Affine &affine) const {
  Linear linear;
  if (affine.offset.isConstant())
    linear.offset = affine.offset.value();
  else
    linear.varyingOffset = valueOf(affine.offset);
  for (auto [loop, stride] : llvm::enumerate(affine.strides)) {
    linear.strides.push_back(stride.isConstant() ? stride.value() : 0);
    if (!stride.isConstant())
      linear.varyingStrides.emplace_back(loop, valueOf(stride));
  }
  return linear;
}

} // namespace allot::cpu
