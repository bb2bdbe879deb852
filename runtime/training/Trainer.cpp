#include "runtime/training/Trainer.h"

#include "ir/support/Diagnostics.h"
#include "ir/support/Files.h"
#include "ir/support/ProgramName.h"
#include "runtime/executor/InputChecks.h"
#include "runtime/training/Stream.h"
#include "runtime/weights/Snapshot.h"

#include <llvm/Support/FormatVariadic.h>

#include <cmath>

namespace allot {
namespace {

/// What one rank may see and all must act on. The lowest bits are signals.
enum Event : uint16_t {
  AnySignal = (1 << StopSignals::bitCount) - 1,
  CheckpointDue = 1 << StopSignals::bitCount,
  DataLate = CheckpointDue << 1,
  DataFailed = DataLate << 1
};

uint64_t dataEvents(const Loader &loader) {
  Loader::Status status = loader.status();
  return status == Loader::Ready ? 0 : status == Loader::Loading ? DataLate : DataFailed;
}

/// The name of the first input, on any rank, with an element that passes `test`; or nothing.
llvm::Expected<std::string> findInputWith(const TensorMap &inputs,
                                          llvm::function_ref<bool(const Scalar &)> test) {
  for (const auto &[name, tensor] : inputs)
    for (int64_t position = 0; position < tensor.elementCount(); ++position)
      if (test(tensor.at(position)))
        return firstMessage(name);
  return firstMessage("");
}

bool hasRoomBeside(llvm::StringRef outputPath) { return !outputPath.empty() && !isStream(outputPath); }

} // namespace

Trainer::Trainer(TrainJob task, const TrainOptions &options, RunStart start)
    : task(std::move(task)), options(options), start(std::move(start)), position(this->start.position),
      checkpointer(options.checkpointPath, options.checkpointInterval.value_or(Interval()), position.step),
      trend(position.lossBaseline), reporter(job::isFirstRank() ? options.logPath : "", position.step,
                                             this->start.stepCount, this->start.epochCount),
      startedStep(position.step) {
  ProgramName name = *ProgramName::parse(this->task.program);
  name.kind = ProgramName::Accumulate;
  accumulateProgram = name.str();
}

llvm::Error Trainer::train() {
  if (!options.resumePath.empty())
    reporter.note(
        llvm::formatv("Resumed from {0} after step {1}{2}.", options.resumePath, position.step,
                      position.step == start.stepCount ? ", where --steps or --epochs already stops" : ""));
  llvm::Error failure = trainEpochs();
  reporter.stopClock();
  Checkpointer::Saved saved =
      checkpointer.saved().value_or(Checkpointer::Saved{options.resumePath, start.position.step});
  if (!failure || saved.path.empty())
    return failure;
  return userError("",
                   llvm::formatv("{0}. --resume {1} carries on after step {2}",
                                 llvm::toString(std::move(failure)), saved.path, saved.step),
                   "");
}

llvm::Expected<LoaderOptions> Trainer::prepare() {
  LoaderOptions loading{
      .order = start.order, .batch = task.batch, .seed = static_cast<uint64_t>(task.session.seed())};
  int64_t fullBatch = std::min(task.batch, start.order.rowCount);
  ALLOT_TRY(task.session.prepare(task.program, fullBatch));
  if (task.accumulation > 1)
    ALLOT_TRY(task.session.prepare(accumulateProgram, fullBatch));
  for (int64_t size : {fullBatch, (start.order.rowCount - 1) % task.batch + 1}) {
    BatchOptions &rows = loading.neededRows[size] = neededRows(task.session, task.program, size);
    if (task.accumulation > 1) {
      BatchOptions more = neededRows(task.session, accumulateProgram, size);
      rows = {.begin = std::min(rows.begin, more.begin), .end = std::max(rows.end, more.end)};
    }
  }
  if (task.loss.isCrossEntropy())
    loading.divisorOf = [labels = task.data.only(task.loss.targetInput().str()),
                         loss = task.loss](llvm::ArrayRef<int64_t> rows) -> llvm::Expected<double> {
      ALLOT_ASSIGN(TensorMap tensors, labels.batch(rows));
      return totalLabelWeight(tensors.at(loss.targetInput().str()), loss);
    };
  loading.check = [this, program = task.session.plan().findProgram(task.program)](
                      const TensorMap &inputs, int64_t step) -> llvm::Error {
    for (const plan::Input &input : program->inputs)
      if (llvm::Error failure = runtime::checkBounds(input, inputs))
        return withPlace(placeOf(step), std::move(failure));
    return llvm::Error::success();
  };
  return loading;
}

llvm::Error Trainer::trainEpochs() {
  ALLOT_ASSIGN(LoaderOptions loading, prepare());
  if (checkpointer.hasPath() || hasRoomBeside(options.outputPath))
    signals.emplace();
  reporter.startClock();
  const DataOrder &order = start.order;
  Loader loader(task.data, std::move(loading), position, start.stepCount);
  for (int64_t rowsLeft = order.rowCount - position.row;; rowsLeft = order.rowCount) {
    ALLOT_TRY(trainUntil(std::min(start.stepCount, position.step + order.stepsFor(rowsLeft)), loader));
    if (position.row == order.rowCount && position.scoredRows == 0 && reporter.hasSkippedSteps())
      return stopFor(userError(task.data.path(),
                               "no step of this epoch had a finite loss, so nothing is being learnt",
                               "lower the learning rate, and check the data for NaN and huge values"));
    if (position.row == order.rowCount && position.scoredRows == 0)
      return userError(task.data.path(), "no row has a label that counts, so nothing can be learnt",
                       "mark only some labels with -100, and give some classes a weight above 0");
    if (task.validator)
      ALLOT_TRY(validate());
    reporter.endEpoch(position);
    if (position.step == start.stepCount)
      return llvm::Error::success();
  }
}

llvm::Error Trainer::trainUntil(int64_t lastStep, Loader &loader) {
  while (startedStep < lastStep) {
    ALLOT_TRY(finishRuns(Session::maxStartedRuns - 1));
    ALLOT_TRY(awaitBatch(loader));
    ALLOT_TRY(startRun(loader.take()));
  }
  return finishRuns(0);
}

/// Acts on signals and the timer too. A checkpoint is taken only between steps, with nothing unfinished.
llvm::Error Trainer::awaitBatch(Loader &loader) {
  uint64_t events = dataEvents(loader);
  if (runsIntoStep == 0)
    events |= StopSignals::received() | (checkpointer.isDueAfter(startedStep) ? CheckpointDue : 0);
  ALLOT_ASSIGN(events, job::agree(events));
  if (events == 0)
    return llvm::Error::success();
  ALLOT_TRY(finishRuns(0));
  if (events & AnySignal)
    return stopForSignal(events);
  if (events & CheckpointDue)
    ALLOT_TRY(takeCheckpoint());
  if (events & DataLate) {
    // The devices are idle now, so this time is lost to loading and to nothing else.
    Stopwatch waited;
    loader.wait();
    ALLOT_ASSIGN(events, job::agree(dataEvents(loader)));
    reporter.addWaiting(waited.milliseconds());
  }
  if (!(events & DataFailed))
    return llvm::Error::success();
  ALLOT_ASSIGN(std::string message, firstMessage(loader.failure()));
  return stopFor(userError("", message, ""));
}

llvm::Error Trainer::startRun(Batch batch) {
  Session &session = task.session;
  double factor = start.schedule.factorAfter(startedStep);
  for (const auto &[name, rate] : start.rates)
    ALLOT_TRY(session.setControl(name, rate * factor));
  if (session.controls().contains(std::string_view(lossScaleInput)))
    ALLOT_TRY(session.setControl(lossScaleInput, batch.share));
  if (llvm::Error failure = session.start(batch.updates ? task.program : accumulateProgram, batch.inputs)) {
    failure = withPlace(placeOf(startedStep + 1), std::move(failure));
    // A run that did not start has changed nothing. But other ranks may have started theirs, and would not
    // join in saving.
    return job::rankCount() == 1 ? stopFor(std::move(failure)) : std::move(failure);
  }
  startedStep += batch.updates;
  runsIntoStep = batch.updates ? 0 : runsIntoStep + 1;
  unfinished.push_back(std::move(batch));
  return llvm::Error::success();
}

llvm::Error Trainer::finishRuns(size_t leftUnfinished) {
  const std::string &lossName = task.session.plan().findProgram(task.program)->outputs.front().signature.name;
  while (unfinished.size() > leftUnfinished) {
    Batch batch = std::move(unfinished.front());
    unfinished.pop_front();
    llvm::Expected<const TensorMap &> outputs = task.session.finish();
    if (!outputs)
      return withPlace(placeOf(position.step + 1), outputs.takeError());
    double loss = outputs->at(lossName).at(0).toReal();
    auto norm = outputs->find(std::string_view(gradientNormOutput));
    auto gradientNorm = norm == outputs->end() ? std::nullopt : std::optional(norm->second.at(0).toReal());
    if (batch.isLabelled && std::isfinite(loss))
      stepLoss = stepLoss.value_or(0) + batch.share * loss;
    else if (batch.isLabelled && task.session.plan().metadata.contains(skipsNonFiniteKey))
      reporter.skipStep();
    else if (batch.isLabelled)
      ALLOT_TRY(judgeBadLoss(batch, loss));
    if (batch.updates)
      ALLOT_TRY(endStep(batch.stepRows, gradientNorm));
  }
  return llvm::Error::success();
}

/// Fails, unless this is a model that computes its own loss and the batch only lacked labels.
llvm::Error Trainer::judgeBadLoss(const Batch &batch, double loss) {
  ALLOT_ASSIGN(std::string badInput,
               findInputWith(batch.inputs, [](const Scalar &value) { return !std::isfinite(value.real); }));
  if (badInput.empty() && std::isnan(loss) && task.loss.kind == LossOptions::Output) {
    ALLOT_ASSIGN(std::string labels, findInputWith(batch.inputs, [](const Scalar &value) {
                   return value.integer == ignoredLabel;
                 }));
    if (!labels.empty() && !llvm::errorToBool(viewWeights(task.session).takeError()))
      return llvm::Error::success();
  }
  ALLOT_TRY(writeHeldCheckpoint(badInput.empty() || trend.isRising()));
  return userError(placeOf(position.step + 1),
                   llvm::Twine("the loss is ") + (std::isnan(loss) ? "NaN" : "infinite") +
                       ", so training stopped and no weights were written",
                   badInput.empty() ? "lower --lr, and check the data for huge values"
                                    : "remove the NaN or infinity from the data's '" + badInput +
                                          "', and add --accept-changes to any --resume");
}

llvm::Error Trainer::endStep(int64_t rows, std::optional<double> gradientNorm) {
  std::optional<double> loss = std::exchange(stepLoss, std::nullopt);
  if (position.row == start.order.rowCount)
    position = {position.step, position.epoch + 1};
  double rate = start.rates.at(learningRateInput.str()) * start.schedule.factorAfter(position.step);
  ++position.step;
  position.row += rows;
  if (loss) {
    position.scoredRows += rows;
    position.lossSum += *loss * static_cast<double>(rows);
    trend.add(*loss);
  }
  position.lossBaseline = trend.baseline();
  reporter.endStep(position, {loss, gradientNorm, rows, rate});
  return writeHeldCheckpoint(trend.isRising());
}

llvm::Error Trainer::validate() {
  Stopwatch validating;
  uint64_t events = 0;
  llvm::Expected<Score> score =
      task.validator->evaluate(task.session, task.batch, [&](double done) -> llvm::Error {
        reporter.showValidating(position, done);
        ALLOT_ASSIGN(events, job::agree(StopSignals::received()));
        return events == 0 ? llvm::Error::success() : userError("", "stopped", "");
      });
  if (events != 0) {
    llvm::consumeError(score.takeError());
    return stopForSignal(events);
  }
  if (!score)
    return stopFor(score.takeError());
  reporter.endValidation(position, *score, validating.milliseconds());
  return llvm::Error::success();
}

Metadata Trainer::checkpointNotes() const {
  Metadata notes = notesOf(position, start.order);
  notes.insert(start.notes.begin(), start.notes.end());
  return notes;
}

llvm::Error Trainer::takeCheckpoint() {
  return withPlace(placeOf(position.step), checkpointer.take(task.session, position.step, checkpointNotes()));
}

llvm::Expected<std::string> Trainer::writeCheckpoint(bool isDoubtful) {
  ALLOT_ASSIGN(std::string failure, checkpointer.commit(isDoubtful));
  if (isDoubtful && failure.empty())
    reporter.note("warning: training may have diverged, so its state went to " + checkpointer.doubtfulPath() +
                  ", and not to " + options.checkpointPath);
  return failure;
}

/// Of the timer, now that the step after it has shown its loss.
llvm::Error Trainer::writeHeldCheckpoint(bool isDoubtful) {
  if (!checkpointer.isHolding())
    return llvm::Error::success();
  ALLOT_ASSIGN(std::string failure, writeCheckpoint(isDoubtful));
  if (!failure.empty())
    reporter.note("warning: training goes on without a new checkpoint: " + failure);
  return llvm::Error::success();
}

llvm::Expected<std::string> Trainer::saveCheckpoint() {
  if (!checkpointer.hasPath())
    return "";
  ALLOT_TRY(takeCheckpoint());
  return writeCheckpoint(trend.isRising());
}

llvm::Error Trainer::stopFor(llvm::Error cause) {
  std::string message = llvm::toString(std::move(cause));
  ALLOT_TRY(finishRuns(0));
  auto save = [&]() -> llvm::Expected<std::string> {
    // An update that is half accumulated is given up, and a resumed run makes it again.
    if (runsIntoStep > 0) {
      ALLOT_TRY(clearGradientSums(task.session));
      task.session.setStep(task.session.step() - std::exchange(runsIntoStep, 0));
    }
    ALLOT_ASSIGN(std::string failure, saveCheckpoint());
    if ((checkpointer.hasPath() && failure.empty()) || !hasRoomBeside(options.outputPath))
      return failure;
    ALLOT_ASSIGN(failure, checkpointer.writeBeside(options.outputPath, task.session, position.step,
                                                   checkpointNotes()));
    if (const std::optional<Checkpointer::Saved> &saved = checkpointer.saved(); saved && failure.empty())
      reporter.note("Wrote " + saved->path + ".");
    return failure;
  };
  if (position.step > start.position.step) {
    llvm::Expected<std::string> saved = save();
    if (std::string failure = saved ? *saved : llvm::toString(saved.takeError()); !failure.empty())
      reporter.note("warning: no new checkpoint was written: " + failure);
  }
  return userError("", message, "");
}

llvm::Error Trainer::stopForSignal(uint64_t events) {
  return stopFor(userError("allot train",
                           llvm::formatv("stopped by {0} after step {1} of {2}", StopSignals::nameOf(events),
                                         position.step, start.stepCount),
                           "give the same command again"));
}

std::string Trainer::placeOf(int64_t step) const {
  return llvm::formatv("{0}, step {1}", task.data.path(), step);
}

} // namespace allot
