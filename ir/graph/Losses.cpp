#include "ir/graph/Losses.h"

#include <cmath>

namespace allot {

void checkLabels(Builder &b, Value labels, int64_t classCount, std::optional<int64_t> ignoredLabel) {
  b.checkRange(labels, {.min = 0,
                        .max = classCount - 1,
                        .except = ignoredLabel,
                        .subject = "label",
                        .remedy = "number the classes from 0, or give the model an output for each class"});
}

static bool requireLabels(Builder &b, const TensorType &scores, Value labels, int64_t axis,
                          bool fixesClasses) {
  Shape rows = scores.shape;
  if (scores.rank() > axis)
    rows.erase(rows.begin() + axis);
  if (scores.rank() <= axis || (fixesClasses && !scores.dim(axis).size.isStatic()) ||
      labels->type.shape != rows)
    b.fail("cannot score " + scores.str() + " against the labels " + labels->type.str(),
           "put the classes on axis " + llvm::Twine(axis) +
               ", and give one label for each position on the other axes");
  return !b.failed();
}

Value negativeLogLikelihood(Builder &b, Value logProbabilities, Value labels,
                            const ClassLossOptions &options) {
  const TensorType &scores = logProbabilities->type;
  if (requireLabels(b, scores, labels, options.classAxis, /*fixesClasses=*/true))
    checkLabels(b, labels, scores.dim(options.classAxis).size.scale, options.ignoredLabel);
  return uncheckedNegativeLogLikelihood(b, logProbabilities, labels, options);
}

Value uncheckedNegativeLogLikelihood(Builder &b, Value logProbabilities, Value labels,
                                     const ClassLossOptions &options) {
  const TensorType &scores = logProbabilities->type;
  int64_t axis = options.classAxis;
  if (!requireLabels(b, scores, labels, axis, /*fixesClasses=*/false))
    return labels;
  Shape rows = labels->type.shape;
  labels = b.cast(labels, ElementType::I64);

  // A masked sum, and not a gather: it fuses with the softmax, and the classes can be split like any other
  // axis.
  Value isLabel = b.equal(b.iota(scores.shape, axis), b.broadcastOver(labels, scores.shape, axis));
  Value weights = b.splat(Scalar::fromReal(scores.element, 1), rows);
  if (options.classWeights)
    weights = b.gather(options.classWeights, labels, 0);
  Value losses = b.mul(b.apply(ScalarOp::Neg, b.sum(b.mask(isLabel, logProbabilities), axis)), weights);
  if (options.labelSmoothing != 0) {
    Value weighted = logProbabilities;
    if (options.classWeights)
      weighted = b.mul(weighted, b.broadcast(options.classWeights, scores.shape, axis));
    losses = b.sub(b.scale(losses, 1 - options.labelSmoothing),
                   b.scale(b.mean(weighted, axis), options.labelSmoothing));
  }
  if (options.ignoredLabel) {
    Value ignored = b.splat(Scalar::fromInteger(ElementType::I64, *options.ignoredLabel), rows);
    Value counts = b.apply(ScalarOp::Not, b.equal(labels, ignored));
    losses = b.mask(counts, losses);
    weights = b.mask(counts, weights);
  }
  if (options.reduction == LossReduction::None)
    return losses;
  Ints everyAxis = axesOf(scores.rank() - 1);
  Value total = b.sum(losses, everyAxis);
  if (options.reduction == LossReduction::Sum)
    return total;
  Value divisor = b.sum(weights, everyAxis);
  if (options.isEmptyMeanZero)
    divisor = b.select(b.apply(ScalarOp::Equal, divisor, 0), b.splatLike(divisor, INFINITY), divisor);
  return b.div(total, divisor);
}

/// Checks are of integers, and rounding outward keeps a value on its side of 0 and of 1.
static void checkProbabilities(Builder &b, Value x, llvm::StringRef subject, llvm::StringRef remedy) {
  Value rounded =
      b.select(b.apply(ScalarOp::Less, x, 0), b.apply(ScalarOp::Floor, x), b.apply(ScalarOp::Ceil, x));
  b.checkRange(
      b.cast(rounded, ElementType::I64),
      {.min = 0, .max = 1, .subject = (subject + " that rounds outward to").str(), .remedy = remedy.str()});
}

Value binaryCrossEntropy(Builder &b, Value probabilities, Value target) {
  checkProbabilities(b, b.stopGradient(probabilities), "an output",
                     "use --loss bce-logits for raw scores, or end the model with a sigmoid");
  checkProbabilities(b, b.stopGradient(target), "a target", "scale the targets to lie from 0 to 1");
  return uncheckedBinaryCrossEntropy(b, probabilities, target);
}

Value uncheckedBinaryCrossEntropy(Builder &b, Value probabilities, Value target) {
  // PyTorch clamps the value and the gradient separately, so neither is the other's derivative at 0 and 1.
  Value p = b.stopGradient(probabilities);
  auto complement = [&](Value x) { return b.sub(b.splatLike(x, 1), x); };
  auto clamped = [&](Value logarithm) { return b.apply(ScalarOp::Max, logarithm, -100); };
  Value ofHit = b.mul(target, clamped(b.apply(ScalarOp::Log, p)));
  Value ofMiss = b.mul(complement(target), clamped(b.apply(ScalarOp::Log1p, b.apply(ScalarOp::Neg, p))));
  Value spread = b.apply(ScalarOp::Max, b.mul(p, complement(p)), 1e-12);
  Value slope = b.div(b.sub(p, b.stopGradient(target)), spread);
  return b.sub(b.mul(slope, b.sub(probabilities, p)), b.add(ofHit, ofMiss));
}

Value binaryCrossEntropyWithLogits(Builder &b, Value logits, Value target, Value positiveWeight) {
  Value tail = b.apply(ScalarOp::Log1p,
                       b.apply(ScalarOp::Exp, b.apply(ScalarOp::Neg, b.apply(ScalarOp::Abs, logits))));
  Value logSigmoid = b.sub(b.apply(ScalarOp::Min, logits, 0), tail);
  if (positiveWeight)
    logSigmoid = b.mul(logSigmoid,
                       b.apply(ScalarOp::Add, b.mul(b.apply(ScalarOp::Sub, positiveWeight, 1), target), 1));
  return b.sub(b.mul(b.sub(b.splatLike(target, 1), target), logits), logSigmoid);
}

} // namespace allot
