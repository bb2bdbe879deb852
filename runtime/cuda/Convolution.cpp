#include "runtime/cuda/Convolution.h"

#include "ir/plan/Printer.h"
#include "ir/plan/Views.h"
#include "runtime/cuda/Collective.h"
#include "runtime/cuda/Log.h"
#include "runtime/cuda/RepaddedConvolution.h"

#include <llvm/Support/FormatVariadic.h>

#include <cmath>

namespace allot::cuda {
namespace {

constexpr int64_t anyWorkspace = INT64_MAX;

/// The scratch holds the padded copy of the input, if there is one, and then cuDNN's workspace.
int64_t workspaceLimit(const RepaddedConvolution &repadded, const PrepareContext &context) {
  return std::max<int64_t>(context.step.scratchBytes - repadded.copyBytes(), 0);
}

/// All that the choice of an engine depends on. The first word changes with the way that we choose.
std::string describeProblem(const RepaddedConvolution &repadded, const PrepareContext &context) {
  const plan::Convolution &call = repadded.call();
  std::string text =
      llvm::formatv("v2 {0} with {1} multiprocessors, cuDNN {2}, precision {3}, scratch {4}, direction {5}",
                    context.gpu.info.name, context.gpu.info.multiprocessorCount, cudnnGetVersion(),
                    static_cast<int>(context.addresses.plan.precision), workspaceLimit(repadded, context),
                    static_cast<int>(call.direction));
  for (const plan::View *view : {&call.input, &call.filter, &call.output})
    text += llvm::formatv(", {0} aligned to {1}", plan::shapeStr(view->extents),
                          plan::alignmentOf(*view, context.typeOf(*view)));
  for (const auto *values : {&call.strides, &call.dilations, &call.padBegin, &call.padEnd})
    text += llvm::formatv(", ({0})", llvm::make_range(values->begin(), values->end()));
  if (call.epilogue.bias)
    text += llvm::formatv(", bias aligned to {0}",
                          plan::alignmentOf(*call.epilogue.bias, context.typeOf(call.output)));
  // A plan in bf16 may have calls of both types.
  return text + (call.epilogue.relu ? ", relu" : "") +
         (context.typeOf(call.output) == ElementType::BF16 ? ", bf16" : "");
}

ConvolutionGraph::Pointers pointersOf(const plan::Convolution &call, const PrepareContext &context,
                                      uint8_t *result) {
  auto addressOf = [&](const plan::View &view) {
    return &view == &call.result() ? result : context.addressOf(view);
  };
  return {{ConvolutionGraph::Input, addressOf(call.input)},
          {ConvolutionGraph::Filter, addressOf(call.filter)},
          {ConvolutionGraph::Output, addressOf(call.output)},
          {ConvolutionGraph::Bias, call.epilogue.bias ? context.addressOf(*call.epilogue.bias) : nullptr}};
}

/// An engine with its addresses.
class Execution {
public:
  Execution(cudnnHandle_t handle, const ChosenEngine &chosen) : handle(handle), chosen(chosen) {}

  /// With `copyBytes`, the input is the copy.
  Status bind(ConvolutionGraph::Pointers pointers, int64_t copyBytes, Scratch &scratch) {
    ALLOT_CHECK(scratch.reserve(copyBytes + chosen.engine.workspaceBytes, scratchStart));
    if (copyBytes > 0)
      pointers[ConvolutionGraph::Input] = scratchStart;
    return chosen.graph->bind(pointers, chosen.engine.workspaceBytes > 0 ? scratchStart + copyBytes : nullptr,
                              pack);
  }
  uint8_t *copyAddress() const { return scratchStart; }
  /// On the handle's stream.
  Status run() const {
    ALLOT_CALL(cudnnBackendExecute, handle, chosen.engine.plan.get(), pack.get());
    return {};
  }

private:
  cudnnHandle_t handle;
  const ChosenEngine &chosen;
  uint8_t *scratchStart = nullptr;
  Descriptor pack;
};

/// Picks the engine for one problem, and leaves its code loaded.
class EngineSelection {
public:
  EngineSelection(const RepaddedConvolution &repadded, const PrepareContext &context, cudnnHandle_t handle,
                  Trials &trials)
      : repadded(repadded), call(repadded.call()), context(context), handle(handle), trials(trials) {}

  Status select(EngineChoices::Claim claim, ChosenEngine &chosen) {
    uint8_t *target = nullptr;
    ALLOT_CHECK(trials.targetFor(call.result(), context, target));
    pointers = pointersOf(call, context, target);
    if (std::optional<EngineChoice> known = claim.choice(); known && (!known->fused || call.epilogue.bias)) {
      ALLOT_CHECK(addCandidates(known->fused, anyWorkspace, 1, known->rank));
      if (!candidates.empty() && candidates.front().engine.rank == known->rank &&
          runOnce(candidates.front(), pointers).ok()) {
        chosen = std::move(candidates.front());
        return {};
      }
      candidates.clear();
    }
    ALLOT_CHECK(listCandidates());
    ALLOT_CHECK(pickFastest(claim.isTimed, chosen));
    claim.save({.fused = chosen.graph->isFused(), .rank = chosen.engine.rank});
    return {};
  }

private:
  Status addCandidates(bool fused, int64_t workspaceBytes, size_t limit, int firstRank = 0) {
    auto graph = std::make_shared<ConvolutionGraph>(
        CudnnTarget{.handle = handle}, context.addresses.plan.precision, context.typeOf(call.output));
    // cuDNN may refuse a fused graph outright.
    if (Status status = graph->build(call, fused); !status.ok())
      return fused ? Status{} : status;
    for (Engine &engine : graph->findEngines(workspaceBytes, limit, firstRank))
      candidates.push_back({graph, std::move(engine)});
    return {};
  }

  Status listCandidates() {
    constexpr size_t timedEngines = 6;
    if (call.epilogue.bias)
      ALLOT_CHECK(addCandidates(/*fused=*/true, workspaceLimit(repadded, context), timedEngines));
    size_t fusedCount = candidates.size();
    ALLOT_CHECK(addCandidates(/*fused=*/false, workspaceLimit(repadded, context), timedEngines));
    // A little more memory than the plan says is better than not running.
    if (candidates.size() == fusedCount)
      return addCandidates(/*fused=*/false, anyWorkspace, 1);
    return {};
  }

  Status runOnce(const ChosenEngine &candidate, const ConvolutionGraph::Pointers &operands) {
    Execution execution(handle, candidate);
    ALLOT_CHECK(execution.bind(operands, repadded.copyBytes(), context.scratch));
    return execution.run();
  }

  /// The first run, which also loads the code. `usable` is false for a ReLU that turns NaN into 0.
  Status warmUp(const ChosenEngine &candidate, bool &usable) {
    usable = true;
    if (!candidate.graph->isFused() || !call.epilogue.relu)
      return runOnce(candidate, pointers);
    uint8_t *bias = nullptr;
    ALLOT_CHECK(trials.makeNans(call.output.extents[1].value(), bias));
    ConvolutionGraph::Pointers withNans = pointers;
    withNans[ConvolutionGraph::Bias] = bias;
    ALLOT_CHECK(runOnce(candidate, withNans));
    return trials.isNan(pointers[ConvolutionGraph::Output], context.typeOf(call.output), usable);
  }

  /// Our epilogue kernel is not compiled yet, but all that it does is read and write the output.
  double epilogueSeconds(const ChosenEngine &candidate) const {
    if (candidate.graph->isFused() || (!call.epilogue.bias && !call.epilogue.relu))
      return 0;
    return trials.kernelSeconds(2 * plan::elementCount(call.output.extents) *
                                sizeInBytes(context.typeOf(call.output)));
  }

  /// The least of a few runs, or of one if it is far behind. Infinite for an engine that cannot be used.
  Status measure(const ChosenEngine &candidate, double bestSeconds, double &leastSeconds) {
    constexpr int runCount = 3;
    constexpr double hopeless = 1.5;
    bool usable = false;
    leastSeconds = HUGE_VAL;
    ALLOT_CHECK(warmUp(candidate, usable));
    Execution execution(handle, candidate);
    ALLOT_CHECK(execution.bind(pointers, repadded.copyBytes(), context.scratch));
    for (int run = 0; usable && run < runCount; ++run) {
      double seconds = 0;
      ALLOT_CHECK(trials.time([&] { return execution.run(); }, seconds));
      leastSeconds = std::min(leastSeconds, seconds + epilogueSeconds(candidate));
      usable = leastSeconds < hopeless * bestSeconds && candidates.size() > 1;
    }
    return {};
  }

  Status pickFastest(bool isTimed, ChosenEngine &chosen) {
    Status failure{
        .problem = llvm::formatv("cuDNN has no deterministic {0} engine on {1} for input {2} and filter {3}",
                                 plan::nameOf(context.addresses.plan.precision), context.gpu.name(),
                                 plan::shapeStr(call.input.extents), plan::shapeStr(call.filter.extents)),
        .remedy = "check that cuDNN supports this GPU, or run the plan with --backend cpu"};
    double bestSeconds = HUGE_VAL;
    ChosenEngine *best = nullptr;
    for (ChosenEngine &candidate : candidates) {
      double seconds = 0;
      if (Status status = measure(candidate, bestSeconds, seconds); !status.ok()) {
        // An engine may refuse to run, and leave the GPU as it was.
        ALLOT_CHECK(context.gpu.drain(context.gpu.compute()));
        failure = std::move(status);
      } else if (seconds < bestSeconds) {
        bestSeconds = seconds;
        best = &candidate;
        if (!isTimed)
          break;
      }
    }
    if (!best)
      return failure;
    chosen = std::move(*best);
    return {};
  }

  const RepaddedConvolution &repadded;
  const plan::Convolution &call;
  const PrepareContext &context;
  cudnnHandle_t handle;
  Trials &trials;
  ConvolutionGraph::Pointers pointers;
  std::vector<ChosenEngine> candidates;
};

/// Fills the padded copy of the input, or takes the input's gradient out of it.
Status addCopy(const RepaddedConvolution &repadded, uint8_t *copy, const PrepareContext &context) {
  plan::LocalTransfer transfer = repadded.transfer();
  if (!transfer.destination.buffer)
    context.launch.actions.emplace_back([copy, sizeBytes = repadded.copyBytes()](cudaStream_t stream) {
      return statusOf(cudaMemsetAsync(copy, 0, sizeBytes, stream), "cudaMemsetAsync");
    });
  auto startOf = [&](const plan::Location &side) {
    return side.buffer ? context.addressOf(*side.buffer) : copy;
  };
  // It reduces over no loop, so it has no use for scratch of its own.
  return context.kernels.add(kernelOf(transfer),
                             {startOf(transfer.sources.front()), startOf(transfer.destination)},
                             context.scratch, context.launch);
}

} // namespace

Status Convolutions::add(const plan::Convolution &original, const PrepareContext &context) {
  ALLOT_CHECK(cudnn.open());
  RepaddedConvolution repadded(original, context.typeOf(original.input), context.addresses.plan.precision);
  const plan::Convolution &call = repadded.call();
  std::string problem = describeProblem(repadded, context);
  ChosenEngine &chosen = engines[problem];
  if (!chosen.graph) {
    ALLOT_CHECK(
        EngineSelection(repadded, context, cudnn.handle(), trials).select({choices, problem}, chosen));
    constexpr const char *directions[] = {"forward", "backward-data", "backward-filter"};
    logChoice(llvm::formatv("convolution {0} {1} by {2}: cuDNN engine {3}, ranked {4}{5}",
                            directions[call.direction], plan::shapeStr(call.input.extents),
                            plan::shapeStr(call.filter.extents), chosen.engine.index, chosen.engine.rank,
                            chosen.graph->isFused() ? ", fused" : ""));
  }

  Execution execution(cudnn.handle(), chosen);
  ALLOT_CHECK(execution.bind(pointersOf(call, context, context.addressOf(call.result())),
                             repadded.copyBytes(), context.scratch));
  uint8_t *copy = repadded.copyBytes() > 0 ? execution.copyAddress() : nullptr;
  bool givesInput = call.direction == plan::Convolution::BackwardData;
  if (copy && !givesInput)
    ALLOT_CHECK(addCopy(repadded, copy, context));
  context.launch.actions.emplace_back(
      [execution = std::move(execution)](cudaStream_t) { return execution.run(); });
  if (copy && givesInput)
    ALLOT_CHECK(addCopy(repadded, copy, context));
  return chosen.graph->isFused()
             ? Status{}
             : context.addEpilogue(call.epilogue, call.output, call.output.extents[1].value());
}

} // namespace allot::cuda
