#include "runtime/cpu/AttentionTiles.h"

#include "ir/support/Bfloat.h"

#include <algorithm>
#include <cmath>

namespace allot::cpu {
namespace {

constexpr int64_t side = ScoreTile::side;

/// Calls `visit` with each element of the rows and its float.
template <class T, class Visit>
void forEachElementOf(const AttentionTensor &tensor, const AttentionTensor::Rows &part, Visit visit) {
  int64_t width = tensor.extents[3], columnStride = part.columnStride;
  for (int64_t row = 0; row < part.rows.size; ++row) {
    T *elements =
        static_cast<T *>(tensor.address) + tensor.offsetOf(part.batch, part.head, part.rows.begin + row);
    float *floats = part.floats + row * part.rowStride;
    for (int64_t column = 0; column < width; ++column)
      visit(elements[column], floats[column * columnStride]);
  }
}

template <class Visit>
void forEachElement(const AttentionTensor &tensor, const AttentionTensor::Rows &part, Visit visit) {
  if (tensor.type == ElementType::BF16)
    forEachElementOf<Bfloat>(tensor, part, visit);
  else
    forEachElementOf<float>(tensor, part, visit);
}

template <class T> void addBias(const AttentionTensor &bias, const QueryBlock &block, const ScoreTile &tile) {
  const T *first = bias.at<T>(bias.offsetOf(block.batch, block.head, block.rows.begin, tile.firstKey));
  int64_t rowStride = bias.strides[2];
  for (int64_t key = 0; key < tile.keyCount; ++key) {
    const T *column = first + key * bias.strides[3];
    float *scores = tile.scores + key * side;
    if (rowStride == 0)
      std::for_each_n(scores, block.rows.size, [term = static_cast<float>(*column)](float &x) { x += term; });
    else
      for (int64_t row = 0; row < block.rows.size; ++row)
        scores[row] += static_cast<float>(column[row * rowStride]);
  }
}

uint64_t bitsBelow(int64_t count) {
  return llvm::maskTrailingOnes<uint64_t>(std::clamp<int64_t>(count, 0, side));
}

float largestMagnitude(const float *values, int64_t count) {
  float largest = 0;
#pragma omp simd reduction(max : largest)
  for (int64_t i = 0; i < count; ++i)
    largest = std::max(largest, std::abs(values[i]));
  return largest;
}

llvm::SmallVector<ElementType> typesIn(const plan::Call &call, const PrepareContext &context) {
  llvm::SmallVector<ElementType> types;
  for (const plan::View &view : llvm::concat<const plan::View>(call.operands, call.results))
    types.push_back(context.typeOf(view));
  return types;
}

} // namespace

AttentionTensor::AttentionTensor(const std::optional<Tensor> &tensor, const PrepareContext &context)
    : Tensor(tensor.value_or(Tensor())), address(tensor ? context.addressOf(tensor->view) : nullptr) {}

void AttentionTensor::read(const Rows &to, float factor) const {
  forEachElement(*this, to, [=](auto element, float &copy) { copy = static_cast<float>(element) * factor; });
}

void AttentionTensor::write(const Rows &from, float factor) const {
  forEachElement(*this, from, [=]<class T>(T &element, float copy) { element = T(copy * factor); });
}

AttentionOperands::AttentionOperands(const plan::Call &bound, const PrepareContext &context)
    : call(bound, typesIn(bound, context)), query(call.query, context), key(call.key, context),
      value(call.value, context), result(call.result, context), statistics(call.statistics, context),
      bias(call.bias, context), mask(call.mask, context), queryLabels(call.queryLabels, context),
      keyLabels(call.keyLabels, context), draws(call.draws, context) {}

QueryBlock AttentionOperands::blockOf(int64_t batch, int64_t group, int64_t index) const {
  int64_t first = index % blocksPerHead() * side;
  return {batch,
          group * headsPerGroup() + index / blocksPerHead(),
          {first, std::min(side, call.queryCount - first)}};
}

int AttentionOperands::threadsOf(const Team &team) const {
  constexpr int64_t pairsPerThread = 4096;
  return team.threadsFor(call.batch * call.heads * call.queryCount * call.keyCount, pairsPerThread);
}

int64_t TileWalk::workspaceFloats(const plan::AttentionCall &call) {
  return inWholeLines(call.keyCount * call.keyWidth) + inWholeLines(call.keyCount * call.valueWidth) +
         (call.keyWidth + side) * side;
}

TileWalk::TileWalk(const AttentionOperands &operands, float *workspace)
    : keys(workspace), values(keys + inWholeLines(operands.call.keyCount * operands.call.keyWidth)),
      operands(operands), call(operands.call),
      queries(values + inWholeLines(call.keyCount * call.valueWidth)),
      scores(queries + call.keyWidth * side) {}

void TileWalk::begin(const QueryBlock &next) {
  block = next;
  int64_t group = block.head / operands.headsPerGroup();
  if (int64_t wanted = block.batch * call.groups + group; std::exchange(heldGroup, wanted) != wanted) {
    operands.key.read({block.batch, group, {0, call.keyCount}, keys, call.keyWidth, 1});
    operands.value.read({block.batch, group, {0, call.keyCount}, values, call.valueWidth, 1});
    if (call.addsFill)
      largestKey = largestMagnitude(keys, call.keyCount * call.keyWidth);
  }
  if (block.rows.size < side)
    std::fill_n(queries, call.keyWidth * side, 0);
  operands.query.read(block.asColumns(queries), call.scale);
  const AttentionTensor &draws = operands.draws;
  for (int64_t row = block.rows.begin; draws && row < block.rows.end(); ++row)
    dropoutKeys[row - block.rows.begin] =
        plan::dropoutKey(*draws.at<float>(draws.offsetOf(block.batch, block.head, row)), row);
}

void TileWalk::compareLabels(ShardBounds tileKeys) {
  const AttentionTensor &ofQuery = operands.queryLabels, &ofKey = operands.keyLabels;
  const auto *labels = ofQuery.at<int64_t>(ofQuery.offsetOf(block.batch, block.head, block.rows.begin));
  // The keys of a document lie together, and all meet the same queries.
  std::optional<int64_t> previous;
  uint64_t equal = 0;
  for (int64_t key = 0; key < tileKeys.size; ++key) {
    int64_t label = *ofKey.at<int64_t>(ofKey.offsetOf(block.batch, block.head, 0, tileKeys.begin + key));
    if (std::exchange(previous, label) != label) {
      equal = 0;
      for (int64_t row = 0; row < block.rows.size; ++row)
        equal |= static_cast<uint64_t>(labels[row * ofQuery.strides[2]] == label) << row;
    }
    visible[key] &= equal;
  }
}

void TileWalk::applyMask(ShardBounds tileKeys) {
  const AttentionTensor &mask = operands.mask;
  int64_t rowStride = mask.strides[2], keyStride = mask.strides[3];
  const auto *flags =
      mask.at<uint8_t>(mask.offsetOf(block.batch, block.head, block.rows.begin, tileKeys.begin));
  uint64_t allowed[side] = {};
  for (int64_t row = 0; row < (rowStride == 0 ? 1 : block.rows.size); ++row)
    for (int64_t key = 0; key < tileKeys.size; ++key)
      allowed[key] |= static_cast<uint64_t>(flags[row * rowStride + key * keyStride]) << row;
  for (int64_t key = 0; key < tileKeys.size; ++key)
    visible[key] &= rowStride == 0 ? -allowed[key] : allowed[key];
}

TileWalk::Visibility TileWalk::findVisible(ShardBounds tileKeys) {
  uint64_t all = bitsBelow(block.rows.size), seenByAny = 0, seenByEach = all;
  for (int64_t key = 0; key < tileKeys.size; ++key) {
    int64_t levelRow = tileKeys.begin + key - block.rows.begin;
    visible[key] = all & bitsBelow(levelRow - call.minOffset + 1) & ~bitsBelow(levelRow - call.maxOffset);
  }
  if (operands.queryLabels)
    compareLabels(tileKeys);
  if (operands.mask)
    applyMask(tileKeys);
  for (int64_t key = 0; key < tileKeys.size; ++key) {
    seenByAny |= visible[key];
    seenByEach &= visible[key];
  }
  if (seenByAny == 0)
    return Visibility::None;
  return seenByEach == all ? Visibility::All : Visibility::Some;
}

ScoreTile TileWalk::computeScores(ShardBounds tileKeys) {
  ScoreTile tile{scores,        tileKeys.begin,
                 tileKeys.size, inWholeLines(block.rows.size),
                 dropoutKeys,   plan::dropoutThreshold(call.dropout)};
  kernels.multiplyInPlace({{tile.keyCount, tile.lanes, call.keyWidth},
                           {keys + tile.firstKey * call.keyWidth, call.keyWidth},
                           {queries, side},
                           scores,
                           side});
  if (operands.bias)
    (operands.bias.type == ElementType::BF16 ? addBias<Bfloat> : addBias<float>)(operands.bias, block, tile);
  if (visibility != Visibility::All)
    kernels.hide(tile, visible, call.fill, call.addsFill);
  return tile;
}

bool TileWalk::hiddenKeysMatter(const float *peaks) const {
  if (std::isinf(call.fill) && call.zeroesEmptyRows)
    return false;
  // A score this far below the peak has a weight of 0 in F32.
  constexpr float vanishing = 104;
  float highest = call.fill + vanishing;
  if (call.addsFill)
    highest += operands.bias ? INFINITY
                             : largestMagnitude(queries, call.keyWidth * side) * largestKey *
                                   static_cast<float>(call.keyWidth);
  return std::any_of(peaks, peaks + block.rows.size, [&](float peak) { return peak <= highest; });
}

void TileWalk::forEachTile(const float *peaks, llvm::function_ref<void(const ScoreTile &)> visit) {
  auto walk = [&](int64_t begin, int64_t end, bool wantsHidden) {
    for (int64_t first = begin / side * side; first < end; first += side) {
      ShardBounds tileKeys{first, std::min(side, call.keyCount - first)};
      visibility = findVisible(tileKeys);
      if ((visibility == Visibility::None) == wantsHidden)
        visit(computeScores(tileKeys));
    }
  };
  walk(call.keysOf(block.rows.begin).begin, call.keysOf(block.rows.end() - 1).end(), /*wantsHidden=*/false);
  if (hiddenKeysMatter(peaks))
    walk(0, call.keyCount, /*wantsHidden=*/true);
}

void TileWalk::zeroHidden(const ScoreTile &tile) const {
  if (visibility != Visibility::All)
    kernels.hide(tile, visible, 0, /*adds=*/false);
}

} // namespace allot::cpu
