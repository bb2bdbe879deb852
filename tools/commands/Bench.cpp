#include "ir/support/Diagnostics.h"
#include "ir/support/Files.h"
#include "ir/support/ProgramName.h"
#include "ir/support/Text.h"
#include "runtime/distributed/Job.h"
#include "runtime/training/Progress.h"
#include "runtime/training/Stream.h"
#include "tools/commandline/Machine.h"
#include "tools/commandline/Outputs.h"
#include "tools/commandline/Source.h"
#include "tools/report/Explanation.h"
#include "tools/report/Findings.h"
#include "tools/report/Profile.h"
#include "tools/report/Trace.h"

#include <llvm/Support/FormatVariadic.h>
#include <llvm/Support/JSON.h>

#include <random>

namespace allot {
namespace {

struct BenchFlags : Flags {
  std::optional<int64_t> steps;
  bool json = false, compare = false, profile = false;
  std::string tracePath;
};

constexpr int64_t defaultSteps = 20;
constexpr double warmUpMs = 200;
constexpr size_t tracedSteps = 5;

struct Timing {
  std::string name;
  double predictedMs = 0;
  /// Of each timed step, in rising order. Empty for a baseline that does not fit.
  std::vector<double> stepsMs;

  double medianMs() const { return (stepsMs[(stepsMs.size() - 1) / 2] + stepsMs[stepsMs.size() / 2]) / 2; }
};

/// Floats are in [0, 1), which suits probabilities too. Integers are below `integerBound`.
TensorMap randomInputs(const plan::Program &program, int64_t batch, int64_t integerBound) {
  std::mt19937_64 random(0);
  TensorMap tensors;
  for (const plan::Signature &input : dataInputsOf(program)) {
    HostTensor &tensor = tensors[input.name] = {input.type, shapeAt(input, batch)};
    size_t elementBytes = sizeInBytes(input.type);
    int64_t bound = input.type == ElementType::Bool ? 2 : integerBound;
    std::vector<uint8_t> bytes(tensor.elementCount() * elementBytes);
    for (size_t offset = 0; offset < bytes.size(); offset += elementBytes)
      (isFloat(input.type) ? Scalar::fromReal(input.type, static_cast<double>(random() >> 40) * 0x1p-24)
                           : Scalar::fromInteger(input.type, static_cast<int64_t>(random() % bound)))
          .store(&bytes[offset]);
    tensor.data = Blob::copyOf(bytes);
  }
  return tensors;
}

/// A plan does not say which labels and indices are in range, so ever smaller ones are tried until a step
/// passes.
llvm::Expected<TensorMap> validInputs(Session &session, const plan::Program &program, int64_t batch) {
  for (int64_t bound : {1000, 100, 10, 2}) {
    TensorMap inputs = randomInputs(program, batch, bound);
    if (!llvm::errorToBool(session.run(program.name, inputs).takeError()))
      return inputs;
  }
  TensorMap inputs = randomInputs(program, batch, 1);
  ALLOT_TRY(withPlace("random data", session.run(program.name, inputs).takeError()));
  return inputs;
}

/// Gives the inputs that it ran on.
llvm::Expected<TensorMap> warmUp(Session &session, llvm::StringRef name, const BenchFlags &flags) {
  int64_t batch = batchOf(flags, session.plan());
  ALLOT_ASSIGN(const plan::Program *program, programOf(session.plan(), name, flags));
  ALLOT_TRY(session.prepare(name, batch));
  ALLOT_ASSIGN(TensorMap inputs, validInputs(session, *program, batch));
  Stopwatch warming;
  for (uint64_t isWarm = 0; !isWarm;) {
    ALLOT_TRY(session.run(name, inputs).takeError());
    ALLOT_ASSIGN(isWarm, job::agree(warming.milliseconds() >= warmUpMs));
  }
  return inputs;
}

/// Steps follow each other as they do in training, and a step's time runs from the end of the one before.
llvm::Expected<Timing> measure(llvm::StringRef name, plan::Plan plan, const Report &report,
                               const BenchFlags &flags) {
  int64_t steps = flags.steps.value_or(defaultSteps);
  ALLOT_ASSIGN(std::unique_ptr<Session> session, openSession(std::move(plan), flags));
  ALLOT_ASSIGN(TensorMap inputs, warmUp(*session, report.program, flags));

  // It times the runs that update, and not those that only accumulate.
  Timing timing{name.str(), report.accumulation > 1 ? report.programs.front().stepMs : report.stepMs};
  timing.stepsMs.reserve(steps);
  Progress progress;
  Stopwatch clock;
  double lastMs = 0;
  ALLOT_TRY(streamRuns(
      *session, report.program, steps, [&](int64_t) -> const TensorMap & { return inputs; },
      [&](int64_t index, const TensorMap &) {
        double nowMs = clock.milliseconds();
        timing.stepsMs.push_back(nowMs - std::exchange(lastMs, nowMs));
        progress.update(
            [&] { return llvm::formatv("timing {0}: step {1}/{2}", name, index + 1, steps).str(); });
        return llvm::Error::success();
      },
      [](int64_t) { return "random data"; }));
  llvm::sort(timing.stepsMs);
  return timing;
}

llvm::Expected<Timing> measureBaseline(const Report::Baseline &baseline, BenchFlags flags) {
  if (!baseline.fits)
    return Timing{baseline.name, baseline.stepMs};
  ALLOT_ASSIGN(flags.compile.strategy, parseStrategy(baseline.name));
  flags.compile.pins.clear();
  flags.compile.sharding.reset();
  flags.compile.mergeRegions = true;
  flags.import.warn = [](llvm::StringRef) {};
  ALLOT_ASSIGN(plan::Plan plan, loadPlan(flags));
  ALLOT_ASSIGN(Report report, reportOf(plan, flags));
  return measure(baseline.name, std::move(plan), report, flags);
}

/// A few steps, fastest first. Timing each launch slows them, so they have a session of their own.
llvm::Expected<std::vector<Timeline>> traceSteps(const plan::Plan &plan, llvm::StringRef program,
                                                 const BenchFlags &flags) {
  ALLOT_ASSIGN(std::unique_ptr<Session> session, openSession(plan, flags, {.traceSteps = true}));
  ALLOT_ASSIGN(TensorMap inputs, warmUp(*session, program, flags));
  std::vector<Timeline> runs(tracedSteps);
  for (Timeline &run : runs) {
    ALLOT_TRY(session->run(program, inputs).takeError());
    for (const StepSpan &span : session->takeTrace()) {
      run.steps.push_back({.step = span.step,
                           .device = span.device,
                           .queue = span.isCommunication ? SimulatedStep::Transfer : SimulatedStep::Compute,
                           .beginSeconds = span.beginSeconds,
                           .endSeconds = span.endSeconds});
      run.seconds = std::max(run.seconds, span.endSeconds);
    }
  }
  llvm::sort(runs, [](const Timeline &a, const Timeline &b) { return a.seconds < b.seconds; });
  return runs;
}

std::string predictionLabel(const Report &report) {
  return "predicted for " + report.cluster + (isExtrapolated(report) ? " (extrapolated)" : "");
}

llvm::Error saveTrace(const plan::Plan &plan, const Report &report, llvm::StringRef hardware,
                      Timeline measured, const BenchFlags &flags) {
  const plan::Program &program = *plan.findProgram(report.program);
  std::vector<NamedTimeline> timelines = {{("measured on " + hardware).str(), std::move(measured)}};
  if (batchOf(flags, plan) == plan.maxBatch)
    timelines.push_back({predictionLabel(report), simulateTimeline(plan, program, clusterOf(report))});
  else
    warn("--trace: the predicted step is left out, as it is for another batch");
  if (!job::isFirstRank())
    return llvm::Error::success();
  return writeFileAtomically(flags.tracePath, [&](llvm::raw_ostream &out) {
    writeTrace(plan, program, batchOf(flags, plan), timelines, out);
    return llvm::Error::success();
  });
}

void writeFields(llvm::json::OStream &json, const Timing &timing) {
  if (!timing.stepsMs.empty()) {
    json.attribute("step_ms", timing.medianMs());
    json.attribute("min_ms", timing.stepsMs.front());
    json.attribute("max_ms", timing.stepsMs.back());
  }
  json.attribute("predicted_ms", timing.predictedMs);
}

void printJson(const Report &report, int64_t batch, llvm::StringRef hardware, llvm::ArrayRef<Timing> timings,
               const std::optional<Profile> &profile) {
  llvm::json::OStream json(llvm::outs(), 2);
  json.object([&] {
    writeFields(json, timings.front());
    json.attribute("extrapolated", report.extrapolated);
    json.attribute("program", report.program);
    json.attribute("hardware", hardware);
    json.attribute("batch", batch);
    json.attribute("steps", timings.front().stepsMs.size());
    if (profile) {
      json.attributeBegin("profile");
      profile->writeJson(json);
      json.attributeEnd();
    }
    if (timings.size() == 1)
      return;
    json.attributeObject("baselines", [&] {
      for (const Timing &timing : timings.drop_front())
        json.attributeObject(timing.name, [&] {
          writeFields(json, timing);
          json.attribute("fits", !timing.stepsMs.empty());
        });
    });
  });
  llvm::outs() << "\n";
}

void printTable(const Report &report, int64_t batch, llvm::StringRef backend, llvm::StringRef hardware,
                llvm::ArrayRef<Timing> timings) {
  double medianMs = timings.front().medianMs();
  llvm::outs() << llvm::formatv(
      "Measured on the {0} backend: {1} for {2} step at batch {3}, the median of {4}.\nHardware: {5}.\n\n",
      backend, formatMilliseconds(medianMs), hasBackwardPass(report.program) ? "a training" : "an inference",
      batch, timings.front().stepsMs.size(), hardware);
  std::string predicted = ">" + predictionLabel(report);
  Table table({"strategy", ">median", ">relative", ">fastest", ">slowest", predicted});
  for (const Timing &timing : timings) {
    if (timing.stepsMs.empty())
      table.add({timing.name, "does not fit", "", "", "", formatMilliseconds(timing.predictedMs)});
    else
      table.add({timing.name, formatMilliseconds(timing.medianMs()),
                 llvm::formatv("{0:F2}x", timing.medianMs() / medianMs),
                 formatMilliseconds(timing.stepsMs.front()), formatMilliseconds(timing.stepsMs.back()),
                 formatMilliseconds(timing.predictedMs)});
  }
  table.print(llvm::outs());
}

llvm::Error bench(const BenchFlags &given) {
  BenchFlags flags = given;
  if (flags.compare)
    ALLOT_TRY(refusePlan(flags, "--compare"));
  ALLOT_TRY(checkOutput(flags, "--trace", flags.tracePath));
  ALLOT_TRY(checkSuffix(flags.tracePath, "JSON", {".json"}));
  ALLOT_ASSIGN(plan::Plan plan, loadPlan(flags));
  // A plan for throughput takes `--batch` rows for each replica. The baselines are timed on all of those.
  if (!isPlanSource(flags)) {
    flags.batch = plan.maxBatch;
    flags.compile.goal = InferenceGoal::Latency;
  }
  ALLOT_ASSIGN(Report report, reportOf(plan, flags));
  ALLOT_TRY(checkReport(report, plan, flags.import.models.front()));
  int64_t batch = batchOf(flags, plan);
  std::string backend = flags.backend.empty() ? plan.backend : flags.backend;
  std::vector<int> ordinals;
  for (int device : plan::usedDevices(plan))
    ordinals.push_back(plan.deviceOrdinals[device]);

  std::vector<Timing> timings;
  ALLOT_ASSIGN(timings.emplace_back(), measure("this plan", plan, report, flags));
  if (flags.compare)
    for (const Report::Baseline &baseline : report.baselines) {
      ALLOT_ASSIGN(timings.emplace_back(), measureBaseline(baseline, flags));
    }
  ALLOT_ASSIGN(std::string hardware, describeHardware(backend, ordinals));
  std::vector<Timeline> traced;
  if (flags.profile || !flags.tracePath.empty()) {
    ALLOT_ASSIGN(traced, traceSteps(plan, report.program, flags));
  }
  if (!flags.tracePath.empty())
    ALLOT_TRY(saveTrace(plan, report, hardware, traced[tracedSteps / 2], flags));
  std::optional<Profile> profile;
  if (flags.profile)
    profile.emplace(plan, *plan.findProgram(report.program), batch, traced);
  if (flags.json) {
    printJson(report, batch, hardware, timings, profile);
    return llvm::Error::success();
  }
  printTable(report, batch, backend, hardware, timings);
  if (profile)
    profile->print(llvm::outs());
  return llvm::Error::success();
}

void declareBenchFlags(FlagList &list, BenchFlags &flags) {
  list.value("--steps", "N", "The steps to time, after warming up (default 20)",
             readCount("--steps", flags.steps));
  list.toggle("--json", "Print JSON", flags.json);
  list.toggle("--compare", "Time the baselines too", flags.compare);
  list.toggle("--profile", "List the time by kind of work, by module and by step", flags.profile);
  list.value("--trace", "FILE", "Write a measured and a predicted step, for Perfetto",
             readText(flags.tracePath));
  declareSessionFlags(list, flags);
  declareSource(list, flags);
}

} // namespace

Action benchCommand(FlagList &list) { return makeAction(list, bench, declareBenchFlags); }

} // namespace allot
