#include "codegen/Scratch.h"

#include "ir/plan/Route.h"
#include "ir/plan/WinogradTiling.h"

#include <deque>

namespace allot {
namespace {

constexpr int64_t mebibyte = 1 << 20;

bool combinesIterations(const plan::Stage &stage) {
  return !stage.reductions.empty() || llvm::any_of(stage.stores, std::mem_fn(&plan::Store::accumulate));
}

/// Winograd's method holds the transforms of the filters, and of one round of tiles on both sides. Otherwise
/// the filter is repacked, or its gradient is summed from blocks of gathered windows.
int64_t cpuConvolutionScratch(const plan::Convolution &conv, const plan::Binding &binding) {
  std::optional<plan::WinogradTiling> tiling = plan::winogradTilingOf(conv, binding);
  if (!tiling)
    return std::max(viewBytes(conv.filter, binding), mebibyte);
  int64_t filters = conv.filter.extents[0].evaluate(binding),
          channels = conv.filter.extents[1].evaluate(binding);
  int64_t roundTiles = (tiling->tileCount + tiling->roundCount - 1) / tiling->roundCount;
  return sizeInBytes(ElementType::F32) * tiling->tile * tiling->tile *
         (filters * channels + roundTiles * (filters + channels));
}

int64_t scratchFor(const plan::Step &step, const plan::Binding &binding, bool isGpu) {
  if (const auto *conv = std::get_if<plan::Convolution>(&step.work)) {
    // cuDNN's fast fp32 engines transpose all three tensors.
    int64_t filter = viewBytes(conv->filter, binding);
    int64_t all = filter + viewBytes(conv->input, binding) + viewBytes(conv->output, binding);
    return mebibyte +
           (isGpu ? std::min(all + filter, 2048 * mebibyte) : cpuConvolutionScratch(*conv, binding));
  }
  if (const auto *matmul = std::get_if<plan::Matmul>(&step.work))
    return isGpu ? std::min(mebibyte + 4 * viewBytes(matmul->result, binding), 32 * mebibyte) : mebibyte;
  const auto *kernel = std::get_if<plan::Kernel>(&step.work);
  if (!kernel || !isGpu || llvm::none_of(kernel->stages, combinesIterations))
    return 0;
  // Partial results are fewer than the iterations, and only as many as fill a GPU with threads.
  plan::Size iterations = 1;
  for (const plan::Size &extent : kernel->loops)
    iterations *= extent;
  return std::min(iterations.evaluate(binding), mebibyte) * 8;
}

/// A split that is even at the largest batch, and so needs no scratch, is uneven at the next.
int64_t routeScratch(const plan::Step &step, const plan::Plan &plan, const plan::Program &program) {
  auto isStatic = [](const plan::Conversion &conversion) {
    return llvm::all_of(conversion.from.extents, std::mem_fn(&plan::Size::isConstant));
  };
  bool varies = !llvm::all_of(std::get<plan::Collective>(step.work).conversions, isStatic);
  int64_t largest = 0, first = std::max<int64_t>(plan.maxBatch - varies, 1);
  for (int64_t batch = first; batch <= plan.maxBatch; ++batch)
    for (const plan::Route &route :
         plan::routesOf(plan::bind(step, {batch, step.devices.front(), plan.splits}), plan, program))
      largest = std::max(largest, route.scratchBytes);
  return largest;
}

/// A route takes work for each pair of devices, and a model's layers repeat their conversions.
class RouteScratches {
public:
  int64_t of(const plan::Step &step, const plan::Plan &plan, const plan::Program &program) {
    llvm::ArrayRef<plan::Conversion> conversions = std::get<plan::Collective>(step.work).conversions;
    // The routes of several depend on where their buffers lie.
    if (conversions.size() > 1)
      return routeScratch(step, plan, program);
    Known wanted{conversions[0].from, conversions[0].to, plan.buffer(program, conversions[0].to.buffer).type};
    wanted.from.buffer = wanted.to.buffer = {};
    for (const Known &other : known)
      if (other.type == wanted.type && other.from == wanted.from && other.to == wanted.to)
        return other.sizeBytes;
    wanted.sizeBytes = routeScratch(step, plan, program);
    return known.emplace_back(std::move(wanted)).sizeBytes;
  }

private:
  struct Known {
    plan::Distributed from, to;
    ElementType type;
    int64_t sizeBytes = 0;
  };
  std::deque<Known> known;
};

} // namespace

int64_t viewBytes(const plan::View &view, const plan::Binding &binding) {
  int64_t bytes = sizeInBytes(ElementType::F32);
  for (const plan::Size &extent : view.extents)
    bytes *= extent.evaluate(binding);
  return bytes;
}

void reserveScratch(plan::Plan &plan) {
  bool isGpu = plan.backend == "cuda";
  RouteScratches routes;
  for (plan::Program &program : plan.programs)
    for (plan::Step &step : program.steps) {
      if (isGpu && std::holds_alternative<plan::Collective>(step.work))
        step.scratchBytes = routes.of(step, plan, program);
      for (int device : step.devices)
        step.scratchBytes =
            std::max(step.scratchBytes, scratchFor(step, {plan.maxBatch, device, plan.splits}, isGpu));
    }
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
