#include "ir/plan/Attention.h"
#include "runtime/cpu/vector/Vectors.h"

#include <numbers>

namespace allot::cpu::ALLOT_ISA {
namespace {

constexpr int64_t side = ScoreTile::side;

/// For x <= 0, within 2 units in the last place. What would be subnormal is 0, and NaN stays NaN.
[[gnu::always_inline]] inline Floats exponential(Floats x) {
  // Adding 1.5 · 2^23 rounds to a whole number, and leaves it in the low bits with the exponent's bias.
  constexpr float rounder = 0x1.8p23F + 127, log2e = std::numbers::log2e_v<float>;
  // NOLINTNEXTLINE(modernize-use-std-numbers): the high part of ln 2 is short, so its products are exact.
  constexpr float ln2High = 0x1.62e4p-1F, ln2Low = 0x1.7f7d1cp-20F;
  Floats shifted = x * log2e + rounder, power = shifted - rounder;
  Floats r = x - power * ln2High - power * ln2Low;
  Floats series = r * (1.0F / 5040) + 1.0F / 720;
  series = ((((series * r + 1.0F / 120) * r + 1.0F / 24) * r + 1.0F / 6) * r + 0.5F) * r + 1;
  Floats result = (series * r + 1) * __builtin_bit_cast(Floats, __builtin_bit_cast(Words, shifted) << 23);
  return x < -87 ? Floats{} : result;
}

/// What scores are measured from: 0 while all are -∞.
Floats baseOf(Floats peak) { return peak == -__builtin_inff() ? Floats{} : peak; }

[[gnu::always_inline]] inline Floats dropped(const ScoreTile &tile, int64_t key, int64_t lane, Floats x) {
  if (tile.dropoutThreshold == 0)
    return x;
  Words bits =
      plan::dropoutBits(load<Words>(tile.dropoutKeys + lane), static_cast<uint32_t>(tile.firstKey + key));
  return bits >= tile.dropoutThreshold ? x : Floats{};
}

} // namespace

void hide(const ScoreTile tile, const uint64_t *visible, float fill, bool adds) {
  constexpr uint32_t powers[] = {0x1,   0x2,   0x4,   0x8,   0x10,   0x20,   0x40,   0x80,
                                 0x100, 0x200, 0x400, 0x800, 0x1000, 0x2000, 0x4000, 0x8000};
  auto laneBits = load<Words>(powers);
  for (int64_t key = 0; key < tile.keyCount; ++key)
    for (int64_t lane = 0; lane < tile.lanes; lane += width) {
      float *at = tile.scores + key * side + lane;
      Floats hidden = adds ? load(at) + fill : splat(fill);
      store(at, (static_cast<uint32_t>(visible[key] >> lane) & laneBits) != 0 ? load(at) : hidden);
    }
}

void exponentiate(const ScoreTile tile, float *peaks, float *totals, float *sums, int64_t sumCount) {
  for (int64_t lane = 0; lane < tile.lanes; lane += width) {
    float *scores = tile.scores + lane;
    Floats peak = load(peaks + lane);
    for (int64_t key = 0; key < tile.keyCount; ++key)
      peak = load(scores + key * side) > peak ? load(scores + key * side) : peak;
    Floats base = baseOf(peak), shrink = exponential(load(peaks + lane) - base), total{};
    for (int64_t key = 0; key < tile.keyCount; ++key) {
      Floats weight = exponential(load(scores + key * side) - base);
      total += weight;
      store(scores + key * side, dropped(tile, key, lane, weight));
    }
    store(peaks + lane, peak);
    store(totals + lane, load(totals + lane) * shrink + total);
    for (int64_t row = 0; row < sumCount; ++row)
      store(sums + row * side + lane, load(sums + row * side + lane) * shrink);
  }
}

void differentiateSoftmax(const ScoreTile tile, float *dWeights, const float *peaks, const float *factors,
                          const float *means, float keptScale) {
  for (int64_t lane = 0; lane < tile.lanes; lane += width) {
    Floats base = baseOf(load(peaks + lane)), factor = load(factors + lane), mean = load(means + lane);
    for (int64_t key = 0, at = lane; key < tile.keyCount; ++key, at += side) {
      Floats weight = exponential(load(tile.scores + at) - base) * factor;
      Floats kept = dropped(tile, key, lane, splat(keptScale));
      store(tile.scores + at, weight * kept);
      store(dWeights + at, weight * (load(dWeights + at) * kept - mean));
    }
  }
}

} // namespace allot::cpu::ALLOT_ISA
