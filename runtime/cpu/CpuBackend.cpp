#include "codegen/llvm/KernelCompiler.h"
#include "ir/plan/Transfer.h"
#include "runtime/CacheFolder.h"
#include "runtime/cpu/Calls.h"
#include "runtime/cpu/Collective.h"
#include "runtime/cpu/HostMemory.h"
#include "runtime/cpu/Primitives.h"

namespace allot::cpu {
namespace {

Status statusOf(llvm::Error failure) { return {.problem = llvm::toString(std::move(failure))}; }

class KernelLaunch final : public CpuLaunch {
public:
  KernelLaunch(const plan::Kernel &kernel, const CompiledKernel &code, const Site &site)
      : code(code), team(site.team) {
    for (const plan::KernelOperand &operand : kernel.operands)
      operands.push_back(site.addresses.of(operand.buffer, site.device));
    scratchLayout.reserve(code.scratchBytes);
  }

  Status run(uint8_t *scratch) override {
    for (int phase = 0; phase < code.phaseCount; ++phase)
      team.run(code.threadCount, [&](int thread) { code.entry(operands.data(), scratch, phase, thread); });
    return {};
  }

private:
  CompiledKernel code;
  const Team &team;
  std::vector<void *> operands;
};

/// A group of cores. Its thread does the work of both queues as it is submitted.
class CpuDevice final : public runtime::Device {
public:
  CpuDevice(int index, llvm::ArrayRef<int> cores, KernelCompiler &compiler, Barriers &barriers)
      : index(index), team(cores), compiler(compiler), barriers(barriers) {}

  bool isHost() const override { return true; }

  Status allocate(runtime::MemoryKind /*kind*/, int64_t sizeBytes,
                  std::unique_ptr<runtime::Memory> &memory) override {
    return allocateHostMemory(sizeBytes, memory);
  }

  Status prepare(const plan::Step &step, const runtime::Addresses &addresses,
                 std::unique_ptr<runtime::Launch> &launch) override {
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

  Status submit(runtime::Queue /*queue*/, runtime::Launch &launch) override {
    return static_cast<CpuLaunch &>(launch).run(scratch ? scratch->address() : nullptr);
  }

private:
  Status createLaunch(const plan::Step &step, const Site &site, std::unique_ptr<CpuLaunch> &launch) {
    if (const auto *matmul = std::get_if<plan::Matmul>(&step.work)) {
      launch = prepareMatmul(*matmul, site);
    } else if (const auto *convolution = std::get_if<plan::Convolution>(&step.work)) {
      launch = prepareConvolution(*convolution, site);
    } else if (const auto *collective = std::get_if<plan::Collective>(&step.work)) {
      launch = prepareCollective(*collective, site,
                                 plan::staysLocal(*collective) ? nullptr : &barriers.of(step.devices));
    } else {
      const auto &kernel = std::get<plan::Kernel>(step.work);
      llvm::Expected<CompiledKernel> code = compiler.compile(kernel, team.size());
      if (!code)
        return statusOf(code.takeError());
      launch = std::make_unique<KernelLaunch>(kernel, *code, site);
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
  KernelCompiler &compiler;
  Barriers &barriers;
  std::unique_ptr<runtime::Memory> scratch;
  int64_t scratchBytes = 0;
};

class CpuBackend final : public runtime::Backend {
public:
  CpuBackend(int deviceCount, std::unique_ptr<KernelCompiler> compiler)
      : deviceCount(deviceCount), compiler(std::move(compiler)) {}

  /// Unused devices keep their cores, so that a step takes the time that the planner gave it.
  Status open(int index, std::unique_ptr<runtime::Device> &device) override {
    device =
        std::make_unique<CpuDevice>(index, coresOfDevice(cores, index, deviceCount), *compiler, barriers);
    return {};
  }

  void abort() override { barriers.abort(); }

private:
  Barriers barriers;
  int deviceCount;
  std::vector<int> cores = allowedCores();
  std::unique_ptr<KernelCompiler> compiler;
};

} // namespace

extern "C" [[gnu::visibility("default")]] runtime::BackendEntry allotCreateBackend3;

void allotCreateBackend3(const plan::Plan &plan, double /*deadlineSeconds*/,
                         std::unique_ptr<runtime::Backend> &backend, Status &status) {
  llvm::Expected<std::unique_ptr<KernelCompiler>> compiler = KernelCompiler::create(runtime::cacheFolder());
  if (compiler)
    backend = std::make_unique<CpuBackend>(plan.deviceCount(), std::move(*compiler));
  else
    status = statusOf(compiler.takeError());
}

} // namespace allot::cpu
