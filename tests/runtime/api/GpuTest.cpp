// Tensors in GPU memory, on the CUDA double. It fails any use of memory that no stream or event orders.
#include "tests/cuda_double/Control.h"
#include "tests/runtime/api/Models.h"

#include <cuda_runtime_api.h>

#include <cstring>

namespace allot::test {
namespace {

constexpr int64_t imageSize = 3 * 4 * 4, featureSize = 4 * 4 * 4, classCount = 6;

/// Its input and one output are channels-last on the devices, and the other output is split by columns.
const Plan &convolutionalPlan() {
  static const Plan plan =
      valueOf(compileText("m.pbtxt", R"(version: 1
input { name: "x" shape: [3, 4, 4] }
layer { name: "features" conv { out: 4 kernel: 3 padding: 1 } }
layer { flatten {} }
layer { name: "head" linear { out: 6 } }
output { name: "y" }
output { name: "maps" from: "features" })",
                          {"--cluster", "cuda:0,1", "--batch", "5", "--loss", "cross-entropy", "--pin",
                           "features=data-parallel", "--pin", "head=model-parallel"}));
  return plan;
}

/// An application that queues all of its work on one stream of one GPU.
class Application {
public:
  explicit Application(int gpu) : gpu(gpu) {
    cudaSetDevice(gpu);
    cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
  }
  Application(const Application &) = delete;
  Application &operator=(const Application &) = delete;
  ~Application() {
    for (auto [onGpu, pinned] : buffers) {
      cudaFree(onGpu);
      cudaFreeHost(pinned);
    }
    cudaStreamDestroy(stream);
  }

  /// The copy is only queued, and the tensor is aligned only as its elements are.
  template <class T>
  Tensor upload(const std::string &name, const std::vector<T> &values, std::vector<int64_t> shape) {
    size_t sizeBytes = values.size() * sizeof(T);
    void *onGpu = nullptr, *pinned = nullptr;
    cudaMalloc(&onGpu, sizeBytes + sizeof(T));
    cudaMallocHost(&pinned, sizeBytes);
    buffers.emplace_back(onGpu, pinned);
    std::memcpy(pinned, values.data(), sizeBytes);
    T *elements = static_cast<T *>(onGpu) + 1;
    cudaMemcpyAsync(elements, pinned, sizeBytes, cudaMemcpyHostToDevice, stream);
    return {name, elements, std::move(shape), {kDLCUDA, gpu}};
  }

  /// Waits for the stream, and for nothing else.
  std::vector<float> download(const Tensor &tensor, size_t count) {
    void *pinned = nullptr;
    cudaMallocHost(&pinned, count * sizeof(float));
    buffers.emplace_back(nullptr, pinned);
    cudaMemcpyAsync(pinned, tensor.data<float>(), count * sizeof(float), cudaMemcpyDeviceToHost, stream);
    while (cudaStreamQuery(stream) == cudaErrorNotReady) {
    }
    return {static_cast<float *>(pinned), static_cast<float *>(pinned) + count};
  }

  cudaStream_t stream = nullptr;

private:
  int gpu;
  std::vector<std::pair<void *, void *>> buffers;
};

class GpuApi : public testing::Test {
protected:
  void SetUp() override { allotDoubleReset(); }
  void TearDown() override { EXPECT_STREQ(allotDoubleClaimBreaches(), ""); }

  static Session open(const char *devices = "cuda:2,3") {
    return valueOf(Session::open(convolutionalPlan(), {.devices = devices}));
  }

  std::vector<float> images = noise(5 * imageSize);
  std::vector<int64_t> labels = {0, 5, 2, 3, 1};
};

TEST_F(GpuApi, RunsFollowTheCallersStreamAndTouchOnlyTheListedGpus) {
  for (int gpu : {1, 3}) {
    Session session = open();
    Application application(gpu);
    for (int64_t rows : {5, 1}) {
      v1::Run expected = valueOf(session.run("infer", {{"x", images.data(), {rows, 3, 4, 4}}}));
      std::vector<v1::Run> runs;
      std::vector<Tensors> outputs;
      for (int i = 0; i < 3; ++i) {
        outputs.push_back({application.upload("y", noise(rows * classCount), {rows, classCount}),
                           application.upload("maps", noise(rows * featureSize), {rows, 4, 4, 4})});
        Tensor x = application.upload("x", images, {rows, 3, 4, 4});
        runs.push_back(valueOf(session.start("infer", {x}, {application.stream, outputs.back()})));
        // The input is the caller's again, as far as its stream goes.
        cudaMemsetAsync(x.data<float>(), 0, sizeof(float) * imageSize, application.stream);
      }
      for (const Tensors &filled : outputs) {
        EXPECT_EQ(application.download(filled[0], rows * classCount), floatsOf(expected, "y"));
        EXPECT_EQ(application.download(filled[1], rows * featureSize), floatsOf(expected, "maps"));
      }
      EXPECT_TRUE(succeeded(runs.back().wait()));
    }
  }
  EXPECT_GT(allotDoubleCalls("cudaMemcpy2DAsync"), 0);
  EXPECT_EQ(allotDoubleTouchedGpus(), 0b1110U);
  EXPECT_EQ(allotDoubleLiveBytes(), 0);
}

TEST_F(GpuApi, TrainsAndMovesVariablesAsWithHostTensors) {
  Session onHost = open("cuda:2,2"), onGpu = open();
  Application application(2);
  CallOptions options{application.stream};
  std::vector<float> weights = noise(classCount * featureSize, 2);
  Tensor hostWeights("head.weight", weights.data(), {classCount, featureSize});
  Tensor gpuWeights = application.upload("head.weight", weights, {classCount, featureSize});
  ASSERT_TRUE(succeeded(onHost.write({hostWeights})));
  ASSERT_TRUE(succeeded(onGpu.write({gpuWeights}, options)));

  Tensor x = application.upload("x", images, {5, 3, 4, 4});
  expectFailure(onGpu.run("train", {x, application.upload<int64_t>("target", {0, 0, 6, 0, 0}, {5})}, options),
                "label 6 is outside");
  for (int step = 0; step < 3; ++step)
    EXPECT_EQ(floatsOf(valueOf(onGpu.run("train", {x, application.upload("target", labels, {5})}, options)),
                       "loss"),
              floatsOf(valueOf(onHost.run(
                           "train", {{"x", images.data(), {5, 3, 4, 4}}, {"target", labels.data(), {5}}})),
                       "loss"));
  ASSERT_TRUE(succeeded(onHost.read({hostWeights})));
  ASSERT_TRUE(succeeded(onGpu.read({gpuWeights}, options)));
  EXPECT_EQ(application.download(gpuWeights, weights.size()), weights);
}

TEST_F(GpuApi, CutsMicroBatchesFromTensorsWhoseFirstAxisIsTheBatch) {
  auto openFor = [](const std::string &shape) {
    return valueOf(Session::open(valueOf(
        compileText("m.ir", "graph @infer(%x: f32[" + shape + "]) {\n%y = add %x, %x\nreturn %y as \"y\"\n}",
                    {"--cluster", "cuda:0", "--batch", "5", "--strategy", "single", "--micro-batch", "2"}))));
  };
  Application application(0);
  Tensors outputs = {application.upload("y", noise(15, 2), {5, 3})};
  Session session = openFor("B,3");
  ASSERT_TRUE(succeeded(
      session.run("infer", {application.upload("x", images, {5, 3})}, {application.stream, outputs})));
  for (size_t position = 0; float y : application.download(outputs[0], 15))
    EXPECT_EQ(y, 2 * images[position++]);
  expectFailure(
      openFor("3,B").run("infer", {application.upload("x", images, {3, 5})}, {application.stream}),
      "tensor 'x': micro-batches are cut from a tensor in GPU memory only if the batch is its first axis");
}

TEST_F(GpuApi, RefusesWrongMemoryAndStreamsAndCarriesOn) {
  Session session = open();
  Application application(2);
  Tensor x = application.upload("x", images, {1, 3, 4, 4});
  auto claimedOn = [&](const float *data, int gpu) { return Tensor("x", data, x.shape(), {kDLCUDA, gpu}); };
  CallOptions options{application.stream};
  expectFailure(session.run("infer", {claimedOn(images.data(), 2)}, options), "not in the memory of GPU 2");
  expectFailure(session.run("infer", {claimedOn(x.data<float>(), 3)}, options), "not in the memory of GPU 3");
  expectFailure(session.run("infer", {claimedOn(x.data<float>(), 9)}, options), "there is no such GPU");
  expectFailure(
      session.run("infer", {x}, {application.stream, {{"y", images.data(), {1, classCount}, {kDLCUDA, 3}}}}),
      "another of this call is on GPU 2");
  expectFailure(session.run("infer", {x}, {cudaStreamPerThread}), "per-thread default stream");
  cudaStreamBeginCapture(application.stream, cudaStreamCaptureModeThreadLocal);
  expectFailure(session.run("infer", {x}, options), "is capturing a graph");
  cudaGraph_t graph = nullptr;
  cudaStreamEndCapture(application.stream, &graph);
  cudaGraphDestroy(graph);
  EXPECT_TRUE(succeeded(session.run("infer", {x}, options)));
}

TEST_F(GpuApi, RefusesALinkThatCorruptsOrHangs) {
  Session session =
      valueOf(Session::open(convolutionalPlan(), {.devices = "cuda:2,2", .deadlineSeconds = 2}));
  Application application(1);
  Tensor x = application.upload("x", images, {1, 3, 4, 4});
  for (const char *fault : {"zero-link=1:2", "zero-link=2:1"}) {
    allotDoubleInject(fault);
    expectFailure(session.run("infer", {x}, {application.stream}),
                  "copies between it and GPU 2 arrive wrong");
  }
  allotDoubleInject("hung-link=1:2");
  expectFailure(session.run("infer", {x}, {application.stream}), "copies between it and GPU 2 hang");
  allotDoubleInject("");
  Tensor bias = application.upload("head.bias", noise(classCount), {classCount});
  ASSERT_TRUE(succeeded(session.write({bias}, {application.stream})));

  void *far = nullptr;
  cudaSetDevice(3);
  cudaMalloc(&far, sizeof(float));
  allotDoubleInject("hung-link=1:3");
  cudaMemcpyPeerAsync(far, 3, x.data<float>(), 1, sizeof(float), application.stream);
  expectFailure(session.write({bias}, {application.stream}), "the stream did not end before the deadline");
  allotDoubleInject("");
}

TEST_F(GpuApi, SaysWhenAPlanWillNotFitOrASessionIsLost) {
  expectFailure(Session::open(convolutionalPlan(), {.devices = "cuda:3,4"}), "the plan needs GPU 4");
  allotDoubleInject("fail-malloc");
  expectFailure(Session::open(convolutionalPlan()), "the plan does not fit", AllotOutOfMemory);
  allotDoubleInject("");

  Session session = open();
  Tensors inputs = {{"x", images.data(), {5, 3, 4, 4}}};
  ASSERT_TRUE(succeeded(session.run("infer", inputs)));
  allotDoubleInject("fail-launch=3");
  expectFailure(session.run("infer", inputs), "the session is lost", AllotSessionLost);
  expectFailure(session.save(AllotFileWeights, Folder() / "weights"), "the session is lost",
                AllotSessionLost);
}

} // namespace
} // namespace allot::test
