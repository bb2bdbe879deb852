#pragma once

#include "runtime/training/Checkpointer.h"
#include "runtime/training/Loader.h"
#include "runtime/training/LossTrend.h"
#include "runtime/training/Reporter.h"
#include "runtime/training/RunStart.h"
#include "runtime/training/StopSignals.h"

namespace allot {

/// In a plan's metadata, it says that a step whose loss is not finite changes nothing.
inline constexpr const char *skipsNonFiniteKey = "skips_non_finite";

/// The loop of `allot train`. Every rank runs it, and makes the same calls on the session in the same order.
class Trainer {
public:
  Trainer(TrainJob task, const TrainOptions &options, RunStart start);

  /// To the last step. After a failure, the message says which checkpoint to carry on from.
  llvm::Error train();
  /// Writes `--checkpoint`, if there is one, and gives what `Checkpointer::commit` does.
  llvm::Expected<std::string> saveCheckpoint();
  /// Saves the steps so far, for a cause that has not harmed them, and returns the cause. With no
  /// `--checkpoint` that can be written, they go beside the weights. A fault in those steps is reported
  /// instead.
  llvm::Error stopFor(llvm::Error cause);

  const LossTrend &lossTrend() const { return trend; }
  /// The result, for people.
  std::string summary() const { return reporter.summary(position); }
  const std::string &logFailure() const { return reporter.logFailure(); }

private:
  llvm::Expected<LoaderOptions> prepare();
  llvm::Error trainEpochs();
  llvm::Error trainUntil(int64_t lastStep, Loader &loader);
  llvm::Error awaitBatch(Loader &loader);
  llvm::Error startRun(Batch batch);
  llvm::Error finishRuns(size_t leftUnfinished);
  llvm::Error judgeBadLoss(const Batch &batch, double loss);
  llvm::Error endStep(int64_t rows, std::optional<double> gradientNorm);
  llvm::Error validate();
  Metadata checkpointNotes() const;
  llvm::Error takeCheckpoint();
  llvm::Expected<std::string> writeCheckpoint(bool isDoubtful);
  llvm::Error writeHeldCheckpoint(bool isDoubtful);
  llvm::Error stopForSignal(uint64_t events);
  std::string placeOf(int64_t step) const;

  TrainJob task;
  const TrainOptions options;
  const RunStart start;
  std::string accumulateProgram;
  /// Counts only steps that have finished soundly.
  Position position;
  Checkpointer checkpointer;
  std::optional<StopSignals> signals;
  LossTrend trend;
  Reporter reporter;

  /// Oldest first.
  std::deque<Batch> unfinished;
  /// The last step whose every run has been started, and the runs started since.
  int64_t startedStep, runsIntoStep = 0;
  /// Of the finished runs of the step under way; empty if it has no label.
  std::optional<double> stepLoss;
};

} // namespace allot
