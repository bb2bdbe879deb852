#include "codegen/cpu/KernelCompiler.h"
#include "codegen/kernel/KernelVariants.h"
#include "ir/plan/Transfer.h"
#include "ir/support/HostLimits.h"
#include "runtime/backend/CacheFolder.h"
#include "runtime/backend/Cores.h"
#include "runtime/cpu/Collective.h"
#include "runtime/cpu/CommunicationQueue.h"
#include "runtime/cpu/HostMemory.h"
#include "runtime/cpu/LibraryCalls.h"
#include "runtime/cpu/Primitives.h"

#include <climits>

namespace allot::cpu {
namespace {

Status statusOf(llvm::Error failure) { return {.problem = llvm::toString(std::move(failure))}; }

class KernelLaunch final : public CpuLaunch {
public:
  KernelLaunch(const plan::Kernel &kernel, const CompiledKernel &code, plan::SymbolValues symbols,
               const PrepareContext &context)
      : code(code), symbols(std::move(symbols)), team(context.team) {
    for (const plan::KernelOperand &operand : kernel.operands)
      operands.push_back(context.addresses.of(operand.buffer, context.device));
    scratchLayout.reserve(code.scratchBytes);
  }

  Status run(uint8_t *scratch) override {
    for (int phase = 0; phase < code.phaseCount; ++phase)
      team.run(code.threadCount,
               [&](int thread) { code.entry(operands.data(), scratch, phase, thread, symbols.data()); });
    return {};
  }

private:
  CompiledKernel code;
  plan::SymbolValues symbols;
  const Team &team;
  std::vector<void *> operands;
};

/// What the devices of one session share in one process.
struct Shared {
  runtime::BackendSetup setup;
  std::unique_ptr<KernelCompiler> compiler;
  std::vector<int> cores = coresForTeams();
  SpinSwitch spinSwitch{static_cast<int>(cores.size())};
  Barriers barriers;
  /// Null unless the session spans several ranks.
  std::unique_ptr<CommunicationQueue> communication;
};

/// A group of cores. Its thread does the work of both queues as it is submitted, except for collectives that
/// reach other ranks, which it leaves to the communication queue.
class CpuDevice final : public runtime::Device {
public:
  CpuDevice(int index, llvm::ArrayRef<int> cores, int mostThreads, Shared &shared)
      : index(index), team(cores, mostThreads, shared.spinSwitch), shared(shared) {}

  bool isHost() const override { return true; }
  bool overlapsCommunication() const override { return shared.communication != nullptr; }

  Status allocate(runtime::MemoryKind /*kind*/, int64_t sizeBytes,
                  std::unique_ptr<runtime::Memory> &memory) override {
    return allocateHostMemory(sizeBytes, memory);
  }

  Status prepare(const plan::Step &step, const runtime::Addresses &addresses,
                 std::unique_ptr<runtime::Launch> &launch) override {
    const auto *collective = std::get_if<plan::Collective>(&step.work);
    if (collective && !llvm::all_of(step.devices, [&](int device) { return shared.setup.isLocal(device); }) &&
        !plan::staysLocal(*collective))
      return shared.communication->prepare(step, addresses, shared.setup.deviceRanks, index, launch);
    std::unique_ptr<CpuLaunch> prepared;
    try {
      ALLOT_CHECK(createLaunch(step, {index, team, addresses}, prepared));
    } catch (const dnnl::error &error) {
      return cpu::statusOf(error.status);
    } catch (const std::bad_alloc &) {
      return {.problem = "out of memory", .remedy = "free some of this machine's memory"};
    }
    ALLOT_CHECK(growScratch(prepared->scratchLayout.sizeBytes()));
    launch = std::move(prepared);
    return {};
  }

  Status prepareKernel(const plan::Step &step, const runtime::KernelBinding &binding,
                       const runtime::Addresses &addresses,
                       std::unique_ptr<runtime::Launch> &launch) override {
    plan::SymbolValues symbols;
    llvm::Expected<const CompiledKernel *> code =
        kernels.find(step, binding.run, binding.largest, symbols, [&](const plan::SymbolicKernel &kernel) {
          return shared.compiler->compile(kernel, team.size());
        });
    if (!code)
      return statusOf(code.takeError());
    auto prepared =
        std::make_unique<KernelLaunch>(std::get<plan::Kernel>(step.work), **code, std::move(symbols),
                                       PrepareContext{index, team, addresses});
    ALLOT_CHECK(growScratch(prepared->scratchLayout.sizeBytes()));
    launch = std::move(prepared);
    return {};
  }

  void forgetKeptWeights() override { calls.forgetKeptWeights(); }

  Status submit(runtime::Queue queue, runtime::Launch &launch) override {
    if (shared.communication && queue == runtime::Queue::Communication) {
      if (const auto *queued = dynamic_cast<const QueuedCollective *>(&launch))
        return shared.communication->submit(index, *queued);
      ALLOT_CHECK(shared.communication->drain(index));
    }
    auto &step = static_cast<CpuLaunch &>(launch);
    Status status;
    team.runStep(step.lastJobTime, [&] { status = step.run(scratch ? scratch->address() : nullptr); });
    return status;
  }

  Status createEvent(std::unique_ptr<runtime::Event> &event) override {
    event = std::make_unique<CpuEvent>();
    return {};
  }
  Status createTimedEvent(std::unique_ptr<runtime::Event> &event) override { return createEvent(event); }
  Status secondsBetween(runtime::Event &from, runtime::Event &to, double &seconds) override {
    seconds = static_cast<CpuEvent &>(to).seconds - static_cast<CpuEvent &>(from).seconds;
    return {};
  }
  Status record(runtime::Queue queue, runtime::Event &event) override {
    if (queue == runtime::Queue::Communication)
      return shared.communication->record(index, static_cast<CpuEvent &>(event));
    static_cast<CpuEvent &>(event).complete();
    return {};
  }
  Status await(runtime::Queue /*queue*/, runtime::Event &event) override {
    return shared.communication->await(static_cast<CpuEvent &>(event));
  }

private:
  Status createLaunch(const plan::Step &step, const PrepareContext &context,
                      std::unique_ptr<CpuLaunch> &launch) {
    if (const auto *collective = std::get_if<plan::Collective>(&step.work)) {
      launch = prepareCollective(*collective, context,
                                 plan::staysLocal(*collective) ? nullptr : &shared.barriers.of(step.devices));
    } else if (const auto *kernel = std::get_if<plan::Kernel>(&step.work)) {
      llvm::Expected<CompiledKernel> code = shared.compiler->compile(*kernel, team.size());
      if (!code)
        return statusOf(code.takeError());
      launch = std::make_unique<KernelLaunch>(*kernel, *code, plan::SymbolValues(), context);
    } else {
      launch = calls.prepare(step, context);
    }
    return {};
  }

  Status growScratch(int64_t sizeBytes) {
    if (sizeBytes <= scratchBytes)
      return {};
    scratch.reset();
    scratchBytes = sizeBytes;
    return allocateHostMemory(sizeBytes, scratch);
  }

  int index;
  Team team;
  Shared &shared;
  LibraryCalls calls;
  /// Vectors need no alignment here.
  plan::KernelVariants<CompiledKernel> kernels{1};
  std::unique_ptr<runtime::Memory> scratch;
  int64_t scratchBytes = 0;
};

class CpuBackend final : public runtime::Backend {
public:
  Status start(const plan::Plan &plan, const runtime::BackendSetup &setup) {
    shared.setup = setup;
    llvm::Expected<std::unique_ptr<KernelCompiler>> compiler = KernelCompiler::create(runtime::cacheFolder());
    if (!compiler)
      return statusOf(compiler.takeError());
    shared.compiler = std::move(*compiler);
    // Unused devices keep their cores, so that a step takes the time that the planner gave it.
    for (int device = 0; device < plan.deviceCount(); ++device)
      if (setup.isLocal(device))
        localDevices.push_back(device);
    if (!localDevices.empty()) {
      int usableCount = std::min(static_cast<int>(shared.cores.size()), HostLimits().quotaCoreCount());
      threadsEach = std::max(usableCount / static_cast<int>(localDevices.size()), 1);
    }
    if (!setup.ranks)
      return {};
    shared.communication = std::make_unique<CommunicationQueue>(*setup.ranks, plan.deviceCount());
    return agreeOnThreads();
  }

  Status open(int index, std::unique_ptr<runtime::Device> &device) override {
    device = std::make_unique<CpuDevice>(index, coresOf(index), threadsEach, shared);
    return {};
  }

  void abort() override {
    shared.barriers.abort();
    if (shared.communication)
      shared.communication->abort();
  }

private:
  llvm::ArrayRef<int> coresOf(int device) const {
    return runtime::shareOfCores(shared.cores, llvm::find(localDevices, device) - localDevices.begin(),
                                 static_cast<int>(localDevices.size()));
  }

  /// All devices get equally many: replicas that split their sums differently would drift apart.
  Status agreeOnThreads() {
    std::vector<std::string> counts;
    ALLOT_CHECK(shared.setup.ranks->gather("sharing out the cores", std::to_string(threadsEach), counts));
    for (const std::string &count : counts)
      threadsEach = std::min(threadsEach, std::stoi(count));
    return {};
  }

  Shared shared;
  std::vector<int> localDevices;
  int threadsEach = INT_MAX;
};

} // namespace

extern "C" [[gnu::visibility("default")]] runtime::BackendEntry allotCreateBackend5;

void allotCreateBackend5(const plan::Plan &plan, const runtime::BackendSetup &setup,
                         std::unique_ptr<runtime::Backend> &backend, Status &status) {
  auto created = std::make_unique<CpuBackend>();
  status = created->start(plan, setup);
  backend = std::move(created);
}

} // namespace allot::cpu
