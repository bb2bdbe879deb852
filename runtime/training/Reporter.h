#pragma once

#include "runtime/training/Log.h"
#include "runtime/training/Position.h"
#include "runtime/training/Progress.h"
#include "runtime/training/Validation.h"

namespace allot {

struct StepResult {
  /// Empty for a step with no label.
  std::optional<double> loss;
  std::optional<double> gradientNorm;
  int64_t rows = 0;
  double learningRate = 0;
};

/// To four digits.
std::string formatLoss(double loss);

/// Tells how a run goes: on standard error, in the log, and in a summary. A log that cannot be written does
/// not stop the run.
class Reporter {
public:
  Reporter(std::string logPath, int64_t startStep, int64_t stepCount, int64_t epochCount)
      : log(std::move(logPath), startStep), startStep(startStep), stepCount(stepCount),
        epochCount(epochCount) {}

  void startClock() { elapsed = {}; }
  void stopClock() { totalMs = elapsed.milliseconds(); }
  /// Time in which the devices stood idle because no batch was ready.
  void addWaiting(double milliseconds) { waitingMs += milliseconds; }

  /// Notes that the step under way will be skipped.
  void skipStep() { isStepSkipped = true; }
  bool hasSkippedSteps() const { return skippedSteps > 0; }
  /// `position` counts the step.
  void endStep(const Position &position, const StepResult &result);
  void showValidating(const Position &position, double done);
  void endValidation(const Position &position, const Score &result, double milliseconds);
  void endEpoch(const Position &position);
  /// Prints a line that stays.
  void note(const llvm::Twine &line) { progress.note(line.str()); }

  std::string summary(const Position &position) const;
  /// Empty unless the log was cut short.
  const std::string &logFailure() const { return failure; }

private:
  void addToLog(llvm::function_ref<void(llvm::json::OStream &)> writeFields);
  double rowsPerSecond(double elapsedMs) const;
  std::string epochLabel(const Position &position) const;

  Log log;
  std::string failure;
  Progress progress;
  int64_t startStep, stepCount, epochCount;
  std::optional<Score> score;
  Stopwatch elapsed;
  int64_t rowsTrained = 0, unlabelledSteps = 0, skippedSteps = 0;
  double totalMs = 0, validatingMs = 0, waitingMs = 0;
  bool isStepSkipped = false;
};

} // namespace allot
