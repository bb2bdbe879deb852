#pragma once

#include "runtime/cpu/VectorKernels.h"

#include <cstddef>
#ifdef __AVX2__
#include <immintrin.h>
#endif

// For the files that are compiled once for each instruction set, into the namespace `ALLOT_ISA`. They may
// call no inline function from outside it unless that is always inlined: the linker could keep their copy,
// with its instructions, for every caller.
namespace allot::cpu::ALLOT_ISA {

#ifdef __AVX512F__
inline constexpr int64_t width = 16;
#elif defined(__AVX2__)
inline constexpr int64_t width = 8;
#else
inline constexpr int64_t width = 4;
#endif

/// A tile of a product has as many sums as leave registers for the operands.
inline constexpr int mostVectors = width == 16 ? 4 : 2;
inline constexpr int64_t panelColumns = mostVectors * width;

using Floats [[gnu::vector_size(width * sizeof(float))]] = float;
using Words [[gnu::vector_size(width * sizeof(float))]] = uint32_t;

template <class Vector = Floats> Vector load(const void *from) {
  Vector vector;
  __builtin_memcpy(&vector, from, sizeof(vector));
  return vector;
}
inline void store(float *to, Floats vector) { __builtin_memcpy(to, &vector, sizeof(vector)); }
inline Floats splat(float value) { return value - Floats{}; }
/// NaN stays NaN.
inline Floats atLeastZero(Floats x) { return x < 0 ? Floats{} : x; }
inline int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }

/// The first lanes of a vector, at the end of a row. It touches no memory beyond them, and loads zeros there.
class Lanes {
public:
#ifdef __AVX512F__
  explicit Lanes(int64_t count) : mask(static_cast<__mmask16>((1U << least(count, width)) - 1)) {}
  Floats load(const float *from) const { return _mm512_maskz_loadu_ps(mask, from); }
  void store(float *to, Floats vector) const { _mm512_mask_storeu_ps(to, mask, vector); }

private:
  __mmask16 mask;
#elif defined(__AVX2__)
  explicit Lanes(int64_t count)
      : mask(_mm256_cmpgt_epi32(_mm256_set1_epi32(static_cast<int>(least(count, width))),
                                _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7))) {}
  Floats load(const float *from) const { return _mm256_maskload_ps(from, mask); }
  void store(float *to, Floats vector) const { _mm256_maskstore_ps(to, mask, vector); }

private:
  __m256i mask;
#else
  explicit Lanes(int64_t count) : byteCount(least(count, width) * sizeof(float)) {}
  Floats load(const float *from) const {
    Floats vector{};
    __builtin_memcpy(&vector, from, byteCount);
    return vector;
  }
  void store(float *to, Floats vector) const { __builtin_memcpy(to, &vector, byteCount); }

private:
  size_t byteCount;
#endif
};

/// The same for a whole vector.
struct AllLanes {
  static Floats load(const float *from) { return ALLOT_ISA::load(from); }
  static void store(float *to, Floats vector) { ALLOT_ISA::store(to, vector); }
};

// The members of `VectorKernels`.
void multiplyInPlace(const Product &product);
void multiply(const Product &product);
void pack(Matrix rhs, int64_t depth, int64_t columns, float *panels);
void multiplyPacked(const Product &product);
void sumTaps(const TapLine &line, const Epilogue &epilogue);
void correlateTaps(const TapLine &line);
void hide(ScoreTile tile, const uint64_t *visible, float fill, bool adds);
void exponentiate(ScoreTile tile, float *peaks, float *totals, float *sums, int64_t sumCount);
void differentiateSoftmax(ScoreTile tile, float *dWeights, const float *peaks, const float *factors,
                          const float *means, float keptScale);
const WinogradScheme *findWinogradScheme(int64_t tile, int64_t window);

} // namespace allot::cpu::ALLOT_ISA
