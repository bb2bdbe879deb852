#include "tests/cuda_double/device/HostKernels.h"

#include <gmock/gmock.h>

#include <cmath>
#include <set>

namespace allot::test {
namespace {

using testing::Each;
using testing::HasSubstr;

constexpr std::string_view source = R"(
extern "C" __global__ void number(float *out, const float *__restrict__ base, int scale) {
  unsigned block = blockIdx.x + gridDim.x * blockIdx.y;
  unsigned at = threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * block);
  out[at] += *base + at * scale;
}
extern "C" __global__ void __launch_bounds__(64) reverse(float *out, int waits) {
  __shared__ float tile[64];
  tile[threadIdx.x] = threadIdx.x;
  if (waits) __syncthreads();
  out[64 * blockIdx.x + threadIdx.x] = tile[63 - threadIdx.x];
}
extern "C" __global__ void sumWarps(float *out, int unused) {
  double x = threadIdx.x;
  for (int bit = 1; bit < 32; bit *= 2) x += __shfl_xor_sync(~0u, x, bit);
  out[threadIdx.x] = x + __ballot_sync(~0u, threadIdx.x % 32 < 3) + __shfl_sync(~0u, threadIdx.x, 5);
}
extern "C" __global__ void breach(float *out, int kind) {
  if (kind == 0 && threadIdx.x != 40) __syncthreads();
  if (kind == 1 && threadIdx.x < 40) __syncthreads();
  if (kind == 1 && threadIdx.x >= 40) __syncthreads();
  if (kind == 2 && threadIdx.x != 40) __shfl_xor_sync(~0u, 1, 1);
  if (kind == 3) __ballot_sync(1, 1);
  if (kind == 4 && threadIdx.x < 16) __shfl_xor_sync(0xffff, 1, 16);
  if (kind == 5) threadIdx.x % 2 ? __ballot_sync(~0u, 1) : __shfl_sync(~0u, 1, 0);
  if (kind == 6) *(float4 *)(out + 2) = float4{1, 2, 3, 4};
  if (kind == 7) { double2 pair = *(const double2 *)(out + 2); }
}
extern "C" __global__ void greedy(float *out, int kind) {
  __shared__ float tile[13000];
  *out = tile[kind];
}
)";

class HostKernelsTest : public testing::Test {
protected:
  void SetUp() override {
    std::string log;
    kernels = HostKernels::compile(source, log);
    ASSERT_TRUE(kernels) << log;
  }

  std::string launch(std::string_view name, HostEntry::Dimensions grid, HostEntry::Dimensions block,
                     int number = 0, uint64_t seed = 0) {
    float *address = out.data();
    std::array<void *, 2> arguments = {static_cast<void *>(&address), &number};
    return kernels->find(name)->launch(grid, block, arguments.data(), seed);
  }

  std::unique_ptr<HostKernels> kernels;
  alignas(16) std::array<float, 128> out = {};
};

TEST_F(HostKernelsTest, RunsEveryThreadOnce) {
  float base = 0.5;
  int scale = 3;
  std::array<void *, 2> pointers = {out.data(), &base};
  std::array<void *, 3> arguments = {static_cast<void *>(&pointers[0]), static_cast<void *>(&pointers[1]),
                                     &scale};
  EXPECT_EQ(kernels->find("number")->launch({3, 2, 1}, {5, 4, 1}, arguments.data(), 7), "");
  for (int at = 0; at < 128; ++at)
    EXPECT_EQ(out[at], at < 120 ? 0.5 + (3 * at) : 0);
}

TEST_F(HostKernelsTest, DescribesParameters) {
  using testing::FieldsAre;
  EXPECT_THAT(
      kernels->find("number")->parameters(),
      testing::ElementsAre(FieldsAre(8, true, true), FieldsAre(8, true, false), FieldsAre(4, false, false)));
  EXPECT_EQ(kernels->find("absent"), nullptr);
}

TEST_F(HostKernelsTest, ShowsAMissingBarrier) {
  std::set<bool> firstIsPoisoned;
  for (int seed = 0; seed < 16; ++seed) {
    EXPECT_EQ(launch("reverse", {2, 1, 1}, {64, 1, 1}, 1, seed), "");
    for (int at = 0; at < 128; ++at)
      ASSERT_EQ(out[at], 63 - (at % 64));
    EXPECT_EQ(launch("reverse", {2, 1, 1}, {64, 1, 1}, 0, seed), "");
    EXPECT_EQ(std::ranges::count_if(out, [](float value) { return std::isnan(value); }), 64);
    firstIsPoisoned.insert(std::isnan(out[0]));
  }
  EXPECT_EQ(firstIsPoisoned.size(), 2);
}

TEST_F(HostKernelsTest, ExchangesWithinWarps) {
  EXPECT_EQ(launch("sumWarps", {1, 1, 1}, {64, 1, 1}), "");
  EXPECT_THAT(std::vector(out.begin(), out.begin() + 32), Each(496 + 7 + 5));
  EXPECT_THAT(std::vector(out.begin() + 32, out.begin() + 64), Each(1520 + 7 + 37));
}

TEST_F(HostKernelsTest, ReportsWhatCudaForbids) {
  int kind = 0;
  for (const char *problem : {"not every thread reaches the barrier on line 19", "different barriers",
                              "not every named lane", "leaves out the calling lane", "reads a lane",
                              "different warp operations", "misaligned", "misaligned"})
    EXPECT_THAT(launch("breach", {2, 1, 1}, {64, 1, 1}, kind++), HasSubstr(problem));
  EXPECT_EQ(launch("breach", {2, 1, 1}, {64, 1, 1}, kind), "");
  EXPECT_THAT(launch("sumWarps", {1, 1, 1}, {48, 1, 1}), HasSubstr("not every named lane"));
  EXPECT_THAT(launch("breach", {1, 0, 1}, {1, 1, 1}), HasSubstr("empty"));
  EXPECT_THAT(launch("breach", {1, 65536, 1}, {1, 1, 1}), HasSubstr("too large"));
  EXPECT_THAT(launch("breach", {1, 1, 1}, {64, 17, 1}), HasSubstr("more than 1024 threads"));
  EXPECT_THAT(launch("reverse", {1, 1, 1}, {65, 1, 1}), HasSubstr("more than 64 threads"));
  EXPECT_THAT(launch("greedy", {1, 1, 1}, {1, 1, 1}), HasSubstr("48 KiB"));
}

TEST(HostKernels, GivesTheCompilersMessages) {
  std::string log;
  EXPECT_FALSE(HostKernels::compile("extern \"C\" __global__ void k(float *out) { *out = INFINITY; }", log));
  EXPECT_THAT(log, HasSubstr("INFINITY"));
}

} // namespace
} // namespace allot::test
