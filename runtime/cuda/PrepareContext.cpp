#include "runtime/cuda/PrepareContext.h"

#include "ir/plan/Views.h"
#include "runtime/cuda/Instructions.h"

namespace allot::cuda {

Status PrepareContext::addKernel(const plan::Kernel &kernel) const {
  std::vector<void *> operands;
  for (const plan::KernelOperand &operand : kernel.operands)
    operands.push_back(addressOf(operand.buffer));
  return kernels.add(kernel, std::move(operands), scratch, launch);
}

Status PrepareContext::addEpilogue(const plan::Epilogue &epilogue, const plan::View &result,
                                   int64_t width) const {
  if (!epilogue.bias && !epilogue.relu)
    return {};
  using plan::Instruction;
  ElementType type = typeOf(result);
  plan::Kernel kernel{.loops = {plan::elementCount(result.extents) / width, width}, .parallelCount = 2};
  auto load = [&](const plan::View &view, int64_t rowStride) {
    plan::Access access{static_cast<int>(kernel.operands.size()), {view.offset, {rowStride, 1}}};
    kernel.operands.push_back({view.buffer, type});
    return apply(kernel, ScalarOp::Cast, ElementType::F32,
                 {append(kernel, {.kind = Instruction::Load, .type = type, .access = access})});
  };
  int value = load(result, width);
  if (epilogue.bias)
    value = apply(kernel, ScalarOp::Add, ElementType::F32, {value, load(*epilogue.bias, 0)});
  if (epilogue.relu)
    value = apply(kernel, ScalarOp::Max, ElementType::F32,
                  {value, append(kernel, {.kind = Instruction::Constant})});
  value = apply(kernel, ScalarOp::Cast, type, {value});
  kernel.stages = {{.stores = {{.access = kernel.instructions.front().access, .value = value}}}};
  return addKernel(kernel);
}

} // namespace allot::cuda
