#include "tests/cuda_double/device/Prelude.h"

namespace allot::test {

// Every kernel pays for compiling this, so it includes no header, and holds no code that a kernel does not
// use.
constexpr std::string_view hostPrelude = R"(
extern "C" { HostGpu hostGpu; }
#define threadIdx hostGpu.thread
#define blockIdx hostGpu.block
#define blockDim hostGpu.blockSize
#define gridDim hostGpu.gridSize
#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __shared__ static __attribute__((section(HOST_SHARED_SECTION)))

template <class To, class From> inline To hostBits(From from) {
  union { unsigned long long all; From from; To to; } bits = {0};
  bits.from = from;
  return bits.to;
}
template <class T> inline T hostShuffle(int line, unsigned mask, T value, int source) {
  return hostBits<T>(hostGpu.meet(HostMeeting::Shuffle, line, mask, hostBits<unsigned long long>(value), source));
}
#define HOST_LANE (threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z))
#define __syncthreads() (void)hostGpu.meet(HostMeeting::Barrier, __LINE__, 0, 0, 0)
#define __syncwarp() (void)hostGpu.meet(HostMeeting::WarpBarrier, __LINE__, ~0u, 0, 0)
#define __ballot_sync(mask, vote) (unsigned)hostGpu.meet(HostMeeting::Ballot, __LINE__, mask, (vote) != 0, 0)
#define __shfl_sync(mask, value, lane) hostShuffle(__LINE__, mask, value, (lane) & 31)
#define __shfl_xor_sync(mask, value, bits) hostShuffle(__LINE__, mask, value, (HOST_LANE ^ (bits)) & 31)

// The vector types check the address of whatever they are copied from or to. The empty assembly keeps the
// compiler from assuming the answer.
#define HOST_CHECK(pointer) { \
  unsigned long address = (unsigned long)(pointer); \
  asm("" : "+r"(address)); \
  if (address % sizeof(*this)) hostGpu.fail("a vector access is misaligned"); }
template <class T> struct alignas(2 * sizeof(T)) HostPair {
  T x, y;
  HostPair(T x = 0, T y = 0) : x(x), y(y) {}
  HostPair(const HostPair &o) { HOST_CHECK(&o) x = o.x; y = o.y; }
  void operator=(const HostPair &o) { HOST_CHECK(this) HOST_CHECK(&o) x = o.x; y = o.y; }
};
template <class T> struct alignas(4 * sizeof(T)) HostQuad {
  T x, y, z, w;
  HostQuad(T x = 0, T y = 0, T z = 0, T w = 0) : x(x), y(y), z(z), w(w) {}
  HostQuad(const HostQuad &o) { HOST_CHECK(&o) x = o.x; y = o.y; z = o.z; w = o.w; }
  void operator=(const HostQuad &o) { HOST_CHECK(this) HOST_CHECK(&o) x = o.x; y = o.y; z = o.z; w = o.w; }
};
typedef HostPair<float> float2;
typedef HostQuad<float> float4;
typedef HostPair<double> double2;
typedef HostPair<int> int2;
typedef HostQuad<int> int4;
typedef HostPair<long long> longlong2;
typedef HostPair<unsigned short> ushort2;
typedef HostQuad<unsigned short> ushort4;
typedef HostPair<unsigned char> uchar2;
typedef HostQuad<unsigned char> uchar4;

#define __int_as_float(bits) hostBits<float, int>(bits)
#define __float_as_int(value) hostBits<int, float>(value)
#define __longlong_as_double(bits) hostBits<double, long long>(bits)
#define __fmul_rn(a, b) ((a) * (b))
#define __dmul_rn(a, b) ((a) * (b))
#define __ffs(bits) __builtin_ffs(bits)
#define HOST_UNARY(name) extern "C" float name##f(float); extern "C" double name(double);
#define HOST_BINARY(name) extern "C" float name##f(float, float); extern "C" double name(double, double);
HOST_UNARY(fabs) HOST_UNARY(exp) HOST_UNARY(log) HOST_UNARY(log1p) HOST_UNARY(sqrt) HOST_UNARY(tanh)
HOST_UNARY(erf) HOST_UNARY(sin) HOST_UNARY(cos) HOST_UNARY(floor) HOST_UNARY(ceil) HOST_UNARY(rint)
HOST_BINARY(fmod) HOST_BINARY(pow)
#line 1
)";

} // namespace allot::test
