// cuDNN takes a band as numbers. Any other mask reaches it as a bias, and dropout as a mask, which kernels
// write for one tile at a time.
#include "runtime/cuda/attention/Fused.h"

#include "runtime/cuda/Log.h"
#include "runtime/cuda/attention/FusedTile.h"
#include "runtime/cuda/attention/Masks.h"

#include <llvm/ADT/STLExtras.h>
#include <llvm/Support/FormatVariadic.h>

#include <cmath>

namespace allot::cuda {
namespace {

using enum ElementType;
using enum ScalarOp;
using enum AttentionGraph::TensorId;

/// cuDNN plans some graphs that it computes wrongly. These are the limits that NVIDIA's own front end keeps.
std::string obstacleTo(const plan::AttentionCall &call, const PrepareContext &context) {
  const runtime::DeviceInfo &gpu = context.gpu.info;
  llvm::ArrayRef<plan::View> results = std::get<plan::Call>(context.step.work).results;
  size_t version = cudnnGetVersion();
  int64_t widest = call.isGradient && gpu.computeCapability / 10 != 9 ? 128 : 256;
  auto suits = [&](int64_t width) { return width > 0 && width % 8 == 0 && width <= widest; };
  if (call.query.type != BF16)
    return "it is not bf16";
  if (gpu.computeCapability < 80)
    return "the GPU is older than Ampere";
  if (version < 91002 || version == 91400 ||
      (version <= 91500 && call.isGradient && call.keyCount % 128 != 0))
    return "this version of cuDNN has a known fault";
  if (!suits(call.keyWidth) || !suits(call.valueWidth))
    return llvm::formatv("a head's width is not a multiple of 8 up to {0}", widest);
  if (!plan::hiddenKeysVanish(call))
    return "hidden keys have a finite score";
  // An engine's first run comes while it is prepared, and may write only to the arena.
  if (llvm::any_of(results, [](const plan::View &view) { return view.buffer.space == plan::Space::Store; }))
    return "its result is kept from run to run";
  return call.dBias ? "the bias has a gradient" : "";
}

/// The kernels before and after a tile's call of cuDNN.
class TileSteps : public FusedTile {
public:
  TileSteps(FusedTile tile, const PrepareContext &context) : FusedTile(std::move(tile)), context(context) {}

  Status addPrologue() const {
    if (hasBias())
      ALLOT_CHECK(addBias());
    if (call.draws) {
      TileKernel kernel(tile.pairBox());
      kernel.store(tensors.at(DropoutMask), kernel.cast(isKept(tile, kernel), F32));
      ALLOT_CHECK(kernel.addTo(context));
    }
    if (!call.isGradient)
      return {};
    if (!isStatisticsDense())
      ALLOT_CHECK(addTileCopy(tile.logSumExp(), logSumExp(), tile.queryBox(1), 1, context));
    if (!tile.hasFirstQuery() || (hasAllQueries() && tile.keys.size == call.keyCount))
      return {};
    ALLOT_CHECK(addTileZeros(sumsOf(KeyGradient), tile.keyBox(call.keyWidth), context));
    return addTileZeros(sumsOf(ValueGradient), tile.keyBox(call.valueWidth), context);
  }

  Status addEpilogue() const {
    if (call.isGradient) {
      ALLOT_CHECK(addKeyGradientTerm(KeyGradient, call.dKey));
      return addKeyGradientTerm(ValueGradient, call.dValue);
    }
    if (!isStatisticsDense())
      ALLOT_CHECK(addTileCopy(logSumExp(), tile.logSumExp(), tile.queryBox(1), 1, context));
    return hasBias() ? addEmptyRows() : Status{};
  }

private:
  /// Each row is shifted so that its greatest element is 0, which changes no weight and keeps the most bits.
  /// A query that sees no key gets zeros, so cuDNN never meets a softmax of nothing.
  Status addBias() const {
    constexpr float leastThatMatters = -0x1p20F;
    TileKernel kernel(biasBox(), ColumnAxis);
    int bias = visibleBias(tile, kernel), largest = kernel.reduce(ReduceKind::Max, bias);
    int lowest = kernel.real(-INFINITY), shifted = kernel.compute(Sub, {bias, largest});
    // A huge finite number would overflow, or lose the scores, when cuDNN scales it.
    shifted = kernel.compute(
        Select, {kernel.compute(Less, {shifted, kernel.real(leastThatMatters)}), lowest, shifted});
    kernel.beginStage();
    kernel.store(tensors.at(Bias),
                 kernel.compute(Select, {kernel.compute(Equal, {largest, lowest}), kernel.real(0), shifted}));
    kernel.beginStage(/*loops=*/false);
    kernel.store(biasMaxima(), largest);
    return kernel.addTo(context);
  }

  /// Writes over what cuDNN gave for the queries that see no key.
  Status addEmptyRows() const {
    TileKernel kernel(tile.queryBox(call.valueWidth), ColumnAxis);
    int isEmpty = kernel.compute(Equal, {kernel.load(biasMaxima()), kernel.real(-INFINITY)});
    kernel.store(tensors.at(Output), kernel.real(call.zeroesEmptyRows ? 0 : NAN), isEmpty);
    kernel.beginStage(/*loops=*/false);
    kernel.store(tile.logSumExp(), kernel.real(call.zeroesEmptyRows ? emptyRowLogSumExp : NAN), isEmpty);
    return kernel.addTo(context);
  }

  Status addKeyGradientTerm(AttentionGraph::TensorId id, const Tile::Tensor &gradient) const {
    if (hasAllQueries())
      return {};
    TileExtents all = tile.keyBox(gradient.extents[3]), seen = all;
    seen[RowAxis] = tile.keys.size;
    ALLOT_CHECK(addTileSum(tensors.at(id), sumsOf(id).fromRow(tile.keys.begin), seen, context));
    return tile.hasLastQuery() ? addTileCopy(sumsOf(id), tile.ofKeys(gradient), all, all[ColumnAxis], context)
                               : Status{};
  }

  const PrepareContext &context;
};

} // namespace

Status FusedAttentions::findEngine(const FusedProblem &problem, Planned *&found) {
  auto [entry, isNew] = planned.try_emplace(problem);
  found = &entry->second;
  if (!isNew)
    return {};
  ALLOT_CHECK(cudnn.open());
  // cuDNN may refuse a graph outright.
  if (!found->graph.emplace(CudnnTarget{.handle = cudnn.handle()}, problem).build().ok())
    return {};
  for (Engine &engine : found->graph->findEngines(INT64_MAX, 1)) {
    logChoice(llvm::formatv(
        "attention {0} [{1},{2}/{3},{4}x{5},{6}]{7}{8}: cuDNN engine {9}, workspace {10}",
        problem.isBackward ? "backward" : "forward", problem.batch, problem.heads, problem.keyHeads,
        problem.queries, problem.keys, problem.keyWidth, problem.biasHeads > 0 ? " with bias" : "",
        problem.dropoutScale ? " with dropout" : "", engine.index, engine.workspaceBytes));
    found->engine = std::move(engine);
  }
  return {};
}

Status FusedAttentions::bindExecution(Planned &found, const OperationGraph::Pointers &pointers,
                                      const PrepareContext &context, Action &action) {
  uint8_t *workspace = nullptr;
  Descriptor pack;
  ALLOT_CHECK(context.scratch.reserve(found.engine->workspaceBytes, workspace));
  ALLOT_CHECK(found.graph->bind(pointers, workspace, pack));
  action = [handle = cudnn.handle(), plan = found.engine->plan.get(), pack = std::move(pack)](cudaStream_t) {
    return statusOf(cudnnBackendExecute(handle, plan, pack.get()), "cudnnBackendExecute");
  };
  // The first run loads the code, which may not happen in a capture. An engine can still refuse then.
  if (!std::exchange(found.hasRun, true) && !action(context.gpu.compute()).ok()) {
    found.engine.reset();
    return context.gpu.drain(context.gpu.compute());
  }
  return {};
}

Status FusedAttentions::add(const plan::AttentionCall &call, const PrepareContext &context,
                            std::string &obstacle) {
  obstacle = obstacleTo(call, context);
  if (!obstacle.empty())
    return {};
  plan::AttentionTiling tiling(call, plan::AttentionRoute::Fused, context.step.scratchBytes);
  Scratch::Hold scratch(context.scratch);
  ALLOT_CHECK(scratch.take(tiling.scratch.sizeBytes, tiling.scratch.workspaceBytes));
  auto addressOf = [&](plan::BufferId buffer) { return context.addressOf(buffer); };
  std::vector<std::pair<TileSteps, Action>> tiles;
  for (const plan::AttentionTile &bounds : tiling.tiles) {
    auto &[tile, execution] = tiles.emplace_back(
        TileSteps({{bounds, call, addressOf}, tiling.scratch, scratch.address()}, context), nullptr);
    std::optional<FusedProblem> problem = tile.problem();
    if (!problem) {
      obstacle = "cuDNN does not take its strides or its band";
      return {};
    }
    Planned *found = nullptr;
    ALLOT_CHECK(findEngine(*problem, found));
    if (found->engine)
      ALLOT_CHECK(bindExecution(*found, tile.pointers(), context, execution));
    if (!found->engine) {
      obstacle = "cuDNN has no deterministic engine for it";
      return {};
    }
  }
  for (auto &[tile, execution] : tiles) {
    ALLOT_CHECK(tile.addPrologue());
    context.launch.actions.push_back(std::move(execution));
    ALLOT_CHECK(tile.addEpilogue());
  }
  return {};
}

} // namespace allot::cuda
