#include "tools/Validation.h"

#include "tools/Stream.h"

#include <llvm/Support/FormatVariadic.h>

#include <cmath>

namespace allot {
namespace {

constexpr const char *targetName = "target";
constexpr int64_t ignoredLabel = -100;

llvm::Error checkLabels(const Dataset &targets, int64_t classCount) {
  HostTensor labels = targets.batch(Epoch(targets.rowCount(), targets.rowCount()).rowsOf(0)).at(targetName);
  int64_t counted = 0;
  for (int64_t position = 0; position < labels.elementCount(); ++position) {
    int64_t label = labels.at(position).integer;
    if (label != ignoredLabel && (label < 0 || label >= classCount))
      return userError(targets.path() + ": tensor 'target'",
                       llvm::formatv("label {0} is outside 0 to {1}", label, classCount - 1),
                       "number the classes from 0, and mark labels to ignore with -100");
    counted += label != ignoredLabel;
  }
  if (counted == 0)
    return userError(targets.path() + ": tensor 'target'", "every label is -100, so nothing can be scored",
                     "give some rows a class");
  return llvm::Error::success();
}

/// Adds the losses, rather than their mean, to `score`. Classes are on axis 1.
void addClassScores(const HostTensor &logits, const HostTensor &labels, Score &score) {
  int64_t classCount = logits.shape[1], innerCount = labels.elementCount() / logits.shape[0];
  std::vector<double> row(classCount);
  for (int64_t position = 0; position < labels.elementCount(); ++position) {
    int64_t label = labels.at(position).integer;
    if (label == ignoredLabel)
      continue;
    int64_t first = position / innerCount * classCount * innerCount + position % innerCount;
    for (int64_t k = 0; k < classCount; ++k)
      row[k] = logits.at(first + k * innerCount).real;
    auto highest = llvm::max_element(row);
    double sum = 0;
    for (double logit : row)
      sum += std::exp(logit - *highest);
    score.loss += *highest + std::log(sum) - row[label];
    score.correctCount += highest - row.begin() == label;
    ++score.labelCount;
  }
}

/// As torch.nn.functional defines each, with its floor under the logarithms.
double elementLoss(LossOptions::Kind kind, double output, double target) {
  switch (kind) {
  case LossOptions::MeanSquared:
    return (output - target) * (output - target);
  case LossOptions::L1:
    return std::abs(output - target);
  case LossOptions::Bce:
    return -target * std::max(std::log(output), -100.0) -
           (1 - target) * std::max(std::log1p(-output), -100.0);
  case LossOptions::BceLogits:
    return std::max(output, 0.0) - output * target + std::log1p(std::exp(-std::abs(output)));
  default:
    return output;
  }
}

} // namespace

llvm::Expected<Validator> Validator::create(llvm::StringRef path, const plan::Program &train,
                                            const plan::Program &infer, const LossOptions &loss) {
  ALLOT_ASSIGN(TensorFile file, TensorFile::open(path, "data"));
  Validator validator;
  validator.kind = loss.kind;
  ALLOT_ASSIGN(validator.inputs, Dataset::bind(file, dataInputsOf(infer)));
  if (loss.kind == LossOptions::Output) {
    validator.outputName = loss.output;
    return validator;
  }

  const plan::Signature &output = infer.outputs.front().signature;
  validator.outputName = output.name;
  // Binding the target beside the inputs checks that they have the same rows.
  std::vector<plan::Signature> signatures = dataInputsOf(train);
  ALLOT_TRY(Dataset::bind(file, signatures).takeError());
  llvm::erase_if(signatures, [](const plan::Signature &input) { return input.name != targetName; });
  ALLOT_ASSIGN(validator.targets, Dataset::bind(file, signatures));
  if (loss.kind == LossOptions::CrossEntropy)
    ALLOT_TRY(checkLabels(validator.targets, shapeAt(output, 1)[1]));
  return validator;
}

llvm::Expected<Score> Validator::evaluate(Session &session, int64_t batch) const {
  Score score;
  double weight = 0;
  ALLOT_TRY(
      inferInBatches(session, inputs, batch, [&](llvm::ArrayRef<int64_t> rows, const TensorMap &outputs) {
        const HostTensor &output = outputs.at(outputName);
        HostTensor target = kind == LossOptions::Output ? output : targets.batch(rows).at(targetName);
        if (kind == LossOptions::CrossEntropy) {
          addClassScores(output, target, score);
          weight = static_cast<double>(score.labelCount);
          return llvm::Error::success();
        }
        double sum = 0;
        for (int64_t position = 0; position < output.elementCount(); ++position)
          sum += elementLoss(kind, output.at(position).toReal(), target.at(position).toReal());
        score.loss += sum / static_cast<double>(output.elementCount()) * static_cast<double>(rows.size());
        weight += static_cast<double>(rows.size());
        return llvm::Error::success();
      }));
  score.loss /= weight;
  return score;
}

} // namespace allot
