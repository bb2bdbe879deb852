#include "codegen/memory/Scratch.h"

#include "ir/plan/Functions.h"
#include "ir/plan/Route.h"
#include "ir/plan/Uploads.h"
#include "ir/plan/WinogradTiling.h"

#include <llvm/Support/MathExtras.h>

#include <deque>
#include <map>

namespace allot {
namespace {

constexpr int64_t mebibyte = 1 << 20, floatBytes = sizeof(float);

/// As F32, on one device, and without its axes before `firstAxis`.
int64_t viewBytes(const plan::View &view, const plan::Binding &binding, size_t firstAxis = 0) {
  int64_t bytes = floatBytes;
  for (const plan::Size &extent : llvm::drop_begin(view.extents, firstAxis))
    bytes *= extent.evaluate(binding);
  return bytes;
}

bool combinesIterations(const plan::Stage &stage) {
  return !stage.reductions.empty() || llvm::any_of(stage.stores, std::mem_fn(&plan::Store::accumulate));
}

/// What the CPU backend makes of a call's weights: their transforms for Winograd's method, or a copy.
int64_t repackedBytes(const plan::Step &step, const plan::Binding &binding) {
  const auto *conv = std::get_if<plan::Convolution>(&step.work);
  if (!conv) {
    // The columns are packed in whole panels.
    constexpr int64_t panelColumns = 64;
    const plan::Sizes &extents = std::get<plan::Matmul>(step.work).rhs.extents;
    return floatBytes * extents[1].evaluate(binding) *
           llvm::divideCeilSigned(extents[2].evaluate(binding), panelColumns) * panelColumns;
  }
  std::optional<plan::WinogradTiling> tiling = plan::winogradTilingOf(*conv, binding);
  return tiling ? floatBytes * tiling->tile * tiling->tile * tiling->weightCount
                : viewBytes(conv->filter, binding);
}

/// Winograd's method also holds one round of tiles on both sides. Other routes may gather blocks of windows.
int64_t cpuConvolutionScratch(const plan::Step &step, const plan::Binding &binding) {
  const auto &conv = std::get<plan::Convolution>(step.work);
  int64_t weightBytes = step.keptBytes > 0 ? 0 : repackedBytes(step, binding);
  std::optional<plan::WinogradTiling> tiling = plan::winogradTilingOf(conv, binding);
  if (!tiling)
    return std::max(weightBytes, mebibyte);
  int64_t parts = conv.direction == plan::Convolution::BackwardData ? 1 : tiling->partCount();
  int64_t channels =
      conv.filter.extents[0].evaluate(binding) + parts * conv.filter.extents[1].evaluate(binding);
  int64_t roundTiles = (tiling->tileCount + tiling->roundCount - 1) / tiling->roundCount;
  return weightBytes + floatBytes * tiling->tile * tiling->tile * roundTiles * channels;
}

bool isSameInEveryRun(const plan::Size &size) {
  return llvm::all_of(size.terms(), [](const plan::Size::Term &term) {
    return llvm::all_of(term.symbols, std::mem_fn(&plan::Size::Symbol::isOfShard));
  });
}

/// Whether packing pays. A matmul's weights must be one matrix, and a large one.
bool keepsWeights(const plan::Step &step, const plan::Binding &binding) {
  const plan::View *weights = weightsOf(step);
  if (!weights || weights->buffer.space != plan::Space::Store)
    return false;
  // A view that changes from run to run would need a copy for each of its sizes. A batch of matrices shares
  // one.
  bool isMatmul = std::holds_alternative<plan::Matmul>(step.work);
  if (!isSameInEveryRun(weights->offset) ||
      !llvm::all_of(llvm::drop_begin(weights->extents, isMatmul ? 1 : 0), isSameInEveryRun))
    return false;
  constexpr int64_t fewestBytes = 64 << 10;
  return !isMatmul || ((weights->extents[0] == 1 || weights->strides[0] == 0) &&
                       repackedBytes(step, binding) >= fewestBytes);
}

/// Steps that read the same weights share a copy.
std::vector<int64_t> keptBytesOf(const plan::Plan &plan) {
  std::map<std::pair<plan::BufferId, int64_t>, const plan::Step *> keepers;
  for (const plan::Program &program : plan.programs)
    for (const plan::Step &step : program.steps)
      if (step.keptBytes > 0)
        keepers.try_emplace({weightsOf(step)->buffer, weightsOf(step)->offset.constant()}, &step);
  std::vector<int64_t> bytes(plan.deviceCount());
  for (auto [weights, step] : keepers)
    for (int device : step->devices)
      bytes[device] += step->keptBytes;
  return bytes;
}

/// Without tensor cores, the CUDA backend pads a copy of the input where the two ends of an axis have unequal
/// padding.
int64_t paddedCopyBytes(const plan::Convolution &conv, const plan::Binding &binding, bool usesTensorCores) {
  if (conv.padBegin == conv.padEnd || usesTensorCores)
    return 0;
  int64_t bytes =
      floatBytes * conv.input.extents[0].evaluate(binding) * conv.input.extents[1].evaluate(binding);
  for (auto [extent, begin, end] :
       llvm::zip(llvm::drop_begin(conv.input.extents, 2), conv.padBegin, conv.padEnd))
    bytes *= extent.evaluate(binding) + std::abs(begin - end);
  return bytes;
}

int64_t scratchFor(const plan::Step &step, const plan::Binding &binding, const plan::Plan &plan,
                   const plan::Program &program) {
  bool isGpu = plan.backend == "cuda";
  if (std::holds_alternative<plan::Call>(step.work)) {
    auto call = std::get<plan::Call>(plan::bind(step, binding).work);
    auto bufferOf = [&](plan::BufferId id) -> const plan::Buffer & { return plan.buffer(program, id); };
    return plan::findFunction(call.function)->scratchBytes(call, typesOf(call, bufferOf), isGpu);
  }
  if (const auto *conv = std::get_if<plan::Convolution>(&step.work)) {
    bool usesTensorCores = plan.precision == plan::Precision::Tf32 ||
                           plan.buffer(program, conv->output.buffer).type == ElementType::BF16;
    // cuDNN's fast fp32 engines transpose all three tensors.
    int64_t filter = viewBytes(conv->filter, binding);
    int64_t all = filter + viewBytes(conv->input, binding) + viewBytes(conv->output, binding);
    return mebibyte +
           (isGpu ? paddedCopyBytes(*conv, binding, usesTensorCores) + std::min(all + filter, 2048 * mebibyte)
                  : cpuConvolutionScratch(step, binding));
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

int64_t largestScratchFor(const plan::Step &step, const plan::Plan &plan, const plan::Program &program) {
  int64_t largest = 0;
  for (int device : step.devices)
    largest =
        std::max(largest, scratchFor(step, {plan.rowsAtOnce(program), device, plan.splits}, plan, program));
  return largest;
}

/// A split that is even at the largest batch, and so needs no scratch, is uneven at the next.
int64_t routeScratch(const plan::Step &step, const plan::Plan &plan, const plan::Program &program) {
  auto isStatic = [](const plan::Conversion &conversion) {
    return llvm::all_of(conversion.from.extents, std::mem_fn(&plan::Size::isConstant));
  };
  bool varies = !llvm::all_of(std::get<plan::Collective>(step.work).conversions, isStatic);
  int64_t largest = 0, first = std::max<int64_t>(plan.rowsAtOnce(program) - varies, 1);
  for (int64_t batch = first; batch <= plan.rowsAtOnce(program); ++batch)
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

void reserveScratch(plan::Plan &plan) {
  RouteScratches routes;
  for (plan::Program &program : plan.programs)
    for (plan::Step &step : program.steps) {
      bool isRouted = plan.backend == "cuda" && std::holds_alternative<plan::Collective>(step.work);
      step.scratchBytes = isRouted ? routes.of(step, plan, program) : largestScratchFor(step, plan, program);
    }
}

void reserveKeptWeights(plan::Plan &plan) {
  // A GPU's libraries read weights as they lie.
  if (plan.backend != "cpu")
    return;
  for (plan::Program &program : plan.programs)
    for (plan::Step &step : llvm::drop_begin(program.steps, program.setupStepCount)) {
      for (int device : step.devices)
        if (plan::Binding binding{plan.rowsAtOnce(program), device, plan.splits}; keepsWeights(step, binding))
          step.keptBytes = std::max(step.keptBytes, repackedBytes(step, binding));
      if (step.keptBytes > 0)
        step.scratchBytes = largestScratchFor(step, plan, program);
    }
}

std::vector<int64_t> peakBytes(const plan::Plan &plan) {
  std::vector<int64_t> arena(plan.deviceCount()), compute(arena), transfer(arena), peaks = keptBytesOf(plan);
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
    peak += plan.store.sizeBytes[device] + arena[device] + compute[device] + transfer[device] +
            plan::uploadBytesOf(plan, static_cast<int>(device));
  return peaks;
}

} // namespace allot
