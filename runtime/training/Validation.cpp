#include "runtime/training/Validation.h"

#include "runtime/distributed/Job.h"
#include "runtime/training/Stream.h"

#include <llvm/Support/FormatVariadic.h>

#include <cmath>

namespace allot {
namespace {

/// A label outside the classes is refused before it is used, so its weight does not matter.
double weightOf(int64_t label, const LossOptions &loss) {
  return label >= 0 && label < std::ssize(loss.classWeights) ? loss.classWeights[label] : 1;
}

/// Visits those that are scored. No position predicts the first token of a text.
void forEachLabel(const HostTensor &labels, const LossOptions &loss,
                  llvm::function_ref<void(int64_t)> visit) {
  for (int64_t position = 0; position < labels.elementCount(); ++position)
    if (int64_t label = labels.at(position).integer;
        label != ignoredLabel && (loss.kind != LossOptions::NextToken || position % labels.shape.back() != 0))
      visit(label);
}

llvm::Error checkLabels(const Dataset &data, const LossOptions &loss, int64_t batch, int64_t classCount) {
  std::string name = loss.targetInput().str(), place = data.path() + ": tensor '" + name + "'";
  Dataset targets = data.only(name);
  Epoch order(targets.rowCount(), batch);
  int64_t counted = 0;
  for (int64_t index = 0; index < order.batchCount(); ++index) {
    ALLOT_ASSIGN(TensorMap tensors, targets.batch(order.rowsOf(index)));
    std::optional<int64_t> outside;
    forEachLabel(tensors.at(name), loss, [&](int64_t label) {
      ++counted;
      if (!outside && (label < 0 || label >= classCount))
        outside = label;
    });
    if (outside)
      return userError(place, llvm::formatv("label {0} is outside 0 to {1}", *outside, classCount - 1),
                       "number the classes from 0, and mark labels to ignore with -100");
  }
  if (counted == 0)
    return userError(place, "every label is -100, so nothing can be scored", "give some rows a class");
  return llvm::Error::success();
}

} // namespace

double totalLabelWeight(const HostTensor &labels, const LossOptions &loss) {
  double total = 0;
  forEachLabel(labels, loss, [&](int64_t label) { total += weightOf(label, loss); });
  return total;
}

llvm::Expected<Validator> Validator::create(const DataSource &source, const plan::Plan &plan,
                                            const LossOptions &loss, llvm::StringRef file) {
  llvm::StringRef name = loss.kind == LossOptions::Output ? inferProgram : evaluateProgram;
  const plan::Program *program = plan.findProgram(name), *infer = plan.findProgram(inferProgram);
  if (!program)
    return userError(
        file, "the plan has no '" + name + "' program, which --validate runs",
        "compile the model again; or leave --validate out, and score the outputs of `allot run`");
  ALLOT_ASSIGN(BoundProgram bound, bindProgram(source, plan, *program));
  ALLOT_TRY(job::requireSame("the number of rows to validate on", std::to_string(bound.data.rowCount()),
                             "give every machine the same data"));
  if (loss.isCrossEntropy()) {
    llvm::SmallVector<int64_t, 4> scores = shapeAt(infer->outputs.front().signature, 1);
    ALLOT_TRY(checkLabels(bound.data, loss, plan.maxBatch,
                          loss.kind == LossOptions::NextToken ? scores.back() : scores[1]));
  }
  return Validator(loss, bound.program->name, std::move(bound.data));
}

llvm::Expected<Score> Validator::evaluate(Session &session, int64_t batch,
                                          llvm::function_ref<llvm::Error(double)> afterBatch) const {
  const std::string &lossName = loss.kind == LossOptions::Output
                                    ? loss.output
                                    : session.plan().findProgram(programName)->outputs.front().signature.name;
  std::string labelsName = loss.targetInput().str();
  Dataset targets = rows.only(labelsName);
  Score score;
  double totalWeight = 0;
  auto take = [&](llvm::ArrayRef<int64_t> positions, const TensorMap &outputs) -> llvm::Error {
    auto weight = static_cast<double>(positions.size());
    if (loss.isCrossEntropy()) {
      ALLOT_ASSIGN(TensorMap labels, targets.batch(positions));
      weight = totalLabelWeight(labels.at(labelsName), loss);
      if (auto correct = outputs.find(std::string_view(correctOutput)); correct != outputs.end()) {
        score.correctCount += correct->second.at(0).integer;
        forEachLabel(labels.at(labelsName), loss, [&](int64_t) { ++score.labelCount; });
      }
    }
    // The loss of a batch with no label is 0/0.
    if (weight > 0)
      score.loss += weight * outputs.at(lossName).at(0).toReal();
    totalWeight += weight;
    return afterBatch(static_cast<double>(positions.back() + 1) / static_cast<double>(rows.rowCount()));
  };
  ALLOT_TRY(inferInBatches(session, programName, rows, batch, take));
  score.loss /= totalWeight;
  return score;
}

} // namespace allot
