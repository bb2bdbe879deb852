#include "codegen/cuda/CudaEmitter.h"

namespace allot::cuda {

llvm::StringRef kernelPreamble() {
  return R"(// A kernel may divide a float by 0, leave an index unused, or compare a byte with 0.
#pragma nv_diag_suppress 39, 177, 186
typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef long long i64;
typedef unsigned long long u64;
#define INLINE __device__ __forceinline__

template <class T> INLINE T quotientOf(T a, T b) { return b == 0 ? 0 : b == (T)-1 && b < 1 ? (T)(0 - (u64)a) : a / b; }
template <class T> INLINE T remainderOf(T a, T b) { return b == 0 || (b == (T)-1 && b < 1) ? 0 : a % b; }
template <class To, class From> INLINE To saturated(From x, To lowest, To highest) {
  return x != x ? 0 : x <= (From)lowest ? lowest : x >= (From)highest ? highest : (To)x;
}

// A bf16 or an f16 is held as its bits.
INLINE float widenedHalf(u16 x) {
  const int moved = (x & 0x7FFF) << 13;
  const int magnitude = moved >= 0x0F800000 ? moved | 0x7F800000 : __float_as_int(__int_as_float(moved) * 0x1p112f);
  return __int_as_float(magnitude | (u32)(x & 0x8000) << 16);
}
INLINE float widened(u16 x) { return __int_as_float((u32)x << 16); }
INLINE u16 narrowed(float x) {
  const u32 bits = __float_as_int(x);
  return (x != x ? bits | 0x400000 : bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
}
INLINE u16 lowHalf(int pair) { return (u16)pair; }
INLINE u16 highHalf(int pair) { return (u32)pair >> 16; }
INLINE int paired(u16 low, u16 high) { return low | (u32)high << 16; }

template <class T> struct Best { T value; int position; };
struct Sum { template <class T> static INLINE T of(T a, T b) { return a + b; } };
struct Product { template <class T> static INLINE T of(T a, T b) { return a * b; } };
struct Max { template <class T> static INLINE T of(T a, T b) { return b > a || b != b ? b : a; } };
struct Min { template <class T> static INLINE T of(T a, T b) { return b < a || b != b ? b : a; } };
template <bool isMax> struct Arg {
  template <class T> static INLINE Best<T> of(Best<T> a, Best<T> b) {
    return a.position < b.position ? then(a, b) : then(b, a);
  }
  // For a `b` that comes later than `a`.
  template <class T> static INLINE Best<T> then(Best<T> a, Best<T> b) {
    return a.value != a.value || (isMax ? b.value <= a.value : b.value >= a.value) ? a : b;
  }
};
typedef Arg<true> ArgMax;
typedef Arg<false> ArgMin;

template <class T> INLINE T shuffled(T x, int bit) { return __shfl_xor_sync(~0u, x, bit); }
template <class T> INLINE Best<T> shuffled(Best<T> x, int bit) {
  return {shuffled(x.value, bit), shuffled(x.position, bit)};
}

// Reduces over groups of `lanes` threads that are `stride` apart, in a fixed order. Every thread of the block
// calls it, and gets its group's result. If groups span warps, `exchange` holds a T for each thread.
template <class Op, int lanes, int stride, class T> INLINE T combined(T x, void *exchange) {
  const int span = lanes * stride, step = stride > 32 ? stride : 32;
#pragma unroll
  for (int bit = stride; bit < 32 && bit < span; bit *= 2) x = Op::of(x, shuffled(x, bit));
  if (span > 32) {
    T *all = (T *)exchange, *group = all + threadIdx.x / span * span + threadIdx.x % stride;
    all[threadIdx.x] = x;
    __syncthreads();
    x = group[0];
#pragma unroll
    for (int other = step; other < span; other += step) x = Op::of(x, group[other]);
    __syncthreads();
  }
  return x;
}
)";
}

} // namespace allot::cuda
