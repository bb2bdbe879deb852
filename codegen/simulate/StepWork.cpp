#include "codegen/simulate/StepWork.h"

#include "ir/plan/Attention.h"
#include "ir/plan/Functions.h"
#include "ir/plan/WinogradTiling.h"

namespace allot {
namespace {

using plan::Instruction;

double productOf(llvm::ArrayRef<plan::Size> extents, const plan::Binding &binding) {
  double product = 1;
  for (const plan::Size &extent : extents)
    product *= static_cast<double>(extent.evaluate(binding));
  return product;
}

/// As F32. A broadcast axis takes no memory.
double bytesOf(const plan::View &view, const plan::Binding &binding) {
  double bytes = sizeof(float);
  for (auto [extent, stride] : llvm::zip(view.extents, view.strides))
    if (int64_t count = extent.evaluate(binding); count == 0 || stride != 0)
      bytes *= static_cast<double>(count);
  return bytes;
}

/// In single instructions. A transcendental function is a polynomial of about ten terms.
double operationsOf(const Instruction &instruction) {
  using enum ScalarOp;
  if (instruction.kind == Instruction::Constant)
    return 0;
  if (instruction.kind != Instruction::Apply)
    return 1;
  if (llvm::is_contained({Exp, Log, Log1p, Tanh, Erf, Sin, Cos, Sigmoid, Pow}, instruction.op))
    return 20;
  double words = sizeInBytes(instruction.type) == 8 ? 2 : 1;
  return words * (llvm::is_contained({Div, Rem, Sqrt}, instruction.op) ? 4 : 1);
}

double operationsOf(const plan::Kernel &kernel, const plan::Stage &stage) {
  std::vector<bool> isNeeded(kernel.instructions.size());
  auto needAddress = [&](const plan::Access &access) {
    for (const plan::CheckedIndex &checked : access.checked)
      isNeeded[checked.index] = true;
  };
  for (int reduction : stage.reductions)
    isNeeded[reduction] = true;
  for (const plan::Store &store : stage.stores) {
    isNeeded[store.value] = true;
    needAddress(store.access);
  }
  auto operations = static_cast<double>(stage.stores.size());
  for (int position = static_cast<int>(kernel.instructions.size()) - 1; position >= 0; --position) {
    const Instruction &instruction = kernel.instructions[position];
    bool isEarlierStages =
        instruction.kind == Instruction::Reduce && !llvm::is_contained(stage.reductions, position);
    if (!isNeeded[position] || isEarlierStages)
      continue;
    operations += operationsOf(instruction);
    needAddress(instruction.access);
    for (int argument : instruction.arguments)
      isNeeded[argument] = true;
  }
  return operations;
}

WorkKind kindOf(const plan::Kernel &kernel) {
  if (llvm::any_of(kernel.instructions, [](const Instruction &each) { return !each.access.checked.empty(); }))
    return WorkKind::Indexed;
  bool reduces =
      llvm::any_of(kernel.stages, [](const plan::Stage &stage) { return !stage.reductions.empty(); });
  return reduces ? WorkKind::Reduction : WorkKind::Map;
}

/// The tiles' multiplications, as the operations of the direct method for a 3x3 filter that takes as many. So
/// one rate serves whatever the window, and however far the tiles overhang the image.
double flopsOfTiles(const plan::WinogradTiling &tiling, bool isForward) {
  double gainFor3x3 = isForward ? 36.0 / 16 : 144.0 / 36;
  return 2 * gainFor3x3 * static_cast<double>(tiling.tileCount * tiling.tile * tiling.tile) *
         static_cast<double>(tiling.weightCount);
}

Work ofConvolution(const plan::Convolution &conv, const plan::Binding &binding, bool isCpu, bool isBf16) {
  llvm::SmallVector<int64_t, 5> filter;
  for (const plan::Size &extent : conv.filter.extents)
    filter.push_back(extent.evaluate(binding));
  Routine routine =
      convolutionRoutine(conv.input.extents[1].evaluate(binding), filter, conv.strides, conv.dilations);
  double flops = directFlopsOf(conv, binding);
  if (std::optional<plan::WinogradTiling> tiling =
          isCpu && !isBf16 ? plan::winogradTilingOf(conv, binding) : std::nullopt) {
    routine = Routine::Winograd;
    flops = flopsOfTiles(*tiling, conv.direction == plan::Convolution::Forward);
  } else if (isCpu && routine == Routine::Winograd) {
    routine = Routine::Convolution;
  }
  double filterBytes = bytesOf(conv.filter, binding);
  return {workKindOf(routine, conv.direction), flops,
          bytesOf(conv.input, binding) + bytesOf(conv.output, binding) + filterBytes, filterBytes};
}

Work ofMatmul(const plan::Matmul &matmul, const plan::Binding &binding) {
  double resultBytes = bytesOf(matmul.result, binding) * (matmul.preActivation ? 2 : 1);
  return {WorkKind::Matmul,
          2 * productOf(matmul.result.extents, binding) * productOf(matmul.lhs.extents.back(), binding),
          bytesOf(matmul.lhs, binding) + bytesOf(matmul.rhs, binding) + resultBytes, resultBytes};
}

/// A call that does not multiply has no rates of its own, and is priced as a kernel that follows indices.
Work ofCall(const plan::Call &bound, const plan::Plan &plan, const plan::Program &program) {
  const plan::Function &function = *plan::findFunction(bound.function);
  auto bufferOf = [&](plan::BufferId id) -> const plan::Buffer & { return plan.buffer(program, id); };
  Work work{WorkKind::Indexed, function.flops(bound)};
  for (const plan::View &view : llvm::concat<const plan::View>(bound.operands, bound.results))
    work.bytes += productOf(view.extents, {}) * static_cast<double>(sizeInBytes(bufferOf(view.buffer).type));
  if (!function.isLibraryCall)
    return work;
  // cuDNN fuses attention in 16 bits, and without Allot's dropout.
  plan::AttentionCall call(bound, plan::typesOf(bound, bufferOf));
  bool storesScores = plan.backend == "cuda" && (call.query.type == ElementType::F32 || call.dropout > 0);
  return attentionWork(work.flops, work.bytes, static_cast<double>(call.keyWidth), storesScores);
}

} // namespace

double directFlopsOf(const plan::Convolution &conv, const plan::Binding &binding) {
  return 2 * productOf(conv.output.extents, binding) *
         productOf(llvm::ArrayRef(conv.filter.extents).drop_front(), binding);
}

StepWork::StepWork(const plan::Plan &plan, const plan::Program &program, const plan::Step &step)
    : plan(plan), program(program), step(step) {
  if (const auto *kernel = std::get_if<plan::Kernel>(&step.work)) {
    kernelKind = kindOf(*kernel);
    for (const plan::Stage &stage : kernel->stages)
      stageOperations.push_back(operationsOf(*kernel, stage));
  }
}

Work StepWork::on(int device, int64_t batch) const {
  plan::Binding binding{batch, device, plan.splits};
  if (const auto *kernel = std::get_if<plan::Kernel>(&step.work))
    return ofKernel(*kernel, binding);
  if (std::holds_alternative<plan::Call>(step.work))
    return ofCall(std::get<plan::Call>(plan::bind(step, binding).work), plan, program);
  const auto *matmul = std::get_if<plan::Matmul>(&step.work);
  const auto *conv = std::get_if<plan::Convolution>(&step.work);
  bool isBf16 =
      plan.buffer(program, (matmul ? matmul->result : conv->result()).buffer).type == ElementType::BF16;
  Work work =
      matmul ? ofMatmul(*matmul, binding) : ofConvolution(*conv, binding, plan.backend == "cpu", isBf16);
  if (isBf16) {
    work.bytes /= 2;
    work.costlyBytes /= 2;
  }
  if (conv && step.keptBytes > 0)
    work.costlyBytes = 0;
  return work;
}

Work StepWork::ofKernel(const plan::Kernel &kernel, const plan::Binding &binding) const {
  Work work{kernelKind};
  double parallel = productOf(llvm::ArrayRef(kernel.loops).take_front(kernel.parallelCount), binding);
  double mostPoints = 0;
  for (auto [stage, operations] : llvm::zip(kernel.stages, stageOperations)) {
    double points = parallel;
    for (int loop : stage.loops)
      points *= productOf(kernel.loops[loop], binding);
    work.flops += points * operations;
    mostPoints = std::max(mostPoints, points);
  }
  forEachBuffer(step, [&](plan::BufferId id, plan::BufferUse use) {
    const plan::Buffer &buffer = plan.buffer(program, id);
    // A kernel may touch only a few rows of a large table.
    double bytes = std::min(static_cast<double>(buffer.onDevice[binding.device].sizeBytes),
                            mostPoints * static_cast<double>(sizeInBytes(buffer.type)));
    work.bytes += bytes;
    if (use == plan::BufferUse::Write && id.space == plan::Space::Arena)
      work.costlyBytes += bytes;
  });
  return work;
}

double wholeBytesOf(const plan::Plan &plan, const plan::Program &program, const plan::Step &step,
                    int64_t batch) {
  double bytes = 0;
  for (const plan::Conversion &conversion : std::get<plan::Collective>(step.work).conversions)
    bytes += productOf(conversion.to.extents, {batch, step.devices.front(), plan.splits}) *
             static_cast<double>(sizeInBytes(plan.buffer(program, conversion.to.buffer).type));
  return bytes;
}

} // namespace allot
