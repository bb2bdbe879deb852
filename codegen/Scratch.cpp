#include "codegen/Scratch.h"

namespace allot {
namespace {

constexpr int64_t mebibyte = 1 << 20;

int64_t scratchFor(const plan::Plan &plan, const plan::Program &program, const plan::Step &step, int device) {
  plan::Binding binding{plan.maxBatch, device, plan.splits};
  bool isGpu = plan.backend == "cuda";
  if (const auto *conv = std::get_if<plan::Convolution>(&step.work)) {
    // oneDNN repacks the filter. cuDNN's fast engines transform all three tensors.
    int64_t filter = viewBytes(conv->filter, binding);
    int64_t all = filter + viewBytes(conv->input, binding) + viewBytes(conv->output, binding);
    return mebibyte + (isGpu ? std::min(2 * all, 512 * mebibyte) : 2 * filter);
  }
  if (const auto *matmul = std::get_if<plan::Matmul>(&step.work))
    return isGpu ? std::min(mebibyte + 4 * viewBytes(matmul->result, binding), 32 * mebibyte) : mebibyte;
  const auto *collective = std::get_if<plan::Collective>(&step.work);
  if (!collective || !isGpu)
    return 0;
  // NCCL moves flat ranges, so the pieces of a split tensor may need packing on both sides.
  int64_t packed = 0;
  for (const plan::Conversion &conversion : collective->conversions)
    if (collective->kind != plan::CollectiveKind::Local &&
        (conversion.from.state == plan::Distributed::Split ||
         conversion.to.state == plan::Distributed::Split))
      for (plan::BufferId buffer : {conversion.from.buffer, conversion.to.buffer})
        packed += plan.buffer(program, buffer).onDevice[device].sizeBytes;
  return packed;
}

} // namespace

int64_t viewBytes(const plan::View &view, const plan::Binding &binding) {
  int64_t bytes = sizeInBytes(ElementType::F32);
  for (const plan::Size &extent : view.extents)
    bytes *= extent.evaluate(binding);
  return bytes;
}

void reserveScratch(plan::Plan &plan) {
  for (plan::Program &program : plan.programs)
    for (plan::Step &step : program.steps)
      for (int device : step.devices)
        step.scratchBytes = std::max(step.scratchBytes, scratchFor(plan, program, step, device));
}

std::vector<int64_t> peakBytes(const plan::Plan &plan) {
  std::vector<int64_t> arena(plan.deviceCount()), compute(arena), transfer(arena),
      peaks = plan.store.sizeBytes;
  for (const plan::Program &program : plan.programs) {
    for (auto [largest, size] : llvm::zip(arena, program.arena.sizeBytes))
      largest = std::max(largest, size);
    for (const plan::Step &step : program.steps)
      for (int device : step.devices) {
        int64_t &largest = (std::holds_alternative<plan::Collective>(step.work) ? transfer : compute)[device];
        largest = std::max(largest, step.scratchBytes);
      }
  }
  for (auto [device, peak] : llvm::enumerate(peaks))
    peak += arena[device] + compute[device] + transfer[device];
  return peaks;
}

} // namespace allot
