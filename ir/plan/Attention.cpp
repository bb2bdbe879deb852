#include "ir/plan/Attention.h"

#include "ir/plan/AttentionTiles.h"
#include "ir/plan/Views.h"

#include <llvm/ADT/STLExtras.h>

#include <algorithm>
#include <cmath>
#include <tuple>

namespace allot::plan {
namespace {

using enum ElementType;
using Tensor = AttentionCall::Tensor;

/// The order of the op's attributes.
enum Setting : uint8_t { Scale, MinOffset, MaxOffset, FromEnd, Fill, AddsFill, ZeroesEmptyRows, Dropout };
constexpr size_t settingCount = Dropout + 1;

bool isGradientCall(const Call &call) { return call.function == "attention_gradient"; }

Tensor tensorOf(View view, ElementType type, bool hasRowsBeforeHeads = false) {
  if (hasRowsBeforeHeads) {
    std::swap(view.extents[1], view.extents[2]);
    std::swap(view.strides[1], view.strides[2]);
  }
  Tensor tensor{.type = type};
  for (int axis = 0; axis < 4; ++axis) {
    tensor.extents[axis] = view.extents[axis].value();
    tensor.strides[axis] = tensor.extents[axis] == 1 ? 0 : view.strides[axis].value();
  }
  tensor.view = std::move(view);
  return tensor;
}

double offsetOf(const Call &call, Setting bound) {
  int64_t surplus = call.operands[1].extents[1].value() - call.operands[0].extents[1].value();
  return call.settings[bound] + (call.settings[FromEnd] != 0 ? static_cast<double>(surplus) : 0);
}

bool isReal(ElementType type) { return type == F32 || type == BF16; }

bool hasValidSettings(const Call &call) {
  llvm::ArrayRef<double> settings = call.settings;
  return settings.size() >= settingCount &&
         llvm::none_of(settings, [](double setting) { return std::isnan(setting); }) &&
         settings[Dropout] >= 0 && settings[Dropout] < 1 && settings[Fill] < 0 &&
         (settings[AddsFill] == 0 || std::isfinite(settings[Fill]));
}

bool hasValidShapes(const AttentionCall &call) {
  using Extents = std::array<int64_t, 4>;
  auto is = [&](const Tensor &tensor, int64_t heads, int64_t rows, int64_t width) {
    return tensor.type == call.query.type && tensor.extents == Extents{call.batch, heads, rows, width};
  };
  auto stretches = [&](const std::optional<Tensor> &tensor, int64_t rows, int64_t columns) {
    return !tensor || llvm::equal(tensor->extents, Extents{call.batch, call.heads, rows, columns},
                                  [](int64_t own, int64_t whole) { return own == 1 || own == whole; });
  };
  auto isLike = [](const Tensor &a, const Tensor &b) { return a.type == b.type && a.extents == b.extents; };
  int64_t queries = call.queryCount, keys = call.keyCount;
  const Tensor &statistics = call.statistics;
  return isReal(call.query.type) && (call.groups > 0 ? call.heads % call.groups : call.heads) == 0 &&
         is(call.key, call.groups, keys, call.keyWidth) &&
         is(call.value, call.groups, keys, call.valueWidth) &&
         is(call.result, call.heads, queries, call.valueWidth) && statistics.type == F32 &&
         statistics.extents == Extents{call.batch, call.heads, queries, 2} &&
         (elementCount(statistics.view.extents) == 0 ||
          statistics.offsetOf(call.batch - 1, call.heads - 1, queries - 1, 1) ==
              elementCount(statistics.view.extents) - 1) &&
         stretches(call.bias, queries, keys) && stretches(call.mask, queries, keys) &&
         stretches(call.queryLabels, queries, 1) && stretches(call.keyLabels, 1, keys) &&
         stretches(call.draws, queries, 1) &&
         (!call.isGradient || (isLike(call.dResult, call.result) && isLike(call.dQuery, call.query) &&
                               isLike(call.dKey, call.key) && isLike(call.dValue, call.value) &&
                               (!call.dBias || (call.bias && isLike(*call.dBias, *call.bias)))));
}

} // namespace

AttentionCall::AttentionCall(const Call &bound, llvm::ArrayRef<ElementType> types)
    : isGradient(isGradientCall(bound)), scale(static_cast<float>(bound.settings[Scale])),
      fill(static_cast<float>(bound.settings[Fill])), addsFill(bound.settings[AddsFill] != 0),
      zeroesEmptyRows(bound.settings[ZeroesEmptyRows] != 0),
      dropout(static_cast<float>(bound.settings[Dropout])) {
  size_t next = 0, operandCount = bound.operands.size();
  auto take = [&](bool hasRowsBeforeHeads) {
    size_t index = next++;
    return tensorOf(index < operandCount ? bound.operands[index] : bound.results[index - operandCount],
                    types[index], hasRowsBeforeHeads);
  };
  for (Tensor *tensor : {&query, &key, &value})
    *tensor = take(true);
  bool hasDraws = bound.settings[Dropout] > 0;
  while (next < operandCount - (isGradient ? 3 : 0) - hasDraws) {
    std::optional<Tensor> &labels = queryLabels ? keyLabels : queryLabels;
    std::optional<Tensor> &other = types[next] == Bool ? mask : bias;
    std::optional<Tensor> &slot = types[next] == I64 ? labels : other;
    slot = take(false);
  }
  if (hasDraws)
    draws = take(false);
  result = take(true);
  statistics = take(false);
  if (isGradient)
    for (Tensor *tensor : {&dResult, &dQuery, &dKey, &dValue})
      *tensor = take(true);
  if (next < types.size())
    dBias = take(false);

  std::tie(batch, heads, queryCount, keyWidth) = std::tuple_cat(query.extents);
  std::tie(std::ignore, groups, keyCount, valueWidth) = std::tuple_cat(value.extents);
  auto clamped = [&](Setting side) {
    return static_cast<int64_t>(
        std::clamp(offsetOf(bound, side), static_cast<double>(-queryCount), static_cast<double>(keyCount)));
  };
  minOffset = clamped(MinOffset);
  maxOffset = clamped(MaxOffset);
}

ShardBounds AttentionCall::keysOf(int64_t queryRow) const {
  int64_t begin = std::clamp<int64_t>(queryRow + minOffset, 0, keyCount);
  return {begin, std::clamp(queryRow + maxOffset + 1, begin, keyCount) - begin};
}

bool AttentionCall::everyQuerySeesAKey() const {
  return !mask && !queryLabels && keysOf(0).size > 0 && keysOf(queryCount - 1).size > 0;
}

double pairsInBand(int64_t queryCount, int64_t keyCount, double minOffset, double maxOffset) {
  auto queries = static_cast<double>(queryCount), keys = static_cast<double>(keyCount);
  auto triangle = [](double side) { return side > 0 ? side * (side + 1) / 2 : 0; };
  // The corner below a diagonal, less what sticks out of the rectangle at the top and on the right.
  auto pairsUpTo = [&](double offset) {
    offset = std::clamp(offset, -queries, keys);
    return triangle(queries + offset) - triangle(offset) - triangle(queries + offset - keys);
  };
  return std::max(pairsUpTo(maxOffset) - pairsUpTo(minOffset - 1), 0.0);
}

bool acceptsAttention(const Call &call, llvm::ArrayRef<ElementType> types) {
  bool isGradient = isGradientCall(call);
  auto isStrided = [](const View &view) {
    return view.extents.size() == 4 &&
           (view.strides[3] == 1 || view.extents[3] == 1 || elementCount(view.extents) == 0);
  };
  if (!hasValidSettings(call) ||
      !llvm::all_of(llvm::concat<const View>(call.operands, call.results), isStrided))
    return false;
  size_t fixedCount = isGradient ? 6 : 3, resultCount = call.results.size();
  if (call.operands.size() < fixedCount ||
      (isGradient ? resultCount < 3 || resultCount > 4 : resultCount != 2))
    return false;
  llvm::ArrayRef<ElementType> extra = types.slice(3, call.operands.size() - fixedCount);
  bool hasDraws = call.settings[Dropout] > 0;
  if (hasDraws && (extra.empty() || extra.back() != F32))
    return false;
  extra = extra.drop_back(hasDraws);
  extra = extra.drop_front(!extra.empty() && isReal(extra.front()));
  extra = extra.drop_front(!extra.empty() && extra.front() == Bool);
  return (extra.empty() || extra == llvm::ArrayRef{I64, I64}) && hasValidShapes(AttentionCall(call, types));
}

double attentionFlops(const Call &call) {
  auto query = valuesOf(call.operands[0].extents), value = valuesOf(call.operands[2].extents);
  double pairs = pairsInBand(query[1], value[1], offsetOf(call, MinOffset), offsetOf(call, MaxOffset));
  // The gradient computes the scores again, and makes four more products.
  int64_t widths = isGradientCall(call) ? 3 * query[3] + 2 * value[3] : query[3] + value[3];
  return 2 * pairs * static_cast<double>(query[0] * query[2] * widths);
}

int64_t attentionScratchBytes(const Call &call, llvm::ArrayRef<ElementType> types, bool isGpu) {
  AttentionCall attention(call, types);
  if (isGpu)
    return gpuAttentionScratchBytes(attention);
  // On the CPU, a thread holds one group's keys and values as F32, and then their gradients too.
  constexpr int64_t tileBytes = 1 << 18;
  int64_t floats = attention.keyCount * (attention.keyWidth + attention.valueWidth);
  int64_t biasFloats = attention.dBias ? elementCount(attention.dBias->view.extents) : 0;
  return tileBytes + (floats * (attention.isGradient ? 2 : 1) + biasFloats) * sizeInBytes(F32);
}

} // namespace allot::plan
