#include "codegen/memory/Scratch.h"

#include "ir/plan/Functions.h"
#include "ir/plan/Route.h"
#include "ir/plan/Uploads.h"
#include "ir/plan/WinogradTiling.h"

#include <llvm/ADT/DenseSet.h>
#include <llvm/Support/MathExtras.h>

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

/// Winograd's method also works on tiles and blocks. Other routes may gather blocks of windows.
int64_t cpuConvolutionScratch(const plan::Step &step, const plan::Binding &binding) {
  const auto &conv = std::get<plan::Convolution>(step.work);
  int64_t weightBytes = step.keptBytes > 0 ? 0 : repackedBytes(step, binding);
  std::optional<plan::WinogradTiling> tiling = plan::winogradTilingOf(conv, binding);
  if (!tiling)
    return std::max(weightBytes, mebibyte);
  return (tiling->streamsFilters ? 0 : weightBytes) +
         floatBytes * tiling->tile * tiling->tile * tiling->workingCount;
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

/// For each device, the first whose shards all have the sizes of its own.
std::vector<int> findEqualShards(const plan::Plan &plan, const plan::Program &program) {
  std::map<std::vector<int64_t>, int> firstBySizes;
  std::vector<int> firsts;
  for (int device = 0; device < plan.deviceCount(); ++device) {
    std::vector<int64_t> sizes;
    sizes.reserve(plan.splits.size());
    for (const plan::Split &split : plan.splits)
      sizes.push_back(split.bounds(plan.rowsAtOnce(program), device).size);
    firsts.push_back(firstBySizes.try_emplace(std::move(sizes), device).first->second);
  }
  return firsts;
}

int64_t largestScratchFor(const plan::Step &step, const plan::Plan &plan, const plan::Program &program,
                          llvm::ArrayRef<int> equalShards) {
  int64_t largest = 0;
  llvm::SmallDenseSet<int, 8> seen;
  for (int device : step.devices)
    if (seen.insert(equalShards[device]).second)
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

/// A route takes work for each pair of devices, and a model's layers and a grid's lines repeat their
/// conversions.
class RouteScratches {
public:
  int64_t of(const plan::Step &step, const plan::Plan &plan, const plan::Program &program) {
    auto [entry, isNew] = known.try_emplace(keyOf(step, plan, program));
    if (isNew)
      entry->second = routeScratch(step, plan, program);
    return entry->second;
  }

private:
  /// All that a route's scratch depends on, with each device as its place among the step's.
  static std::vector<int64_t> keyOf(const plan::Step &step, const plan::Plan &plan,
                                    const plan::Program &program) {
    llvm::ArrayRef<plan::Conversion> conversions = std::get<plan::Collective>(step.work).conversions;
    std::vector<int64_t> key;
    for (const DeviceGroup *group : {&conversions[0].from.group, &conversions[0].to.group}) {
      llvm::append_values(key, group->size(), group->columns, std::ssize(group->weights));
      llvm::append_range(key, group->weights);
      for (int device : group->devices)
        key.push_back(llvm::lower_bound(step.devices, device) - step.devices.begin());
    }
    int64_t rows = plan.rowsAtOnce(program);
    for (const auto &[from, to] : conversions) {
      llvm::append_values(key, from.state, from.axis, to.state, to.axis, static_cast<int>(from.reduction),
                          static_cast<int>(plan.buffer(program, to.buffer).type), std::ssize(from.order));
      llvm::append_range(key, from.order);
      for (const plan::Size &extent : from.extents)
        for (int64_t batch : {rows, std::max<int64_t>(rows - 1, 1)})
          key.push_back(extent.evaluate({batch, step.devices.front(), plan.splits}));
      // Whole tensors that lie end to end move as one.
      if (conversions.size() > 1 && from.state != plan::Distributed::Split &&
          to.state != plan::Distributed::Split)
        llvm::append_values(key, &program - plan.programs.data(), from.buffer.index, to.buffer.index);
    }
    return key;
  }

  std::map<std::vector<int64_t>, int64_t> known;
};

} // namespace

void reserveScratch(plan::Plan &plan) {
  RouteScratches routes;
  for (plan::Program &program : plan.programs) {
    std::vector<int> equalShards = findEqualShards(plan, program);
    for (plan::Step &step : program.steps) {
      bool isRouted = plan.backend == "cuda" && std::holds_alternative<plan::Collective>(step.work);
      step.scratchBytes =
          isRouted ? routes.of(step, plan, program) : largestScratchFor(step, plan, program, equalShards);
    }
  }
}

void reserveKeptWeights(plan::Plan &plan) {
  // A GPU's libraries read weights as they lie.
  if (plan.backend != "cpu")
    return;
  for (plan::Program &program : plan.programs) {
    std::vector<int> equalShards = findEqualShards(plan, program);
    for (plan::Step &step : llvm::drop_begin(program.steps, program.setupStepCount)) {
      for (int device : step.devices)
        if (plan::Binding binding{plan.rowsAtOnce(program), device, plan.splits}; keepsWeights(step, binding))
          step.keptBytes = std::max(step.keptBytes, repackedBytes(step, binding));
      if (step.keptBytes > 0)
        step.scratchBytes = largestScratchFor(step, plan, program, equalShards);
    }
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
