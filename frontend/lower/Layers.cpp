#include "frontend/lower/Layers.h"

#include "frontend/lower/Tensors.h"
#include "ir/graph/Ops.h"

namespace allot::frontend {

static Value batchedMatmul(Builder &b, Value lhs, Value rhs) {
  llvm::ArrayRef<Dim> left = lhs->type.shape, right = rhs->type.shape;
  Shape batch = commonShape(b, {Shape(left.drop_back(2)), Shape(right.drop_back(2))});
  auto stretch = [&](Value x) {
    Shape shape = batch;
    shape.append({x->type.dim(-2), x->type.dim(-1)});
    return b.broadcastTo(x, shape);
  };
  Value stretched = stretch(lhs);
  return b.matmul(stretched, stretch(rhs));
}

Value matmul(Builder &b, Value lhs, Value rhs) {
  if (b.failed())
    return lhs;
  const TensorType &left = lhs->type, &right = rhs->type;
  if (left.rank() == 0 || right.rank() == 0 || left.dim(-1) != right.dim(right.rank() == 1 ? 0 : -2))
    return b.fail("cannot multiply " + left.str() + " by " + right.str(),
                  "make the columns of the first input equal the rows of the second");
  if (right.rank() > 2) {
    if (left.rank() > 1)
      return batchedMatmul(b, lhs, rhs);
    Value row = unsqueeze(b, lhs, {0});
    return b.failed() ? row : selectIndex(b, batchedMatmul(b, row, rhs), right.rank() - 2, 0);
  }
  Shape shape(llvm::ArrayRef(left.shape).drop_back());
  Value rows = b.reshape(lhs, {elementCount(shape), left.dim(-1)});
  if (right.rank() == 2)
    shape.push_back(right.dim(1));
  return b.reshape(b.matmul(rows, right.rank() == 2 ? rhs : unsqueeze(b, rhs, {1})), shape);
}

Value addBias(Builder &b, Value x, Value y) {
  for (auto [sum, bias] : {std::pair(x, y), std::pair(y, x)}) {
    if (b.failed() || !sum->is(ops::reshape) || sum->type.rank() == 0 || bias->type.rank() != 1)
      continue;
    Value product = sum->inputs[0];
    if (product->is(ops::matmul) && product->type.rank() == 2 && product->type.dim(1) == bias->type.dim(0) &&
        product->type.dim(1) == sum->type.dim(-1))
      return b.reshape(b.add(product, bias), sum->type.shape);
  }
  return b.add(x, y);
}

Value channelAffine(Builder &b, Value x, Value scale, Value bias) {
  auto applyUnlessNeutral = [&](ScalarOp op, Value operand, double neutral) {
    if (!operand || b.failed())
      return;
    if (operand->type.shape != Shape{x->type.dim(1)}) {
      b.fail(operand->type.str() + " does not hold one value for each channel of " + x->type.str(),
             "give it " + x->type.dim(1).str() + " values");
      return;
    }
    if (!isFilledWith(operand, neutral))
      x = b.apply(op, {x, b.broadcast(operand, x->type.shape, {1})});
  };
  applyUnlessNeutral(ScalarOp::Mul, scale, 1);
  applyUnlessNeutral(ScalarOp::Add, bias, 0);
  return x;
}

Statistics moveStatistics(Builder &b, Statistics running, Statistics seen, Value count, double momentum) {
  Value freedom = b.apply(ScalarOp::Max, b.apply(ScalarOp::Sub, count, 1), 1);
  auto moveTowards = [&](Value from, Value to) {
    Value kept = b.scale(from, 1 - momentum);
    return b.add(kept, b.scale(to, momentum));
  };
  return {moveTowards(running.mean, seen.mean),
          moveTowards(running.variance, b.mul(seen.variance, b.div(count, freedom)))};
}

static bool requireChannelStatistics(Builder &b, Value x, Statistics statistics) {
  if (!requireChannels(b, x))
    return false;
  for (Value statistic : {statistics.mean, statistics.variance})
    if (statistic->type.shape != Shape{x->type.dim(1)})
      b.fail("the statistics are " + statistic->type.str() + ", but the input is " + x->type.str(),
             "give one mean and one variance for each channel");
  return !b.failed();
}

Value batchNormForInference(Builder &b, Value x, Statistics running, double epsilon) {
  if (!requireChannelStatistics(b, x, running))
    return x;
  return b.normalize(x, running.mean, running.variance, axesOf(x->type.rank(), {1}), epsilon);
}

Value batchNormForTraining(Builder &b, Value x, Statistics &running, double momentum, double epsilon,
                           Value count) {
  if (!requireChannelStatistics(b, x, running))
    return x;
  auto [normalized, seen] = standardize(b, x, axesOf(x->type.rank(), {1}), epsilon);
  if (!count)
    count = b.size(x->type.withDim(1, 1).elementCount(), ElementType::F32);
  running = moveStatistics(b, running, seen, count, momentum);
  return normalized;
}

Standardized standardize(Builder &b, Value x, llvm::ArrayRef<int64_t> axes, double epsilon) {
  Statistics own{b.moment(x, axes, 1), b.moment(x, axes, 2)};
  return {b.normalize(x, own.mean, own.variance, axes, epsilon), own};
}

Standardized groupNormalize(Builder &b, Value x, int64_t groups, double epsilon) {
  if (requireChannels(b, x) && (groups < 1 || !Extent(groups).divides(x->type.dim(1).size)))
    b.fail("cannot divide " + x->type.dim(1).str() + " channels into " + llvm::Twine(groups) + " groups",
           "choose a number of groups that divides the channels");
  if (b.failed())
    return {x, {x, x}};
  Shape shape = x->type.withDim(1, x->type.dim(1).size / groups).shape;
  shape.insert(shape.begin() + 1, Dim(groups));
  auto [grouped, own] = standardize(b, b.reshape(x, shape), axisRange(2, x->type.rank() + 1), epsilon);
  return {b.reshape(grouped, x->type.shape), own};
}

Value rmsNormalize(Builder &b, Value x, llvm::ArrayRef<int64_t> axes, double epsilon) {
  Value factor = inverseDeviation(b, b.mean(b.mul(x, x), axes), epsilon);
  return b.failed() ? x : b.mul(x, b.broadcastOver(factor, x->type.shape, axes));
}

Value inverseDeviation(Builder &b, Value variance, double epsilon) {
  Value deviation = b.apply(ScalarOp::Sqrt, b.apply(ScalarOp::Add, variance, epsilon));
  return b.div(b.splatLike(deviation, 1), deviation);
}

Value repeatHeads(Builder &b, Value x, Extent heads) {
  if (b.failed())
    return x;
  int64_t axis = x->type.rank() - 3;
  Extent own = axis < 0 ? 0 : x->type.dim(axis).size;
  if (own == heads)
    return x;
  if (own == 0 || !own.divides(heads))
    return b.fail("cannot share " + own.str() + " heads of keys among " + heads.str() + " of queries",
                  "make the queries' heads a multiple of the keys'");
  Shape grouped = x->type.shape;
  grouped.insert(grouped.begin() + axis + 1, heads / own);
  return b.reshape(b.broadcastOver(x, grouped, {axis + 1}), x->type.withDim(axis, heads).shape);
}

bool requireChannels(Builder &b, Value x, int spatialRank) {
  if (!b.failed() && (x->type.rank() < 2 + spatialRank || !x->type.dim(1).size.isStatic()))
    b.fail("cannot take " + x->type.str(),
           spatialRank > 0 ? "give it [batch, channels, space...]" : "give it [batch, channels, ...]");
  return !b.failed();
}

} // namespace allot::frontend
