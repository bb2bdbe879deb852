#include "runtime/cuda/CudaDevice.h"

#include "ir/plan/Uploads.h"
#include "runtime/cuda/Collective.h"
#include "runtime/cuda/Convolution.h"
#include "runtime/cuda/Functions.h"
#include "runtime/cuda/GpuPort.h"
#include "runtime/cuda/Log.h"
#include "runtime/cuda/Matmul.h"
#include "runtime/cuda/Uploads.h"

namespace allot::cuda {
namespace {

using runtime::Queue;

template <class Owner> struct CudaMemory final : runtime::Memory {
  Owner owner;
  uint8_t *address() const override { return static_cast<uint8_t *>(owner.get()); }
};

struct CudaEvent final : runtime::Event {
  cuda::Event event;
};

cudaEvent_t handleOf(runtime::Event &event) { return static_cast<CudaEvent &>(event).event.get(); }
bool isCollective(const plan::Step &step) { return is<plan::Collective>(step); }

class CudaDevice final : public runtime::Device {
public:
  CudaDevice(int index, const runtime::DeviceInfo &info, Shared &shared, Kernels kernels)
      : shared(shared), gpu(index, info, shared.aborted), kernels(std::move(kernels)) {}

  Status open() {
    ALLOT_CHECK(gpu.open());
    ALLOT_CHECK(trials.open());
    ALLOT_CHECK(reserveScratch());
    ALLOT_CHECK(uploads.open(plan::uploadBytesOf(shared.plan, gpu.index)));
    if (!llvm::is_contained(shared.links.members, gpu.index))
      return {};
    ALLOT_CHECK(linkCheck.allocate());
    bool usesNccl = ncclServes(shared.plan);
    logChoice(usesNccl ? "collectives: NCCL"
                       : "collectives: copies, since this NCCL takes no two ranks on one GPU");
    if (!usesNccl)
      return createCopyTransport(gpu, shared.mailboxes, transport);
    transport = createNcclTransport(gpu, shared.nccl);
    return {};
  }

  Status connect() override { return transport ? transport->connect() : Status{}; }
  Status checkLinks() override { return transport ? linkCheck.run(*transport) : Status{}; }

  void close() override {
    if (transport)
      transport->close();
    gpu.close();
  }

  bool isHost() const override { return false; }
  runtime::GpuPort *gpuPort() override { return &port; }

  Status allocate(runtime::MemoryKind kind, int64_t sizeBytes,
                  std::unique_ptr<runtime::Memory> &memory) override {
    if (kind == runtime::MemoryKind::Staging) {
      auto pinned = std::make_unique<CudaMemory<PinnedMemory>>();
      ALLOT_CHECK(Gpu::allocatePinned(sizeBytes, pinned->owner));
      memory = std::move(pinned);
      return {};
    }
    auto onDevice = std::make_unique<CudaMemory<DeviceMemory>>();
    ALLOT_CHECK(gpu.allocate(sizeBytes, onDevice->owner));
    memory = std::move(onDevice);
    if (kind == runtime::MemoryKind::Arena)
      return {};
    ALLOT_CALL(cudaMemsetAsync, memory->address(), 0, sizeBytes, gpu.compute());
    return gpu.drain(gpu.compute());
  }

  Status prepare(const plan::Step &step, const runtime::Addresses &addresses,
                 std::unique_ptr<runtime::Launch> &launch) override {
    launch = std::make_unique<CudaLaunch>();
    PrepareContext context{gpu,       kernels, isCollective(step) ? communicationScratch : computeScratch,
                           addresses, step,    static_cast<CudaLaunch &>(*launch)};
    if (const auto *kernel = std::get_if<plan::Kernel>(&step.work))
      return context.addKernel(*kernel);
    if (const auto *matmul = std::get_if<plan::Matmul>(&step.work))
      return matmuls.add(*matmul, context);
    if (const auto *convolution = std::get_if<plan::Convolution>(&step.work))
      return convolutions.add(*convolution, context);
    if (const auto *call = std::get_if<plan::Call>(&step.work))
      return addCall(*call, {matmuls, attentions}, context);
    return addCollective(context, transport.get());
  }

  Status prepareKernel(const plan::Step &step, const runtime::KernelBinding &binding,
                       const runtime::Addresses &addresses,
                       std::unique_ptr<runtime::Launch> &launch) override {
    launch = std::make_unique<CudaLaunch>();
    return kernels.add(step, binding, addresses, computeScratch, static_cast<CudaLaunch &>(*launch));
  }

  Status finishPreparing() override {
    ALLOT_CHECK(kernels.load());
    return gpu.drain(gpu.compute());
  }

  Status combine(llvm::ArrayRef<runtime::Launch *> launches,
                 std::unique_ptr<runtime::Launch> &combined) override {
    // In the global mode, a capture would bar the other devices' threads from allocating.
    ALLOT_CALL(cudaStreamBeginCapture, gpu.compute(), cudaStreamCaptureModeThreadLocal);
    bool captured =
        llvm::all_of(launches, [&](runtime::Launch *launch) { return submit(Queue::Compute, *launch).ok(); });
    Owned<cudaGraph_t, cudaGraphDestroy> graph;
    captured &= statusOf(cudaStreamEndCapture(gpu.compute(), Out(graph)), "cudaStreamEndCapture").ok();
    logChoice("graph of " + std::to_string(launches.size()) +
              (captured ? " steps: captured" : " steps: NOT captured"));
    // A library's call that cannot be captured can still be launched, and reports its own failure if not.
    if (!captured)
      return {};
    Owned<cudaGraphExec_t, cudaGraphExecDestroy> executable;
    ALLOT_CALL(cudaGraphInstantiate, Out(executable), graph.get(), 0);
    auto replay = std::make_unique<CudaLaunch>();
    replay->actions.emplace_back([executable = std::move(executable)](cudaStream_t stream) {
      return statusOf(cudaGraphLaunch(executable.get(), stream), "cudaGraphLaunch");
    });
    combined = std::move(replay);
    return {};
  }

  // NCCL connects two GPUs, and allocates for it, on first use.
  Status rehearse(runtime::Launch &launch) override {
    auto &collective = static_cast<CudaLaunch &>(launch);
    for (size_t index : collective.rehearsed)
      ALLOT_CHECK(collective.actions[index](gpu.communication()));
    return transport->drain(gpu);
  }

  Status submit(Queue queue, runtime::Launch &launch) override {
    return static_cast<CudaLaunch &>(launch).run(streamOf(queue));
  }

  Status copy(runtime::CopyDirection direction, uint8_t *onDevice, uint8_t *staged,
              int64_t sizeBytes) override {
    if (direction == runtime::CopyDirection::ToDevice)
      return uploads.copy(onDevice, staged, sizeBytes);
    ALLOT_CALL(cudaMemcpyAsync, staged, onDevice, sizeBytes, cudaMemcpyDeviceToHost, gpu.compute());
    return {};
  }

  Status createEvent(std::unique_ptr<runtime::Event> &event) override {
    event = std::make_unique<CudaEvent>();
    return Gpu::createEvent(static_cast<CudaEvent &>(*event).event);
  }
  Status createTimedEvent(std::unique_ptr<runtime::Event> &event) override {
    event = std::make_unique<CudaEvent>();
    ALLOT_CALL(cudaEventCreateWithFlags, Out(static_cast<CudaEvent &>(*event).event), cudaEventDefault);
    return {};
  }
  Status secondsBetween(runtime::Event &from, runtime::Event &to, double &seconds) override {
    float milliseconds = 0;
    ALLOT_CALL(cudaEventElapsedTime, &milliseconds, handleOf(from), handleOf(to));
    seconds = 1e-3 * milliseconds;
    return {};
  }
  Status record(Queue queue, runtime::Event &event) override {
    return statusOf(cudaEventRecord(handleOf(event), streamOf(queue)), "cudaEventRecord");
  }
  Status await(Queue queue, runtime::Event &event) override {
    return statusOf(cudaStreamWaitEvent(streamOf(queue), handleOf(event), 0), "cudaStreamWaitEvent");
  }
  Status poll(runtime::Event &event, bool &complete) override {
    ALLOT_CHECK(statusOfQuery(cudaEventQuery(handleOf(event)), complete));
    return transport ? transport->checkHealth() : Status{};
  }

private:
  cudaStream_t streamOf(Queue queue) const {
    return queue == Queue::Compute ? gpu.compute() : gpu.communication();
  }

  Status reserveScratch() {
    auto [computeBytes, communicationBytes] = scratchSizesOf(shared.plan, gpu.index);
    uint8_t *address = nullptr;
    ALLOT_CHECK(computeScratch.reserve(computeBytes, address));
    return communicationScratch.reserve(communicationBytes, address);
  }

  Shared &shared;
  Gpu gpu;
  Kernels kernels;
  Scratch computeScratch{gpu}, communicationScratch{gpu};
  CudaPort port{gpu, kernels, computeScratch};
  Trials trials{gpu};
  Cudnn cudnn{gpu};
  Matmuls matmuls{trials, shared.matmulChoices};
  Convolutions convolutions{cudnn, trials, shared.convolutionChoices};
  FusedAttentions attentions{cudnn};
  Uploads uploads{gpu};
  LinkCheck linkCheck{gpu, shared.links};
  /// Null if the device never communicates.
  std::unique_ptr<Transport> transport;
};

} // namespace

Status openDevice(int index, const runtime::DeviceInfo &info, Shared &shared, Kernels kernels,
                  std::unique_ptr<runtime::Device> &device) {
  device = std::make_unique<CudaDevice>(index, info, shared, std::move(kernels));
  return static_cast<CudaDevice &>(*device).open();
}

} // namespace allot::cuda
