#pragma once

#include "tests/cuda_double/Control.h"

#include <cuda_runtime_api.h>
#include <gmock/gmock.h>

#include <cmath>
#include <cstdlib>
#include <vector>

/// Every library of the double returns 0 for success.
#define EXPECT_OK(call) EXPECT_EQ(int(call), 0)

/// Expects that the call fails, and reports a breach with these words.
#define EXPECT_BREACH(call, words)                                                                           \
  do {                                                                                                       \
    EXPECT_NE(int(call), 0);                                                                                 \
    EXPECT_THAT(allotDoubleClaimBreaches(), testing::HasSubstr(words));                                      \
  } while (false)

namespace allot::test {

using Floats = std::vector<float>;

/// Starts on a fresh machine with a stream on each of the first devices, and fails on an unclaimed breach.
class DoubleTest : public testing::Test {
protected:
  DoubleTest() { restart(); }
  ~DoubleTest() override { EXPECT_STREQ(allotDoubleClaimBreaches(), ""); }

  /// The variables hold for this machine only.
  static void resetWith(const std::vector<std::pair<const char *, std::string>> &variables) {
    for (const auto &[name, value] : variables)
      setenv(name, value.c_str(), 1);
    allotDoubleReset();
    allotDoubleTouchedGpus();
    for (const auto &[name, value] : variables)
      unsetenv(name);
  }

  void restart(int seed = 1) {
    resetWith({{"ALLOT_DOUBLE_SEED", std::to_string(seed)}, {"ALLOT_DOUBLE_PATIENCE_MS", "50"}});
    for (int device = 2; device >= 0; --device)
      streams[device] = newStream(device);
  }

  /// Leaves the device current, as the next two do.
  static cudaStream_t newStream(int device) {
    cudaStream_t stream = nullptr;
    EXPECT_OK(cudaSetDevice(device));
    EXPECT_OK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    return stream;
  }

  static float *fresh(size_t count, int device = 0) {
    void *memory = nullptr;
    EXPECT_OK(cudaSetDevice(device));
    EXPECT_OK(cudaMalloc(&memory, count * sizeof(float)));
    return static_cast<float *>(memory);
  }

  float *upload(const Floats &values, int device = 0) {
    float *memory = fresh(values.size(), device);
    EXPECT_OK(cudaMemcpyAsync(memory, pinned(values), values.size() * sizeof(float), cudaMemcpyHostToDevice,
                              streams[device]));
    EXPECT_OK(finish(streams[device]));
    return memory;
  }

  Floats download(const float *memory, size_t count, int device = 0) {
    float *host = pinned(Floats(count));
    EXPECT_OK(cudaMemcpyAsync(host, memory, count * sizeof(float), cudaMemcpyDeviceToHost, streams[device]));
    EXPECT_OK(finish(streams[device]));
    return {host, host + count};
  }

  static float *pinned(const Floats &values) {
    void *memory = nullptr;
    EXPECT_OK(cudaMallocHost(&memory, values.size() * sizeof(float)));
    std::copy(values.begin(), values.end(), static_cast<float *>(memory));
    return static_cast<float *>(memory);
  }

  /// Gives `cudaErrorNotReady` if the stream is stuck.
  static cudaError_t finish(cudaStream_t stream) {
    cudaError_t status = cudaErrorNotReady;
    for (int polls = 0; polls < 100 && status == cudaErrorNotReady; ++polls)
      status = cudaStreamQuery(stream);
    return status;
  }

  /// Small integers, whose products and sums are exact.
  static Floats pattern(size_t count) {
    Floats values(count);
    for (size_t i = 0; i < count; ++i)
      values[i] = static_cast<float>((i * i * 7 + i * 3 + count) % 11) - 5;
    return values;
  }

  cudaStream_t streams[3] = {};
};

} // namespace allot::test
