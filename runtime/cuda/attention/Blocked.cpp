// Operands are copied into the scratch, where the heads of a group lie end to end as one tall matrix, so each
// of a tile's products is one batched call whatever the strides. A tile has whole rows of scores, so the
// backward pass computes the softmax again and needs no statistics.
#include "runtime/cuda/attention/Blocked.h"

#include "runtime/cuda/attention/Masks.h"

#include <cmath>

namespace allot::cuda {
namespace {

using enum ElementType;
using enum ScalarOp;

class BlockedTile {
public:
  BlockedTile(const Tile &tile, const plan::AttentionScratch &offsets, uint8_t *scratch, Matmuls &matmuls,
              const PrepareContext &context)
      : tile(tile), call(tile.call), context(context), offsets(offsets), scratch(scratch), matmuls(matmuls) {}

  Status add() {
    if (tile.hasFirstQuery()) {
      ALLOT_CHECK(addTileCopy(tile.ofKeys(call.key), keys, tile.keyBox(keyWidth), call.keyWidth, context));
      ALLOT_CHECK(
          addTileCopy(tile.ofKeys(call.value), values, tile.keyBox(valueWidth), call.valueWidth, context));
    }
    ALLOT_CHECK(
        addTileCopy(tile.ofQueries(call.query), queries, tile.queryBox(keyWidth), call.keyWidth, context));
    ALLOT_CHECK(multiply(byQuery(queries, keyWidth), byKey(keys, keyWidth).transposed(), byPair(scores)));
    return call.isGradient ? addBackward() : addForward();
  }

private:
  /// The values of a kernel whose first stage has found each query's greatest score.
  struct Softmax {
    int isVisible, isEmpty, largest, power;
  };

  Softmax beginSoftmax(TileKernel &kernel) const {
    Softmax softmax{.isVisible = isVisible(tile, kernel)};
    int score = kernel.compute(Mul, {kernel.load(scores), kernel.real(call.scale)});
    if (call.bias)
      score = kernel.compute(Add, {score, kernel.load(tile.ofPairs(*call.bias))});
    int fill = kernel.real(call.fill);
    score = kernel.compute(
        Select, {softmax.isVisible, score, call.addsFill ? kernel.compute(Add, {score, fill}) : fill});
    softmax.largest = kernel.reduce(ReduceKind::Max, score);
    softmax.isEmpty = call.zeroesEmptyRows ? kernel.compute(Equal, {softmax.largest, kernel.real(-INFINITY)})
                                           : kernel.integer(Bool, 0);
    int shift = kernel.compute(Select, {softmax.isEmpty, kernel.real(0), softmax.largest});
    softmax.power = kernel.compute(Exp, {kernel.compute(Sub, {score, shift})});
    return softmax;
  }

  static int inverseOf(TileKernel &kernel, const Softmax &softmax, int sum) {
    return kernel.compute(Select,
                          {softmax.isEmpty, kernel.real(0), kernel.compute(Div, {kernel.real(1), sum})});
  }

  int dropoutFactor(TileKernel &kernel) const {
    if (!call.draws)
      return kernel.real(1);
    return kernel.compute(Select, {isKept(tile, kernel), kernel.real(tile.dropoutScale()), kernel.real(0)});
  }

  Status addWeights() const {
    TileKernel kernel(tile.pairBox(), ColumnAxis);
    Softmax softmax = beginSoftmax(kernel);
    int largestBias = call.bias ? kernel.reduce(ReduceKind::Max, visibleBias(tile, kernel)) : kernel.real(0);
    kernel.beginStage();
    int sum = kernel.reduce(ReduceKind::Sum, softmax.power);
    kernel.beginStage();
    int weight = kernel.compute(Mul, {softmax.power, inverseOf(kernel, softmax, sum)});
    kernel.store(weights, kernel.compute(Mul, {weight, dropoutFactor(kernel)}));
    // The backward pass may take the fused route.
    kernel.beginStage(/*loops=*/false);
    int logSumExp = kernel.compute(
        Add, {kernel.compute(Sub, {softmax.largest, largestBias}), kernel.compute(Log, {sum})});
    kernel.store(tile.logSumExp(),
                 kernel.compute(Select, {softmax.isEmpty, kernel.real(emptyRowLogSumExp), logSumExp}));
    return kernel.addTo(context);
  }

  Status addForward() const {
    ALLOT_CHECK(addWeights());
    ALLOT_CHECK(multiply(byPair(weights), byKey(values, valueWidth), byQuery(results, valueWidth)));
    return addTileCopy(results, tile.ofQueries(call.result), tile.queryBox(call.valueWidth), valueWidth,
                       context);
  }

  /// `scoreGradients` holds the weights' gradients at first, and the scores' afterwards if the bias needs
  /// them.
  Status addScoreGradients() const {
    TileKernel kernel(tile.pairBox(), ColumnAxis);
    Softmax softmax = beginSoftmax(kernel);
    kernel.beginStage();
    int kept = dropoutFactor(kernel);
    int weightGradient = kernel.compute(Mul, {kernel.load(scoreGradients), kept});
    int sum = kernel.reduce(ReduceKind::Sum, softmax.power);
    int weightedSum = kernel.reduce(ReduceKind::Sum, kernel.compute(Mul, {softmax.power, weightGradient}));
    kernel.beginStage();
    int inverse = inverseOf(kernel, softmax, sum);
    int weight = kernel.compute(Mul, {softmax.power, inverse});
    int mean = kernel.compute(Mul, {weightedSum, inverse});
    int gradient = kernel.compute(Mul, {weight, kernel.compute(Sub, {weightGradient, mean})});
    if (!call.addsFill)
      gradient = kernel.compute(Select, {softmax.isVisible, gradient, kernel.real(0)});
    kernel.store(weights, kernel.compute(Mul, {weight, kept}));
    kernel.store(productGradients, kernel.compute(Mul, {gradient, kernel.real(call.scale)}));
    if (call.dBias)
      kernel.store(scoreGradients, gradient);
    return kernel.addTo(context);
  }

  Status addBackward() const {
    ALLOT_CHECK(addTileCopy(tile.ofQueries(call.dResult), results, tile.queryBox(valueWidth), call.valueWidth,
                            context));
    ALLOT_CHECK(multiply(byQuery(results, valueWidth), byKey(values, valueWidth).transposed(),
                         byPair(scoreGradients)));
    ALLOT_CHECK(addScoreGradients());
    if (call.dBias)
      ALLOT_CHECK(addBiasGradient());
    ALLOT_CHECK(addKeyGradient(call.dValue, offsets.valueGradientSums, weights, results));
    ALLOT_CHECK(addKeyGradient(call.dKey, offsets.keyGradientSums, productGradients, queries));
    ALLOT_CHECK(multiply(byPair(productGradients), byKey(keys, keyWidth), byQuery(queries, keyWidth)));
    return addTileCopy(queries, tile.ofQueries(call.dQuery), tile.queryBox(call.keyWidth), keyWidth, context);
  }

  /// Adds `pairs`, transposed, times `rows` to the gradient of the keys or the values.
  Status addKeyGradient(const Tile::Tensor &gradient, int64_t sumsOffset, const TileTensor &pairs,
                        const TileTensor &rows) const {
    int64_t width = plan::paddedWidth(gradient.extents[3]);
    TileTensor sums = TileTensor::padded(scratch + sumsOffset, F32, tile.keyBox(width));
    if (tile.hasFirstQuery())
      ALLOT_CHECK(addTileZeros(sums, tile.keyBox(width), context));
    ALLOT_CHECK(
        multiply(byPair(pairs).transposed(), byQuery(rows, width), byKey(sums, width), /*adds=*/true));
    if (!tile.hasLastQuery())
      return {};
    return addTileCopy(sums, tile.ofKeys(gradient), tile.keyBox(gradient.extents[3]), width, context);
  }

  Status addBiasGradient() const {
    auto [batch, heads, rows, columns] = call.dBias->extents;
    TileExtents box = {batch, 1, heads, rows, columns};
    Tile whole{{}, call, tile.addressOf};
    TileTensor gradient = whole.ofPairs(*call.dBias), allSums = gradient, sums = tile.ofPairs(*call.dBias);
    // A narrower gradient is summed in the scratch, and rounded once.
    if (gradient.type != F32) {
      Tile::Tensor dense = *call.dBias;
      dense.view.offset = 0;
      for (int64_t axis = 3, stride = 1; axis >= 0; stride *= dense.extents[axis--])
        dense.strides[axis] = dense.extents[axis] > 1 ? stride : 0;
      allSums = whole.ofPairs(dense);
      sums = tile.ofPairs(dense);
      allSums.base = sums.base = scratch + offsets.biasGradientSums;
      allSums.type = sums.type = F32;
    }
    if (tile.batch.begin == 0 && tile.groups.begin == 0 && tile.hasFirstQuery())
      ALLOT_CHECK(addTileZeros(allSums, box, context));
    ALLOT_CHECK(addTileSum(scoreGradients, sums, tile.pairBox(), context));
    bool isLast = tile.batch.begin + tile.batch.size == call.batch &&
                  tile.groups.begin + tile.groups.size == call.groups && tile.hasLastQuery();
    return isLast && gradient.type != F32 ? addTileCopy(allSums, gradient, box, columns, context) : Status{};
  }

  Matrices byQuery(const TileTensor &tensor, int64_t columns) const {
    return {tensor.address(),
            tensor.type,
            tile.members() * tile.queries.size,
            columns,
            {.leadingStride = tensor.strides[RowAxis]},
            tensor.strides[GroupAxis]};
  }
  Matrices byPair(const TileTensor &tensor) const { return byQuery(tensor, tile.keys.size); }
  Matrices byKey(const TileTensor &tensor, int64_t columns) const {
    Matrices matrices = byQuery(tensor.fromRow(tile.keys.begin), columns);
    matrices.rows = tile.keys.size;
    return matrices;
  }

  Status multiply(const Matrices &lhs, const Matrices &rhs, const Matrices &result, bool adds = false) const {
    return matmuls.add({tile.batch.size * tile.groups.size, lhs, rhs, result, adds}, offsets.workspaceBytes,
                       context);
  }

  TileTensor inScratch(int64_t offset, ElementType type, TileExtents extents) const {
    return TileTensor::padded(scratch + offset, type, extents);
  }

  const Tile &tile;
  const plan::AttentionCall &call;
  const PrepareContext &context;
  const plan::AttentionScratch &offsets;
  uint8_t *scratch;
  Matmuls &matmuls;
  ElementType type = call.query.type;
  int64_t keyWidth = plan::paddedWidth(call.keyWidth), valueWidth = plan::paddedWidth(call.valueWidth);
  TileTensor queries = inScratch(offsets.queries, type, tile.queryBox(keyWidth)),
             results = inScratch(offsets.results, type, tile.queryBox(valueWidth)),
             keys = inScratch(offsets.keys, type, tile.keyBox(keyWidth)),
             values = inScratch(offsets.values, type, tile.keyBox(valueWidth)),
             scores = inScratch(offsets.scores, F32, tile.pairBox()),
             scoreGradients = inScratch(offsets.scoreGradients, F32, tile.pairBox()),
             weights = inScratch(offsets.weights, type, tile.pairBox()),
             productGradients = inScratch(offsets.productGradients, type, tile.pairBox());
};

} // namespace

Status addBlockedAttention(const plan::AttentionCall &call, Matmuls &matmuls, const PrepareContext &context) {
  plan::AttentionTiling tiling(call, plan::AttentionRoute::Blocked, context.step.scratchBytes);
  Scratch::Hold scratch(context.scratch);
  ALLOT_CHECK(scratch.take(tiling.scratch.sizeBytes, tiling.scratch.workspaceBytes));
  auto addressOf = [&](plan::BufferId buffer) { return context.addressOf(buffer); };
  for (const plan::AttentionTile &bounds : tiling.tiles) {
    Tile tile{bounds, call, addressOf};
    ALLOT_CHECK(BlockedTile(tile, tiling.scratch, scratch.address(), matmuls, context).add());
  }
  return {};
}

} // namespace allot::cuda
