#include "runtime/training/Reporter.h"

#include "ir/support/Text.h"

#include <llvm/Support/Format.h>
#include <llvm/Support/FormatVariadic.h>

#include <cmath>

namespace allot {
namespace {

std::string formatRate(double rate) {
  return rate < 10 ? llvm::formatv("{0:F2}", rate).str() : llvm::formatv("{0:N}", std::llround(rate)).str();
}

std::string lossLabel(const Position &position) {
  return position.scoredRows > 0 ? "  loss " + formatLoss(position.meanLoss()) : "";
}

llvm::json::Value finiteOrNull(std::optional<double> value) {
  return value && std::isfinite(*value) ? llvm::json::Value(*value) : nullptr;
}

} // namespace

std::string formatLoss(double loss) { return llvm::formatv("{0}", llvm::format("%#.4g", loss)); }

void Reporter::endStep(const Position &position, const StepResult &result) {
  rowsTrained += result.rows;
  skippedSteps += isStepSkipped;
  unlabelledSteps += !std::exchange(isStepSkipped, false) && !result.loss;
  auto describe = [&]() -> std::string {
    double stepMs = elapsed.milliseconds() / static_cast<double>(position.step - startStep);
    return llvm::formatv("{0}  step {1}/{2}{3}  {4} samples/s  {5} left", epochLabel(position), position.step,
                         stepCount, lossLabel(position), formatRate(rowsPerSecond(elapsed.milliseconds())),
                         formatDuration(stepMs * static_cast<double>(stepCount - position.step)));
  };
  progress.update(describe, static_cast<double>(position.step) / static_cast<double>(stepCount));
  addToLog([&](llvm::json::OStream &json) {
    json.attribute("step", position.step);
    json.attribute("loss", finiteOrNull(result.loss));
    json.attribute("epoch", position.epoch);
    json.attribute("rows", result.rows);
    json.attribute("lr", result.learningRate);
    if (result.gradientNorm)
      json.attribute("gradient_norm", finiteOrNull(result.gradientNorm));
  });
}

void Reporter::showValidating(const Position &position, double done) {
  progress.update([&] { return epochLabel(position) + lossLabel(position) + "  validating"; }, done);
}

void Reporter::endValidation(const Position &position, const Score &result, double milliseconds) {
  score = result;
  validatingMs += milliseconds;
  addToLog([&](llvm::json::OStream &json) {
    json.attribute("step", position.step);
    json.attribute("epoch", position.epoch);
    json.attribute("validation_loss", finiteOrNull(result.loss));
    if (result.labelCount > 0)
      json.attribute("validation_accuracy", result.accuracy());
  });
}

void Reporter::endEpoch(const Position &position) {
  std::string line = epochLabel(position) + lossLabel(position);
  if (score)
    line += "  validation loss " + formatLoss(score->loss);
  if (score && score->labelCount > 0)
    line += llvm::formatv("  accuracy {0:P1}", score->accuracy());
  progress.note(line);
}

std::string Reporter::summary(const Position &position) const {
  std::string text = llvm::formatv("Trained {0} in {1}.", formatCount(position.step - startStep, "step"),
                                   formatDuration(totalMs));
  double waitingShare = waitingMs / (totalMs - validatingMs);
  if (rowsTrained > 0)
    text += llvm::formatv(" {0} samples/s, with {1:P0} of the time spent waiting for data.",
                          formatRate(rowsPerSecond(totalMs)), waitingShare);
  if (position.scoredRows > 0)
    text += " Mean loss in the last epoch: " + formatLoss(position.meanLoss()) + ".";
  text += "\n";
  if (skippedSteps > 0)
    text += formatCount(skippedSteps, "step") + " had a loss that was not finite, and changed nothing.\n";
  if (unlabelledSteps > 0)
    text += formatCount(unlabelledSteps, "step") + " had no label, and so no loss or gradient.\n";
  if (waitingShare > 0.25 && waitingMs > 10e3)
    text += "Loading the data limits this run, so more devices would not speed it up. Use smaller images, a "
            "faster disk or more cores.\n";
  if (score && score->labelCount > 0)
    text += llvm::formatv("Validation accuracy: {0:P1} ({1} of {2}). ", score->accuracy(),
                          score->correctCount, score->labelCount);
  if (score)
    text += "Validation loss: " + formatLoss(score->loss) + ".\n";
  return text;
}

void Reporter::addToLog(llvm::function_ref<void(llvm::json::OStream &)> writeFields) {
  if (llvm::Error error = log.add(writeFields)) {
    failure = llvm::toString(std::move(error));
    note("warning: training goes on without a log: " + failure);
  }
}

double Reporter::rowsPerSecond(double elapsedMs) const {
  return static_cast<double>(rowsTrained) * 1e3 / (elapsedMs - validatingMs);
}

std::string Reporter::epochLabel(const Position &position) const {
  std::string total = std::to_string(epochCount);
  return llvm::formatv("epoch {0}/{1}", llvm::format_decimal(position.epoch, total.size()), total);
}

} // namespace allot
