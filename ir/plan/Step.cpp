#include "ir/plan/Step.h"

#include <llvm/ADT/STLExtras.h>

#include <array>

namespace allot::plan {
namespace {

using BufferVisitor = llvm::function_ref<void(BufferId, BufferUse)>;
using SizeVisitor = llvm::function_ref<void(Size &)>;

void visitBuffers(const Kernel &kernel, BufferVisitor visit) {
  std::vector<bool> read(kernel.operands.size()), written(kernel.operands.size());
  for (const Instruction &instruction : kernel.instructions)
    if (instruction.kind == Instruction::Load)
      read[instruction.access.operand] = true;
  for (const Stage &stage : kernel.stages)
    for (const Store &store : stage.stores)
      written[store.access.operand] = true;
  for (size_t i = 0; i < kernel.operands.size(); ++i) {
    if (read[i])
      visit(kernel.operands[i].buffer, BufferUse::Read);
    if (written[i])
      visit(kernel.operands[i].buffer, BufferUse::Write);
  }
}

void visitCall(std::array<const View *, 3> views, const View &result, const Epilogue &epilogue,
               BufferVisitor visit) {
  for (const View *view : views)
    visit(view->buffer, view == &result ? BufferUse::Write : BufferUse::Read);
  if (epilogue.bias)
    visit(epilogue.bias->buffer, BufferUse::Read);
}

void visitBuffers(const Matmul &call, BufferVisitor visit) {
  visitCall({&call.lhs, &call.rhs, &call.result}, call.result, call.epilogue, visit);
  if (call.preActivation)
    visit(call.preActivation->buffer, call.gelu == Matmul::Gradient ? BufferUse::Read : BufferUse::Write);
  for (const std::optional<View> *sums : {&call.lhsSums, &call.rhsSums})
    if (*sums)
      visit((*sums)->buffer, BufferUse::Write);
}

void visitBuffers(const Convolution &call, BufferVisitor visit) {
  visitCall({&call.input, &call.filter, &call.output}, call.result(), call.epilogue, visit);
}

void visitBuffers(const Call &call, BufferVisitor visit) {
  for (const View &operand : call.operands)
    visit(operand.buffer, BufferUse::Read);
  for (const View &result : call.results)
    visit(result.buffer, BufferUse::Write);
}

void visitBuffers(const Collective &collective, BufferVisitor visit) {
  for (const Conversion &conversion : collective.conversions) {
    visit(conversion.from.buffer, BufferUse::Read);
    visit(conversion.to.buffer, BufferUse::Write);
  }
}

void visitSizes(Sizes &sizes, SizeVisitor visit) {
  for (Size &size : sizes)
    visit(size);
}

void visitSizes(View &view, SizeVisitor visit) {
  visit(view.offset);
  visitSizes(view.extents, visit);
  visitSizes(view.strides, visit);
}

void visitSizes(Access &access, SizeVisitor visit) {
  visit(access.affine.offset);
  visitSizes(access.affine.strides, visit);
  for (CheckedIndex &checked : access.checked) {
    visit(checked.extent);
    visit(checked.stride);
  }
}

void visitSizes(Kernel &kernel, SizeVisitor visit) {
  visitSizes(kernel.loops, visit);
  for (Instruction &instruction : kernel.instructions)
    visitSizes(instruction.access, visit);
  for (Stage &stage : kernel.stages)
    for (Store &store : stage.stores)
      visitSizes(store.access, visit);
}

void visitSizes(Collective &collective, SizeVisitor visit) {
  for (Conversion &conversion : collective.conversions) {
    visitSizes(conversion.from.extents, visit);
    visitSizes(conversion.to.extents, visit);
  }
}

/// The tensors of a step that is neither a kernel nor a collective.
llvm::SmallVector<View *, 4> viewsOf(Step &step) {
  auto with = [](llvm::SmallVector<View *, 4> views, std::initializer_list<std::optional<View> *> optionals) {
    for (std::optional<View> *view : optionals)
      if (*view)
        views.push_back(&**view);
    return views;
  };
  if (auto *matmul = std::get_if<Matmul>(&step.work))
    return with({&matmul->lhs, &matmul->rhs, &matmul->result},
                {&matmul->epilogue.bias, &matmul->preActivation, &matmul->lhsSums, &matmul->rhsSums});
  if (auto *conv = std::get_if<Convolution>(&step.work))
    return with({&conv->input, &conv->filter, &conv->output}, {&conv->epilogue.bias});
  auto &call = std::get<Call>(step.work);
  llvm::SmallVector<View *, 4> views;
  for (View &view : llvm::concat<View>(call.operands, call.results))
    views.push_back(&view);
  return views;
}

} // namespace

llvm::StringRef nameOf(CollectiveKind kind) {
  static constexpr std::array<llvm::StringLiteral, collectiveKindCount> names = {
      "local",      "broadcast",  "scatter",        "gather",     "reduce",
      "all_reduce", "all_gather", "reduce_scatter", "all_to_all", "copy"};
  return names[static_cast<size_t>(kind)];
}

const View *weightsOf(const Step &step) {
  if (const auto *matmul = std::get_if<Matmul>(&step.work))
    return &matmul->rhs;
  const auto *convolution = std::get_if<Convolution>(&step.work);
  return convolution && convolution->direction != Convolution::BackwardFilter ? &convolution->filter
                                                                              : nullptr;
}

void forEachBuffer(const Step &step, BufferVisitor visit) {
  std::visit([&](const auto &work) { visitBuffers(work, visit); }, step.work);
}

void forEachBufferId(Step &step, llvm::function_ref<void(BufferId &)> visit) {
  if (auto *kernel = std::get_if<Kernel>(&step.work)) {
    for (KernelOperand &operand : kernel->operands)
      visit(operand.buffer);
  } else if (auto *collective = std::get_if<Collective>(&step.work)) {
    for (Conversion &conversion : collective->conversions) {
      visit(conversion.from.buffer);
      visit(conversion.to.buffer);
    }
  } else {
    for (View *view : viewsOf(step))
      visit(view->buffer);
  }
}

void forEachSize(Step &step, SizeVisitor visit) {
  if (auto *kernel = std::get_if<Kernel>(&step.work))
    return visitSizes(*kernel, visit);
  if (auto *collective = std::get_if<Collective>(&step.work))
    return visitSizes(*collective, visit);
  for (View *view : viewsOf(step))
    visitSizes(*view, visit);
}

Step bind(Step step, const Binding &binding) {
  forEachSize(step, [&](Size &size) { size = size.evaluate(binding); });
  return step;
}

} // namespace allot::plan
