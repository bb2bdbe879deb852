#include "runtime/cuda/attention/Masks.h"

#include <cmath>

namespace allot::cuda {

using enum ElementType;
using enum ScalarOp;

int isVisible(const Tile &tile, TileKernel &kernel) {
  const plan::AttentionCall &call = tile.call;
  int visible = call.mask ? kernel.load(tile.ofPairs(*call.mask)) : kernel.integer(Bool, 1);
  auto require = [&](ScalarOp comparison, int lhs, int rhs) {
    visible = kernel.compute(And, {visible, kernel.compute(comparison, {lhs, rhs})});
  };
  auto offsetFrom = [&](int64_t bound) {
    return kernel.index(tile.keys.begin - tile.queries.begin - bound, {0, 0, 0, -1, 1});
  };
  if (call.minOffset > 1 - call.queryCount)
    require(LessEqual, kernel.integer(I64, 0), offsetFrom(call.minOffset));
  if (call.maxOffset < call.keyCount - 1)
    require(Less, offsetFrom(call.maxOffset), kernel.integer(I64, 1));
  if (call.queryLabels) {
    int queryLabel = kernel.load(tile.ofPairs(*call.queryLabels));
    require(Equal, queryLabel, kernel.load(tile.ofPairs(*call.keyLabels)));
  }
  return visible;
}

int visibleBias(const Tile &tile, TileKernel &kernel) {
  const plan::AttentionCall &call = tile.call;
  return kernel.compute(Select, {isVisible(tile, kernel),
                                 call.bias ? kernel.load(tile.ofPairs(*call.bias)) : kernel.real(0),
                                 kernel.real(-INFINITY)});
}

// These are `plan::dropoutKey` and `plan::dropoutBits`.
int isKept(const Tile &tile, TileKernel &kernel) {
  const plan::AttentionCall &call = tile.call;
  auto with = [&](ScalarOp op, int value, uint32_t constant) {
    return kernel.compute(op, {value, kernel.integer(I32, static_cast<int32_t>(constant))});
  };
  auto fold = [&](int value, uint32_t shift) {
    return kernel.compute(Xor, {value, with(ShiftRight, value, shift)});
  };
  auto mixBits = [&](int value) {
    return fold(with(Mul, fold(with(Mul, fold(value, 16), 0x7FEB352D), 15), 0x846CA68B), 16);
  };
  int draw =
      kernel.cast(kernel.compute(Mul, {kernel.load(tile.ofQueries(*call.draws)), kernel.real(0x1p24F)}), I32);
  int query = kernel.cast(kernel.index(tile.queries.begin, {0, 0, 0, 1, 0}), I32);
  int key = kernel.cast(kernel.index(tile.keys.begin, {0, 0, 0, 0, 1}), I32);
  int rowKey = mixBits(kernel.compute(Add, {mixBits(draw), query}));
  int bits = with(ShiftRight, mixBits(kernel.compute(Add, {rowKey, with(Mul, key, 0x9E3779B9)})), 8);
  return kernel.compute(Not, {with(Less, bits, plan::dropoutThreshold(call.dropout))});
}

} // namespace allot::cuda
