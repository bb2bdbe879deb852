#include "ir/plan/AttentionTiles.h"

#include "ir/plan/Views.h"

#include <llvm/ADT/STLExtras.h>

#include <algorithm>
#include <cmath>
#include <utility>

namespace allot::plan {
namespace {

using enum AttentionRoute;

constexpr int64_t mebibyte = 1 << 20, floatBytes = 4, halfBytes = 2;
/// It holds the fused backward pass of GPT-2 at 8 x 1,024 tokens, and tiles of that size fill any GPU.
constexpr int64_t usualScratchBytes = 256 * mebibyte;
/// The side of the square of scores that the libraries' kernels work on.
constexpr int64_t blockSide = 128;

struct TileShape {
  int64_t batch, groups, queries;
};

int64_t roundUp(int64_t value, int64_t multiple) { return (value + multiple - 1) / multiple * multiple; }

AttentionScratch scratchFor(const AttentionCall &call, AttentionRoute route, TileShape shape) {
  AttentionScratch scratch;
  auto place = [&](int64_t count, int64_t elementBytes) {
    return std::exchange(scratch.sizeBytes,
                         scratch.sizeBytes + roundUp(count * elementBytes, bufferAlignment));
  };
  int64_t heads = shape.groups * (call.heads / call.groups), elementBytes = sizeInBytes(call.query.type);
  int64_t rows = shape.batch * heads * shape.queries, pairs = rows * paddedWidth(call.keyCount);
  int64_t keyRows = shape.batch * shape.groups * call.keyCount;
  int64_t keyWidth = paddedWidth(call.keyWidth), valueWidth = paddedWidth(call.valueWidth);
  // The fused route stores the keys' gradients directly, unless several tiles share the keys.
  if (route == Blocked || (call.isGradient && shape.queries < call.queryCount)) {
    scratch.keys = place(keyRows * keyWidth, elementBytes);
    scratch.values = place(keyRows * valueWidth, elementBytes);
    if (call.isGradient) {
      scratch.keyGradientSums = place(keyRows * keyWidth, floatBytes);
      scratch.valueGradientSums = place(keyRows * valueWidth, floatBytes);
    }
  }
  // Kernels that split a reduction need up to eight bytes for each of its terms.
  scratch.workspaceBytes = mebibyte + std::min(8 * pairs, 7 * mebibyte);
  if (route == Blocked) {
    scratch.queries = place(rows * keyWidth, elementBytes);
    scratch.results = place(rows * valueWidth, elementBytes);
    scratch.scores = place(pairs, floatBytes);
    scratch.weights = place(pairs, elementBytes);
    if (call.isGradient) {
      scratch.scoreGradients = place(pairs, floatBytes);
      scratch.productGradients = place(pairs, elementBytes);
    }
    if (call.dBias && call.dBias->type != ElementType::F32)
      scratch.biasGradientSums = place(elementCount(call.dBias->view.extents), floatBytes);
    return scratch;
  }
  if (needsBiasTensor(call))
    scratch.bias = place(masksDependOnHead(call) ? pairs : pairs / heads, halfBytes);
  if (call.draws)
    scratch.dropoutMask = place(pairs, halfBytes);
  for (int64_t *perQuery : {&scratch.biasMaxima, &scratch.logSumExp, &scratch.rowSums})
    *perQuery = place(rows, floatBytes);
  // cuDNN's deterministic engines store the scores' gradient, and each head's term of its group's gradients.
  if (call.isGradient)
    scratch.workspaceBytes += shape.batch * heads * halfBytes *
                              (roundUp(shape.queries, blockSide) * roundUp(call.keyCount, blockSide) +
                               (heads > shape.groups ? call.keyCount * (keyWidth + valueWidth) : 0));
  return scratch;
}

int64_t totalBytes(const AttentionCall &call, AttentionRoute route, TileShape shape) {
  AttentionScratch scratch = scratchFor(call, route, shape);
  return scratch.sizeBytes + scratch.workspaceBytes;
}

TileShape largestShape(const AttentionCall &call, AttentionRoute route) {
  // A block's products cover all the keys that any of its queries sees, so short blocks skip more of a band's
  // outside.
  constexpr int64_t bandBlockCount = 8;
  bool hasBand = call.minOffset > 1 - call.queryCount || call.maxOffset < call.keyCount - 1;
  int64_t queries = route == Blocked && hasBand && hiddenKeysVanish(call)
                        ? roundUp(roundUp(call.queryCount, bandBlockCount) / bandBlockCount, blockSide)
                        : call.queryCount;
  return {call.batch, call.groups, std::min(queries, call.queryCount)};
}

TileShape fittingShape(const AttentionCall &call, AttentionRoute route, int64_t scratchBytes) {
  TileShape shape = largestShape(call, route);
  // Each axis is cut into the fewest equal parts that fit, and the next only once it is at its least.
  for (auto [extent, unit] :
       {std::pair{&shape.batch, int64_t{1}}, {&shape.groups, int64_t{1}}, {&shape.queries, blockSide}})
    for (int64_t whole = *extent, parts = 2; *extent > unit && totalBytes(call, route, shape) > scratchBytes;
         ++parts)
      *extent = roundUp(roundUp(whole, parts) / parts, unit);
  return shape;
}

/// At least one, so that a tile's tensors are never empty.
ShardBounds keysSeenBy(const AttentionCall &call, AttentionRoute route, ShardBounds queries) {
  // A query that softmax makes NaN gives NaN to every key's gradient.
  bool spreadsNan =
      route == Blocked && call.isGradient && !call.zeroesEmptyRows && !call.everyQuerySeesAKey();
  if (!hiddenKeysVanish(call) || spreadsNan)
    return {0, call.keyCount};
  int64_t begin = std::min(call.keysOf(queries.begin).begin, call.keyCount - 1);
  ShardBounds last = call.keysOf(queries.begin + queries.size - 1);
  return {begin, std::max<int64_t>(last.begin + last.size - begin, 1)};
}

} // namespace

int64_t paddedWidth(int64_t width) { return roundUp(std::max<int64_t>(width, 1), 8); }

bool hiddenKeysVanish(const AttentionCall &call) {
  constexpr float farBelowAnyScore = -1e9F;
  return std::isinf(call.fill) || (call.fill <= farBelowAnyScore && call.everyQuerySeesAKey() && !call.bias);
}

bool masksDependOnHead(const AttentionCall &call) {
  return llvm::any_of(std::array{&call.bias, &call.mask, &call.queryLabels, &call.keyLabels},
                      [](const auto *tensor) { return *tensor && (*tensor)->extents[1] > 1; });
}

bool needsBiasTensor(const AttentionCall &call) { return call.bias || !call.everyQuerySeesAKey(); }

AttentionTiling::AttentionTiling(const AttentionCall &call, AttentionRoute route, int64_t scratchBytes) {
  TileShape shape = fittingShape(call, route, scratchBytes);
  scratch = scratchFor(call, route, shape);
  auto partsOf = [](int64_t whole, int64_t size) {
    std::vector<ShardBounds> parts;
    for (int64_t begin = 0; begin < whole; begin += size)
      parts.push_back({begin, std::min(size, whole - begin)});
    return parts;
  };
  for (ShardBounds batch : partsOf(call.batch, shape.batch))
    for (ShardBounds groups : partsOf(call.groups, shape.groups))
      for (ShardBounds queries : partsOf(call.queryCount, shape.queries))
        tiles.push_back({batch, groups, queries, keysSeenBy(call, route, queries)});
}

int64_t gpuAttentionScratchBytes(const AttentionCall &call) {
  if (call.batch == 0 || call.heads == 0 || call.queryCount == 0 || call.keyCount == 0)
    return 0;
  TileShape smallest{1, 1, std::min(blockSide, call.queryCount)};
  int64_t sizeBytes = 0;
  for (AttentionRoute route : {Fused, Blocked})
    if (route == Blocked || call.query.type == ElementType::BF16)
      sizeBytes = std::max({sizeBytes, totalBytes(call, route, smallest),
                            std::min(totalBytes(call, route, largestShape(call, route)), usualScratchBytes)});
  return sizeBytes;
}

} // namespace allot::plan
