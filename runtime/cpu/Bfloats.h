#pragma once

#include "ir/support/Bfloat.h"

// Loops simple enough for the compiler to vectorise.
namespace allot::cpu {

inline void widen(const Bfloat *from, float *to, int64_t count) {
#pragma omp simd
  for (int64_t i = 0; i < count; ++i)
    to[i] = static_cast<float>(from[i]);
}

inline void narrow(const float *from, Bfloat *to, int64_t count) {
#pragma omp simd
  for (int64_t i = 0; i < count; ++i)
    to[i].bits = Bfloat(from[i]).bits;
}

} // namespace allot::cpu
