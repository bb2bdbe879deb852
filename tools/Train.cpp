#include "runtime/data/Weights.h"
#include "tools/Diagnostics.h"
#include "tools/Progress.h"
#include "tools/Source.h"
#include "tools/Stream.h"
#include "tools/Text.h"
#include "tools/Validation.h"

#include <llvm/Support/Format.h>
#include <llvm/Support/FormatVariadic.h>
#include <llvm/Support/JSON.h>

#include <cmath>

namespace allot {
namespace {

struct TrainFlags : Flags {
  std::string dataPath, validationPath, outputPath, logPath;
  std::optional<int64_t> epochs, steps;
  bool noShuffle = false;
};

/// JSON Lines, written a whole line at a time so that it can be followed. Until there is a first line, an
/// older file stays as it is.
class Log {
public:
  explicit Log(std::string path) : path(std::move(path)) {}

  llvm::Error add(llvm::function_ref<void(llvm::json::OStream &)> writeFields) {
    if (path.empty())
      return llvm::Error::success();
    std::error_code code;
    if (!stream)
      stream = std::make_unique<llvm::raw_fd_ostream>(path, code);
    if (!code) {
      llvm::json::OStream json(*stream);
      json.object([&] { writeFields(json); });
      *stream << "\n";
      stream->flush();
      code = stream->error();
      stream->clear_error();
    }
    if (code)
      return userError(path, "cannot write the log: " + code.message(),
                       "name a writable file with room to grow");
    return llvm::Error::success();
  }

private:
  std::string path;
  std::unique_ptr<llvm::raw_fd_ostream> stream;
};

std::string formatLoss(double loss) { return llvm::formatv("{0}", llvm::format("%#.4g", loss)); }

class Trainer {
public:
  Trainer(const TrainFlags &flags, Session &session, const Dataset &data,
          const std::optional<Validator> &validator)
      : flags(flags), session(session), data(data), validator(validator), log(flags.logPath),
        batch(batchOf(flags, session.plan())), order(data.rowCount(), batch) {
    stepCount = std::min(flags.epochs.value_or(flags.steps.value_or(1)) * order.batchCount(),
                         flags.steps.value_or(INT64_MAX));
    epochCount = llvm::divideCeilSigned(stepCount, order.batchCount());
  }

  /// Returns the result, for people.
  llvm::Expected<std::string> train() {
    ALLOT_TRY(session.prepare(trainProgram, std::min(batch, data.rowCount())));
    elapsed = {};
    std::optional<Score> score;
    while (step < stepCount) {
      ALLOT_TRY(trainEpoch());
      std::string line = epochLabel() + "  loss " + formatLoss(meanLoss());
      if (validator) {
        ALLOT_ASSIGN(score, validate());
        line += "  validation loss " + formatLoss(score->loss);
        if (score->labelCount > 0)
          line += llvm::formatv("  accuracy {0:P1}", score->accuracy());
      }
      progress.note(line);
    }
    return summary(score);
  }

private:
  llvm::Error trainEpoch() {
    if (!flags.noShuffle)
      order.shuffle(flags.import.seed, epoch);
    ++epoch;
    lossSum = 0;
    rowsSeen = 0;
    int64_t firstStep = step + 1;
    const std::string &lossName = session.plan().findProgram(trainProgram)->outputs.front().signature.name;
    TensorMap inputs;
    return streamRuns(
        session, trainProgram, std::min(order.batchCount(), stepCount - step),
        [&](int64_t index) -> const TensorMap & { return inputs = data.batch(order.rowsOf(index)); },
        [&](int64_t index, const TensorMap &outputs) {
          return recordStep(outputs.at(lossName).at(0).toReal(), std::ssize(order.rowsOf(index)));
        },
        [&](int64_t index) { return placeOf(firstStep + index); });
  }

  llvm::Error recordStep(double loss, int64_t rows) {
    ++step;
    if (!std::isfinite(loss))
      return userError(
          placeOf(step),
          llvm::Twine("the loss is ") + (std::isnan(loss) ? "NaN" : "infinite") +
              ", so training stopped and no weights were written",
          "lower --lr, and check the data for NaN, for huge values, and for a batch with no label");
    lossSum += loss * static_cast<double>(rows);
    rowsSeen += rows;
    progress.update([&]() -> std::string {
      double stepMs = elapsed.milliseconds() / static_cast<double>(step);
      return llvm::formatv("{0}  step {1}/{2}  loss {3}  {4} a step  {5} left", epochLabel(), step, stepCount,
                           formatLoss(meanLoss()), formatMilliseconds(stepMs),
                           formatMilliseconds(stepMs * static_cast<double>(stepCount - step)));
    });
    return log.add([&](llvm::json::OStream &json) {
      json.attribute("step", step);
      json.attribute("loss", loss);
      json.attribute("epoch", epoch);
      json.attribute("rows", rows);
    });
  }

  llvm::Expected<Score> validate() {
    ALLOT_ASSIGN(Score score, validator->evaluate(session, batch));
    ALLOT_TRY(log.add([&](llvm::json::OStream &json) {
      json.attribute("step", step);
      json.attribute("epoch", epoch);
      json.attribute("validation_loss", std::isfinite(score.loss) ? llvm::json::Value(score.loss) : nullptr);
      if (score.labelCount > 0)
        json.attribute("validation_accuracy", score.accuracy());
    }));
    return score;
  }

  std::string summary(const std::optional<Score> &score) const {
    std::string text =
        llvm::formatv("Trained {0} in {1}. Mean loss in the last epoch: {2}.\n", formatCount(step, "step"),
                      formatMilliseconds(elapsed.milliseconds()), formatLoss(meanLoss()));
    if (score && score->labelCount > 0)
      text += llvm::formatv("Validation accuracy: {0:P1} ({1} of {2}). ", score->accuracy(),
                            score->correctCount, score->labelCount);
    if (score)
      text += "Validation loss: " + formatLoss(score->loss) + ".\n";
    return text;
  }

  double meanLoss() const { return lossSum / static_cast<double>(rowsSeen); }
  std::string placeOf(int64_t number) const { return llvm::formatv("{0}, step {1}", data.path(), number); }
  std::string epochLabel() const {
    std::string total = std::to_string(epochCount);
    return llvm::formatv("epoch {0}/{1}", llvm::format_decimal(epoch, total.size()), total);
  }

  const TrainFlags &flags;
  Session &session;
  const Dataset &data;
  const std::optional<Validator> &validator;
  Log log;
  Progress progress;
  Stopwatch elapsed;
  int64_t batch;
  Epoch order;
  int64_t stepCount = 0, epochCount = 0;
  /// Both count from 1: the last step finished, and the epoch under way.
  int64_t step = 0, epoch = 0;
  /// Over the epoch under way.
  double lossSum = 0;
  int64_t rowsSeen = 0;
};

/// A gradient can be NaN while the loss is finite, and after the last step no loss shows it.
llvm::Error checkNoNaN(const TensorMap &weights, llvm::StringRef dataPath) {
  for (const auto &[name, tensor] : weights) {
    llvm::ArrayRef<uint8_t> bytes = tensor.data.bytes();
    for (size_t offset = 0, size = sizeInBytes(tensor.type); offset < bytes.size(); offset += size)
      if (std::isnan(Scalar::load(tensor.type, &bytes[offset]).real))
        return userError(dataPath, "training left NaN in '" + name + "', so no weights were written",
                         "lower --lr, and check the data for values where the model has no gradient");
  }
  return llvm::Error::success();
}

llvm::Error trainOnData(const TrainFlags &flags) {
  if (!flags.compile.loss && flags.recipePath.empty() && !isPlanSource(flags))
    return usageError("allot train", "--loss is required with model files",
                      "add one, such as --loss cross-entropy");
  ALLOT_TRY(checkOutput(flags, "-o", flags.outputPath, {flags.dataPath, flags.validationPath}));
  ALLOT_TRY(checkOutput(flags, "--log", flags.logPath,
                        {flags.dataPath, flags.validationPath, flags.weightsPath, flags.outputPath}));
  ALLOT_ASSIGN(TensorFile file, TensorFile::open(flags.dataPath, "data"));
  TrainFlags sized = flags;
  sized.import.dataShapes = file.shapes();
  ALLOT_ASSIGN(plan::Plan plan, loadPlan(sized));
  ALLOT_ASSIGN(const plan::Program *train, programOf(plan, trainProgram, flags));
  ALLOT_ASSIGN(Dataset data, Dataset::bind(file, dataInputsOf(*train)));

  std::optional<Validator> validator;
  if (!flags.validationPath.empty()) {
    ALLOT_ASSIGN(const plan::Program *infer, programOf(plan, inferProgram, flags));
    ALLOT_ASSIGN(LossOptions loss, lossOf(plan, flags.import.models.front()));
    ALLOT_ASSIGN(validator, Validator::create(flags.validationPath, *train, *infer, loss));
  }

  ALLOT_ASSIGN(std::unique_ptr<Session> session, openSession(std::move(plan), flags));
  if (flags.outputPath.empty())
    warn("without -o, the trained weights will not be saved");
  ALLOT_ASSIGN(std::string summary, Trainer(flags, *session, data, validator).train());
  if (!flags.outputPath.empty()) {
    ALLOT_ASSIGN(TensorMap weights, readWeights(*session));
    ALLOT_TRY(checkNoNaN(weights, data.path()));
    ALLOT_TRY(writeSafetensors(weights, flags.outputPath));
    llvm::errs() << "Wrote " << flags.outputPath << ".\n";
  }
  llvm::outs() << summary;
  return llvm::Error::success();
}

void declareFlags(FlagList &list, TrainFlags &flags) {
  list.value("--data", "FILE", "Safetensors, with a tensor for each input, and `target`",
             readText(flags.dataPath))
      .required();
  list.value("--validate", "FILE", "Data to evaluate on after each epoch", readText(flags.validationPath));
  list.value("-o", "WEIGHTS", "Where to write the trained weights", readText(flags.outputPath));
  list.value("--epochs", "N", "Passes over the data (default 1, or enough for --steps)",
             readCount("--epochs", flags.epochs));
  list.value("--steps", "N", "Stop after this many steps", readCount("--steps", flags.steps));
  list.toggle("--no-shuffle", "Keep the rows in the file's order", flags.noShuffle);
  list.value("--log", "FILE", "Write a line of JSON for each step", readText(flags.logPath));
  declareSessionFlags(list, flags);
  declareSource(list, flags);
}

} // namespace

Action trainCommand(FlagList &list) { return makeAction(list, trainOnData, declareFlags); }

} // namespace allot
