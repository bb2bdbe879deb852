#include "runtime/cuda/Matmul.h"

#include "ir/plan/Printer.h"
#include "runtime/cuda/Log.h"
#include "runtime/cuda/MatmulEpilogue.h"

#include <llvm/Support/FormatVariadic.h>

#include <cmath>

namespace allot::cuda {
namespace {

using Algorithm = LtProduct::Algorithm;

/// Matrices that lie end to end and share their right side are one tall matrix.
plan::Matmul stacked(plan::Matmul call) {
  plan::MatrixLayout lhs = *plan::matrixLayoutOf(call.lhs);
  plan::Size rows = call.lhs.extents[1], allRows = rows * call.lhs.extents[0];
  if (call.rhs.strides[0] != 0 || lhs.transposed || call.lhs.strides[0] != rows * lhs.leadingStride ||
      allRows.value() > INT32_MAX)
    return call;
  call.lhs.extents[0] = call.rhs.extents[0] = call.result.extents[0] = 1;
  call.lhs.extents[1] = call.result.extents[1] = allRows;
  call.lhs.strides[1] = lhs.leadingStride;
  return call;
}

Product productOf(const plan::Matmul &call, Fusion fusion, const PrepareContext &context) {
  auto matricesOf = [&](const plan::View &view, plan::MatrixLayout layout) {
    return Matrices{context.addressOf(view),
                    context.typeOf(view),
                    view.extents[1].value(),
                    view.extents[2].value(),
                    layout,
                    view.strides[0].value()};
  };
  Product product{call.result.extents[0].value(), matricesOf(call.lhs, *plan::matrixLayoutOf(call.lhs)),
                  matricesOf(call.rhs, *plan::matrixLayoutOf(call.rhs)),
                  matricesOf(call.result, {.leadingStride = call.result.extents[2].value()})};
  describeEpilogue(call, fusion, context, product);
  return product;
}

Status noAlgorithmFor(const Product &product, const Gpu &gpu) {
  auto shapeOf = [&](const Matrices &matrices) {
    return plan::shapeStr(plan::Sizes{product.count, matrices.rows, matrices.columns});
  };
  return {.problem = "cuBLASLt has no algorithm for " + shapeOf(product.lhs) + " times " +
                     shapeOf(product.rhs) + " on " + gpu.name(),
          .remedy = "use a smaller batch, or run the plan with --backend cpu"};
}

Status addLaunch(LtProduct call, const Algorithm &algorithm, const PrepareContext &context) {
  uint8_t *workspace = nullptr;
  ALLOT_CHECK(context.scratch.reserve(static_cast<int64_t>(algorithm.workspaceSize), workspace));
  context.launch.actions.emplace_back([call = std::move(call), algorithm, workspace](cudaStream_t stream) {
    return call.run(algorithm, workspace, stream);
  });
  return {};
}

/// Picks how to run the matrices of a step from `first` on, and leaves the code loaded.
class AlgorithmSelection {
public:
  AlgorithmSelection(const plan::Matmul &call, int64_t first, cublasLtHandle_t handle, Trials &trials,
                     const PrepareContext &context)
      : call(call), first(first), handle(handle), trials(trials), context(context) {}

  Status add(EngineChoices &choices) {
    ALLOT_CHECK(listOptions());
    Choice choice{&options.front(), 0};
    // Below this a call takes as long as its launch, whatever the algorithm.
    constexpr double fewestTimedFlops = 1e8;
    const Product &product = options.front().product;
    if (2.0 * product.count * product.lhs.rows * product.lhs.columns * product.rhs.columns >=
        fewestTimedFlops)
      ALLOT_CHECK(choose({choices, describeProblem()}, choice));
    Option &option = *choice.option;
    ALLOT_CHECK(addLaunch(std::move(option.call), option.algorithms[choice.rank], context));
    return addEpilogueKernel(call, option.fusion, wholeProduct(), context);
  }

private:
  /// One way to divide the epilogue, whose first algorithm has run.
  struct Option {
    Fusion fusion;
    Product product;
    /// `trial` writes nothing that outlives a run.
    LtProduct call, trial;
    uint8_t *trialResult = nullptr;
    std::vector<Algorithm> algorithms;
  };
  struct Choice {
    Option *option;
    size_t rank;
  };

  Product wholeProduct() const { return productOf(call, Fusion::Whole, context).partFrom(first); }

  /// Lengths may change with each run, so near sizes share a choice. The first word changes with the way that
  /// we choose.
  std::string describeProblem() const {
    return llvm::formatv("v1 {0} with {1} multiprocessors, cuBLASLt {2}, precision {3}, scratch {4}, {5}",
                         context.gpu.info.name, context.gpu.info.multiprocessorCount, cublasLtGetVersion(),
                         static_cast<int>(context.addresses.plan.precision), context.step.scratchBytes,
                         wholeProduct().describe(/*isRounded=*/true));
  }

  Status runTrial(const Option &option, size_t rank, float scale = 1) const {
    uint8_t *workspace = nullptr;
    ALLOT_CHECK(
        context.scratch.reserve(static_cast<int64_t>(option.algorithms[rank].workspaceSize), workspace));
    return option.trial.run(option.algorithms[rank], workspace, context.gpu.compute(), scale);
  }

  Status describe(Option &option) {
    constexpr int timedAlgorithms = 8;
    plan::Precision precision = context.addresses.plan.precision;
    Product trial = option.product;
    auto divert = [&](const plan::View &view, uint8_t *&address, int spare) -> Status {
      uint8_t *target = nullptr;
      ALLOT_CHECK(trials.targetFor(view, context, target, spare));
      address = target + (address - context.addressOf(view));
      return {};
    };
    ALLOT_CHECK(divert(call.result, trial.result.address, 0));
    if (trial.preActivation && call.gelu == plan::Matmul::Apply)
      ALLOT_CHECK(divert(*call.preActivation, trial.preActivation, 1));
    if (trial.bias && !call.epilogue.bias)
      ALLOT_CHECK(divert(call.lhsSums ? *call.lhsSums : *call.rhsSums, trial.bias, 1));
    option.trialResult = trial.result.address;
    ALLOT_CHECK(option.call.describe(handle, option.product, precision));
    ALLOT_CHECK(option.trial.describe(handle, trial, precision));
    return option.call.findAlgorithms(context.step.scratchBytes, timedAlgorithms, option.algorithms);
  }

  /// Keeps the whole epilogue, if cuBLASLt has it, and the most that it has of the rest.
  Status listOptions() {
    for (Fusion fusion : fusionsOf(call)) {
      Option option{fusion, productOf(call, fusion, context).partFrom(first)};
      Status status = describe(option);
      bool usable = status.ok() && !option.algorithms.empty();
      if (usable)
        status = runTrial(option, 0, NAN);
      // An epilogue may be refused by either call, and with more than one code.
      if (!status.ok() && option.product.epilogue == CUBLASLT_EPILOGUE_DEFAULT)
        return status;
      usable &= status.ok();
      if (usable && fusion == Fusion::Whole && call.epilogue.relu)
        ALLOT_CHECK(trials.isNan(option.trialResult, option.product.result.type, usable));
      if (usable)
        options.push_back(std::move(option));
      // A bias and a ReLU cost no algorithm anything, but the kernels with other epilogues are fewer.
      if (usable && (fusion != Fusion::Whole || !hasCostlyEpilogue(call)))
        break;
    }
    return options.empty() ? noAlgorithmFor(wholeProduct(), context.gpu) : Status{};
  }

  /// Runs an algorithm for the first time. It may refuse, or have a ReLU that turns NaN into 0.
  Status warmUp(Choice choice, bool &usable) const {
    usable = choice.rank == 0 || runTrial(*choice.option, choice.rank, NAN).ok();
    if (usable && choice.rank > 0 && choice.option->fusion == Fusion::Whole && call.epilogue.relu)
      return trials.isNan(choice.option->trialResult, choice.option->product.result.type, usable);
    return {};
  }

  /// An untimed run goes first, so that the GPU is busy and the host's delay is not counted.
  Status measure(Choice choice, double &seconds) const {
    constexpr int runCount = 2;
    ALLOT_CHECK(runTrial(*choice.option, choice.rank));
    ALLOT_CHECK(trials.time(
        [&]() -> Status {
          for (int run = 0; run < runCount; ++run)
            ALLOT_CHECK(runTrial(*choice.option, choice.rank));
          return {};
        },
        seconds));
    seconds = seconds / runCount +
              trials.kernelSeconds(epilogueKernelBytes(call, choice.option->fusion, choice.option->product));
    return {};
  }

  Status choose(EngineChoices::Claim claim, Choice &best) {
    bool usable = false;
    if (std::optional<EngineChoice> known = claim.choice()) {
      Choice choice{known->fused ? &options.front() : &options.back(), static_cast<size_t>(known->rank)};
      if (choice.rank < choice.option->algorithms.size())
        ALLOT_CHECK(warmUp(choice, usable));
      if (usable)
        best = choice;
      return {};
    }
    if (!claim.isTimed)
      return {};
    // A later choice must win by more than timing varies.
    constexpr double clearGain = 0.97;
    double bestSeconds = HUGE_VAL;
    for (Option &option : options)
      for (Choice choice{&option, 0}; choice.rank < option.algorithms.size(); ++choice.rank) {
        double seconds = HUGE_VAL;
        ALLOT_CHECK(warmUp(choice, usable));
        if (usable)
          ALLOT_CHECK(measure(choice, seconds));
        if (seconds < clearGain * bestSeconds)
          std::tie(best, bestSeconds) = std::pair(choice, seconds);
      }
    claim.save({.fused = best.option == &options.front(), .rank = static_cast<int>(best.rank)});
    logChoice(llvm::formatv("matmul {0}: cuBLASLt's algorithm {1} of {2}{3}, {4:F1} us",
                            wholeProduct().describe(/*isRounded=*/false), best.rank + 1,
                            best.option->algorithms.size(),
                            best.option->fusion == Fusion::Whole ? "" : " and a kernel", 1e6 * bestSeconds));
    return {};
  }

  const plan::Matmul &call;
  int64_t first;
  cublasLtHandle_t handle;
  Trials &trials;
  const PrepareContext &context;
  std::vector<Option> options;
};

} // namespace

Status Matmuls::open() {
  if (!handle)
    ALLOT_CALL(cublasLtCreate, Out(handle));
  return {};
}

Status Matmuls::add(const plan::Matmul &call, const PrepareContext &context) {
  ALLOT_CHECK(open());
  plan::Matmul whole = stacked(call);
  for (int64_t first = 0; first < whole.result.extents[0].value(); first += Product::mostMatrices)
    ALLOT_CHECK(AlgorithmSelection(whole, first, handle.get(), trials, context).add(choices));
  return {};
}

Status Matmuls::add(const Product &product, int64_t workspaceBytes, const PrepareContext &context) {
  ALLOT_CHECK(open());
  for (int64_t first = 0; first < product.count; first += Product::mostMatrices) {
    LtProduct call;
    std::vector<Algorithm> algorithms;
    ALLOT_CHECK(call.describe(handle.get(), product.partFrom(first), context.addresses.plan.precision));
    ALLOT_CHECK(call.findAlgorithms(workspaceBytes, 1, algorithms));
    if (algorithms.empty())
      return noAlgorithmFor(product, context.gpu);
    ALLOT_CHECK(addLaunch(std::move(call), algorithms.front(), context));
    // The first run loads the code, which may not happen in a capture.
    ALLOT_CHECK(context.launch.actions.back()(context.gpu.compute()));
  }
  return {};
}

} // namespace allot::cuda
