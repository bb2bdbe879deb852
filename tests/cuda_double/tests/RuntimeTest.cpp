#include "tests/cuda_double/api/Nvml.h"
#include "tests/cuda_double/tests/DoubleTest.h"

#include <dlfcn.h>
#include <nvrtc.h>
#include <unistd.h>

#include <fstream>
#include <set>
#include <thread>

namespace allot::test {
namespace {

using testing::Each;
using testing::ElementsAre;
using testing::ExitedWithCode;
using testing::HasSubstr;
using testing::IsNan;

constexpr const char *source = R"(
extern "C" __global__ void scale(float *out, const float *in, float factor, int offset) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  out[i + offset] = in[i] * factor;
})";

class Runtime : public DoubleTest {
protected:
  static cudaEvent_t record(cudaStream_t stream, unsigned flags = cudaEventDisableTiming) {
    cudaEvent_t event = nullptr;
    EXPECT_OK(cudaEventCreateWithFlags(&event, flags));
    EXPECT_OK(cudaEventRecord(event, stream));
    return event;
  }

  /// Gives the cubin, or the log.
  static std::string compile(const char *text, const char *option, nvrtcResult expected = NVRTC_SUCCESS) {
    nvrtcProgram program = nullptr;
    size_t size = 0;
    EXPECT_OK(nvrtcCreateProgram(&program, text, "test.cu", 0, nullptr, nullptr));
    EXPECT_EQ(nvrtcCompileProgram(program, 1, &option), expected);
    EXPECT_OK((expected ? nvrtcGetProgramLogSize : nvrtcGetCUBINSize)(program, &size));
    std::string bytes(size, 0);
    EXPECT_OK((expected ? nvrtcGetProgramLog : nvrtcGetCUBIN)(program, bytes.data()));
    EXPECT_OK(nvrtcDestroyProgram(&program));
    return bytes;
  }

  cudaError_t load(const std::string &image) {
    if (cudaError_t error = cudaLibraryLoadData(&library, image.c_str(), {}, {}, 0, {}, {}, 0))
      return error;
    return cudaLibraryGetKernel(&kernel, library, "scale");
  }

  void loadScale() { EXPECT_OK(load(compile(source, "-arch=sm_90"))); }

  /// Of four elements.
  cudaError_t scale(float *out, const float *in, float factor, cudaStream_t stream, int offset = 0,
                    dim3 grid = 2, dim3 block = 2) {
    void *arguments[] = {&out, &in, &factor, &offset};
    return cudaLaunchKernel(kernel, grid, block, arguments, 0, stream);
  }

  void beginCapture() { EXPECT_OK(cudaStreamBeginCapture(streams[0], cudaStreamCaptureModeThreadLocal)); }

  cudaLibrary_t library = nullptr;
  cudaKernel_t kernel = nullptr;
  cudaGraph_t graph = nullptr;
};

TEST_F(Runtime, HonoursVisibleDevicesAndRecordsTheTouchedOnes) {
  resetWith({{"CUDA_VISIBLE_DEVICES", "3,1,7,0"}, {"ALLOT_DOUBLE_MEMORY_MIB", "1,2,3,4"}});
  int count = 0;
  cudaDeviceProp properties;
  EXPECT_OK(cudaGetDeviceCount(&count));
  EXPECT_EQ(count, 2);
  EXPECT_OK(cudaGetDeviceProperties(&properties, 0));
  EXPECT_EQ(properties.totalGlobalMem, 4u << 20);
  EXPECT_EQ(allotDoubleTouchedGpus(), 0u);
  fresh(1, 1);
  EXPECT_EQ(allotDoubleTouchedGpus(), 0b0010u);
  // A new thread starts on device 0.
  std::thread([] { pinned({1}); }).join();
  EXPECT_EQ(allotDoubleTouchedGpus(), 0b1010u);
  EXPECT_BREACH(cudaSetDevice(2), "no device 2");
  resetWith({{"CUDA_VISIBLE_DEVICES", ""}});
  EXPECT_EQ(cudaGetDeviceCount(&count), cudaErrorNoDevice);
}

TEST_F(Runtime, LacksADriverOnRequest) {
  for (const char *fault : {"no-driver", "old-driver"}) {
    resetWith({{"ALLOT_DOUBLE_FAULTS", fault}});
    int count = -7, version = -1;
    EXPECT_EQ(cudaGetDeviceCount(&count), cudaErrorInsufficientDriver);
    EXPECT_EQ(count, -7);
    EXPECT_OK(cudaDriverGetVersion(&version));
    EXPECT_EQ(version == 0, fault[0] == 'n');
    EXPECT_LT(version / 1000, CUDART_VERSION / 1000);
  }
}

TEST_F(Runtime, RunsOutOfMemory) {
  resetWith({{"ALLOT_DOUBLE_MEMORY_MIB", "1"}});
  float *most = fresh(200000);
  void *more = nullptr;
  EXPECT_EQ(cudaMalloc(&more, 300000), cudaErrorMemoryAllocation);
  EXPECT_EQ(cudaGetLastError(), cudaErrorMemoryAllocation);
  EXPECT_OK(cudaGetLastError());
  EXPECT_OK(cudaFree(most));
  EXPECT_BREACH(cudaFree(most), "not the start of a live device allocation");
  allotDoubleInject("fail-malloc=2");
  EXPECT_OK(cudaMalloc(&more, 300000));
  EXPECT_EQ(cudaMalloc(&more, 1), cudaErrorMemoryAllocation);
  EXPECT_EQ(allotDoubleLiveBytes(), 300000);
}

TEST_F(Runtime, PoisonsFreshMemoryAndDefersCopies) {
  EXPECT_THAT(download(fresh(3), 3), Each(IsNan()));
  float *device = upload({1, 2}), *host = pinned({7, 7});
  EXPECT_OK(cudaMemcpyAsync(host, device, 8, cudaMemcpyDeviceToHost, streams[0]));
  EXPECT_THAT(host[1], IsNan());
  EXPECT_OK(finish(streams[0]));
  EXPECT_EQ(host[1], 2);
  EXPECT_OK(cudaMemcpyAsync(device, host, 8, cudaMemcpyHostToDevice, streams[0]));
  host[0] = 9;
  EXPECT_BREACH(finish(streams[0]), "the host changed the pinned source");
  EXPECT_EQ(cudaSetDevice(0), cudaErrorLaunchFailure);
}

TEST_F(Runtime, RefusesBadCopiesAndStreams) {
  float pageable[4] = {}, *far = fresh(4, 1), *own = fresh(4);
  cudaStream_t stream = streams[0];
  EXPECT_BREACH(cudaMemcpyAsync(own, pageable, 16, cudaMemcpyHostToDevice, stream), "pageable");
  EXPECT_BREACH(cudaMemcpyAsync(own, far, 16, cudaMemcpyHostToDevice, stream), "not pinned host memory");
  EXPECT_BREACH(cudaMemcpyAsync(own, own + 1, 8, cudaMemcpyDeviceToDevice, stream), "overlap");
  EXPECT_BREACH(cudaMemcpyPeerAsync(own, 1, far, 0, 8, stream), "memory of device 1, not memory of device 0");
  EXPECT_BREACH(cudaMemsetAsync(own + 1, 0, 16, stream), "out of bounds");
  EXPECT_BREACH(cudaMemsetAsync(own, 0, 16, nullptr), "default stream");
  EXPECT_BREACH(cudaMemsetAsync(far, 0, 16, streams[1]), "device 0 is current");
  EXPECT_BREACH(cudaEventRecord(record(stream), streams[1]), "the event belongs to device 0");
  EXPECT_BREACH(cudaStreamCreateWithFlags(&stream, cudaStreamDefault), "non-blocking");
  EXPECT_OK(cudaStreamDestroy(stream));
  EXPECT_BREACH(cudaStreamQuery(stream), "not a live stream");
}

TEST_F(Runtime, FindsRacesAndDroppedWaits) {
  float *a = fresh(4), *b = fresh(4);
  cudaStream_t middle = newStream(0), last = newStream(0);
  auto copy = [&] { return cudaMemcpyAsync(b, a, 16, cudaMemcpyDeviceToDevice, last); };
  cudaEvent_t tooEarly = record(streams[0]);
  EXPECT_OK(cudaMemsetAsync(a + 3, 0, 4, streams[0]));
  EXPECT_OK(cudaMemsetAsync(a, 0, 12, last));
  EXPECT_OK(cudaStreamWaitEvent(last, tooEarly));
  EXPECT_OK(cudaEventRecord(tooEarly, streams[0]));
  EXPECT_BREACH(copy(), "race: a copy");

  allotDoubleInject("drop-wait=1");
  EXPECT_OK(cudaStreamWaitEvent(last, tooEarly));
  EXPECT_EQ(allotDoubleFired("drop-wait"), 1);
  EXPECT_BREACH(copy(), "no event orders them");

  EXPECT_OK(cudaStreamWaitEvent(middle, tooEarly));
  EXPECT_OK(cudaStreamWaitEvent(last, record(middle)));
  EXPECT_OK(copy());
  EXPECT_OK(finish(last));
  EXPECT_THAT(download(b, 4), Each(0.0f));
}

TEST_F(Runtime, VariesTheOrderWithTheSeed) {
  auto otherRanFirst = [&](int seed) {
    restart(seed);
    float *host = pinned({0});
    EXPECT_OK(cudaMemcpyAsync(host, upload({1}, 1), 4, cudaMemcpyDeviceToHost, streams[1]));
    EXPECT_OK(cudaMemsetAsync(fresh(1), 0, 4, streams[0]));
    EXPECT_OK(finish(streams[0]));
    return *host == 1;
  };
  std::set<bool> outcomes;
  for (int seed = 0; seed < 16; ++seed) {
    outcomes.insert(otherRanFirst(seed));
    EXPECT_EQ(otherRanFirst(seed), otherRanFirst(seed));
  }
  EXPECT_EQ(outcomes.size(), 2u);
}

TEST_F(Runtime, TimesEventsOfOneDevice) {
  cudaEvent_t start = record(streams[0], 0), end = record(streams[0], 0), untimed = record(streams[0]);
  float milliseconds = 0;
  EXPECT_EQ(cudaEventElapsedTime(&milliseconds, start, end), cudaErrorNotReady);
  EXPECT_OK(finish(streams[0]));
  EXPECT_OK(cudaEventElapsedTime(&milliseconds, start, end));
  EXPECT_GT(milliseconds, 0);
  EXPECT_BREACH(cudaEventElapsedTime(&milliseconds, start, untimed), "timing disabled");
  EXPECT_BREACH(cudaEventElapsedTime(&milliseconds, start, record(newStream(1), 0)), "different devices");
}

TEST_F(Runtime, BreaksOneDirectionOfALink) {
  float *b = upload({3, 4}, 1), *a = upload({1, 2});
  EXPECT_OK(cudaDeviceEnablePeerAccess(1, 0));
  EXPECT_EQ(cudaDeviceEnablePeerAccess(1, 0), cudaErrorPeerAccessAlreadyEnabled);
  allotDoubleInject("zero-link=0:1");
  EXPECT_OK(cudaMemcpyPeerAsync(b, 1, a, 0, 4, streams[0]));
  EXPECT_OK(cudaMemcpyPeerAsync(a + 1, 0, b + 1, 1, 4, streams[0]));
  EXPECT_THAT(download(a, 2), ElementsAre(1, 4));
  EXPECT_THAT(download(b, 2, 1), ElementsAre(0, 4));
  allotDoubleInject("hung-link=0:1");
  EXPECT_OK(cudaMemcpyPeerAsync(b, 1, a, 0, 4, streams[0]));
  EXPECT_EQ(finish(streams[0]), cudaErrorNotReady);
  EXPECT_BREACH(cudaFree(b), "deadlock");
}

TEST_F(Runtime, CompilesAsNvrtcDoes) {
  EXPECT_EQ(compile(source, "-arch=compute_90"), "");
  EXPECT_THAT(compile(source, "-arch=sm_70", NVRTC_ERROR_INVALID_OPTION), HasSubstr("invalid value"));
  EXPECT_THAT(compile("#include <cstdint>", "-arch=sm_90", NVRTC_ERROR_COMPILATION),
              HasSubstr("cannot open"));
  EXPECT_THAT(compile("int x = missing;", "-arch=sm_90", NVRTC_ERROR_COMPILATION), HasSubstr("missing"));
  std::string image = compile(source, "-arch=sm_80");
  EXPECT_EQ(load(image.substr(0, image.size() - 5)), cudaErrorInvalidKernelImage);
  EXPECT_OK(load(image));
  EXPECT_EQ(cudaLibraryGetKernel(&kernel, library, "other"), cudaErrorSymbolNotFound);
  EXPECT_BREACH(scale(fresh(4), fresh(4), 1, streams[0]), "compiled for architecture 80");
}

TEST_F(Runtime, RunsKernelsOnTheirOwnDevicesMemory) {
  loadScale();
  float *far = fresh(4, 1), *in = upload({1, 2, 3, 4}), *out = fresh(4);
  EXPECT_OK(scale(out, in, 3, streams[0]));
  EXPECT_BREACH(scale(in, out, 1, newStream(0)), "race: kernel scale");
  EXPECT_THAT(download(out, 4), ElementsAre(3, 6, 9, 12));
  EXPECT_BREACH(scale(out, far, 1, streams[0]), "memory of device 1, not memory of device 0");
  EXPECT_BREACH(scale(out, in, 1, streams[0], 0, 0), "empty grid");
  allotDoubleInject("foreign-pointer=2");
  EXPECT_OK(scale(out, in, 1, streams[0]));
  EXPECT_BREACH(scale(out, in, 1, streams[0]), "memory of device 1, not memory of device 0");
  EXPECT_OK(scale(out, in, 1, streams[0], 1));
  EXPECT_BREACH(finish(streams[0]), "a write lies outside an allocation of 16 bytes");
}

TEST_F(Runtime, ReportsWhatALaunchDidWrong) {
  loadScale();
  EXPECT_OK(scale(fresh(2048), fresh(2048), 1, streams[0], 0, 1, 2048));
  EXPECT_BREACH(finish(streams[0]), "kernel scale on device 0");
}

TEST_F(Runtime, ReplaysGraphs) {
  loadScale();
  float *a = upload({1, 2, 3, 4}), *b = fresh(4);
  cudaStream_t side = newStream(0);
  EXPECT_OK(scale(b, a, 1, streams[0]));
  beginCapture();
  EXPECT_OK(scale(b, a, 2, streams[0]));
  EXPECT_OK(cudaStreamWaitEvent(side, record(streams[0])));
  EXPECT_OK(scale(a, b, 5, side));
  EXPECT_OK(cudaStreamWaitEvent(streams[0], record(side)));
  EXPECT_OK(cudaStreamEndCapture(streams[0], &graph));
  cudaGraphExec_t exec = nullptr;
  EXPECT_OK(cudaGraphInstantiate(&exec, graph, 0));
  EXPECT_OK(cudaGraphDestroy(graph));
  EXPECT_THAT(download(a, 4), ElementsAre(1, 2, 3, 4));
  EXPECT_OK(cudaGraphLaunch(exec, streams[0]));
  EXPECT_OK(cudaGraphLaunch(exec, streams[0]));
  EXPECT_THAT(download(a, 4), ElementsAre(100, 200, 300, 400));
  EXPECT_EQ(allotDoubleCalls("cudaGraphLaunch"), 2);
  EXPECT_OK(cudaFree(b));
  EXPECT_BREACH(cudaGraphLaunch(exec, streams[0]), "freed");
}

TEST_F(Runtime, InvalidatesBadCaptures) {
  loadScale();
  float *a = fresh(4);
  void *more = nullptr;
  cudaStream_t side = newStream(0);
  cudaEvent_t outside = record(side);
  const std::pair<std::function<cudaError_t()>, const char *> violations[] = {
      {[&] { return cudaMalloc(&more, 4); }, "while this thread captures"},
      {[&] { return cudaStreamQuery(streams[0]); }, "the stream is capturing"},
      {[&] { return cudaStreamWaitEvent(streams[0], outside); }, "outside its capture"},
      {[&] { return scale(a, a, 1, streams[0]); }, "before its first ordinary launch"}};
  for (const auto &[violate, words] : violations) {
    beginCapture();
    EXPECT_BREACH(violate(), words);
    EXPECT_EQ(cudaStreamEndCapture(streams[0], &graph), cudaErrorStreamCaptureInvalidated);
    EXPECT_EQ(graph, nullptr);
  }
  beginCapture();
  cudaEvent_t inside = record(streams[0]);
  EXPECT_OK(cudaStreamWaitEvent(side, inside));
  EXPECT_OK(cudaMemsetAsync(a, 0, 4, side));
  std::thread([&] { EXPECT_BREACH(cudaStreamEndCapture(streams[0], &graph), "another thread"); }).join();
  EXPECT_BREACH(cudaStreamEndCapture(streams[0], &graph), "not rejoined");
  EXPECT_BREACH(cudaEventQuery(inside), "recorded in a capture");
}

TEST_F(Runtime, FailsTheProcess) {
  loadScale();
  float *a = upload({1, 2, 3, 4});
  EXPECT_EXIT((cudaSetDevice(9), std::exit(0)), ExitedWithCode(70), "cuda-double: BREACH: cudaSetDevice");
  EXPECT_EXIT((cudaSetDevice(9), allotDoubleClaimBreaches(), std::exit(0)), ExitedWithCode(0), "BREACH");
  EXPECT_EXIT(*static_cast<volatile float *>(a) = 1, ExitedWithCode(70), "the host touches device memory");
  EXPECT_EXIT((scale(a, a, 1, streams[0], 64), finish(streams[0])), ExitedWithCode(70),
              "kernel scale reaches outside");
  EXPECT_EXIT(allotDoubleInject("zero-link=1"), ExitedWithCode(2), "the list of faults has 'zero-link=1'");
  EXPECT_EXIT(resetWith({{"ALLOT_DOUBLE_GPUS", "9"}}), ExitedWithCode(2), "it takes 1 to 8");
}

TEST_F(Runtime, WritesAReportAtExit) {
  std::string path = testing::TempDir() + "cuda-double-report-" + std::to_string(getpid());
  resetWith({{"CUDA_VISIBLE_DEVICES", "2,3"}});
  EXPECT_OK(cudaFree(fresh(5, 1)));
  EXPECT_EXIT((setenv("ALLOT_DOUBLE_REPORT", path.c_str(), 1), std::exit(0)), ExitedWithCode(0), "");
  std::string report;
  std::getline(std::ifstream(path), report, '\0');
  std::remove(path.c_str());
  EXPECT_THAT(report, testing::StartsWith("gpu 3 peak_bytes 20\ncalls cudaFree 1\n"));
}

#define NVML(function) reinterpret_cast<decltype(&(function))>(dlsym(nvml, #function))

TEST_F(Runtime, DescribesLinksThroughNvml) {
  void *nvml = dlopen("libnvidia-ml.so.1", RTLD_NOW);
  ASSERT_NE(nvml, nullptr);
  resetWith({{"ALLOT_DOUBLE_LINKS", "nvlink"}, {"CUDA_VISIBLE_DEVICES", "3,2"}});
  NvmlGpu *gpus[2] = {}, *remote = nullptr;
  EXPECT_BREACH(NVML(nvmlShutdown)(), "not initialised");
  EXPECT_OK(NVML(nvmlInit_v2)());
  for (int device : {0, 1}) {
    char busId[16];
    EXPECT_OK(cudaDeviceGetPCIBusId(busId, sizeof busId, device));
    EXPECT_OK(NVML(nvmlDeviceGetHandleByPciBusId_v2)(busId, &gpus[device]));
  }
  NvmlPciInfo pci;
  int isActive = 1;
  EXPECT_OK(NVML(nvmlDeviceGetNvLinkRemotePciInfo_v2)(gpus[0], 0, &pci));
  EXPECT_OK(NVML(nvmlDeviceGetHandleByPciBusId_v2)(pci.busId, &remote));
  EXPECT_EQ(remote, gpus[1]);
  EXPECT_OK(NVML(nvmlDeviceGetNvLinkState)(gpus[0], 4, &isActive));
  EXPECT_FALSE(isActive);
  EXPECT_EQ(allotDoubleTouchedGpus(), 0u);
}

} // namespace
} // namespace allot::test
