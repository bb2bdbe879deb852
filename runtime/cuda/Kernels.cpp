#include "runtime/cuda/Kernels.h"

#include "codegen/kernel/KernelKey.h"
#include "runtime/cuda/PrepareContext.h"

namespace allot::cuda {

llvm::Expected<Kernels::Code> Kernels::emit(const plan::SymbolicKernel &kernel) {
  ALLOT_ASSIGN(EmittedKernel emitted, emitKernel(kernel, multiprocessorCount));
  added.push_back(&library->request(emitted, architecture));
  return Code{{.launches = std::move(emitted.launches), .scratchBytes = emitted.scratchBytes}, added.back()};
}

Status Kernels::add(const plan::Step &step, const runtime::KernelBinding &binding,
                    const runtime::Addresses &addresses, Scratch &scratch, CudaLaunch &launch) {
  plan::SymbolValues symbols;
  llvm::Expected<const Code *> code =
      variants.find(step, binding.run, binding.largest, symbols,
                    [&](const plan::SymbolicKernel &kernel) { return emit(kernel); });
  if (!code)
    return {.problem = llvm::toString(code.takeError())};
  std::vector<void *> operands;
  for (const plan::KernelOperand &operand : std::get<plan::Kernel>(step.work).operands)
    operands.push_back(addresses.of(operand.buffer, binding.run.device));
  return addLaunches(**code, symbols, std::move(operands), scratch, launch);
}

Status Kernels::add(const plan::Kernel &kernel, std::vector<void *> operands, Scratch &scratch,
                    CudaLaunch &launch) {
  plan::SymbolValues symbols;
  plan::SymbolicKernel general = plan::generalize(kernel, maxVectorWidth, symbols);
  std::string key = plan::keyOf(general);
  if (!generalized.contains(key)) {
    llvm::Expected<Code> code = emit(general);
    if (!code)
      return {.problem = llvm::toString(code.takeError())};
    generalized.emplace(key, std::move(*code));
  }
  return addLaunches(generalized.at(key), symbols, std::move(operands), scratch, launch);
}

Status Kernels::addLaunches(const Code &code, const plan::SymbolValues &symbols, std::vector<void *> operands,
                            Scratch &scratch, CudaLaunch &launch) {
  uint8_t *scratchAddress = nullptr;
  ALLOT_CHECK(scratch.reserve(code.emitted.scratchBytes, scratchAddress));
  operands.push_back(scratchAddress);
  for (auto [position, shape] : llvm::enumerate(code.emitted.launches))
    launch.actions.emplace_back(
        [loaded = code.loaded, position,
         arguments = LaunchArguments(shape, operands, symbols)](cudaStream_t stream) mutable -> Status {
          ALLOT_CALL(cudaLaunchKernel, loaded->entries[position], dim3(arguments.blockCount),
                     dim3(arguments.blockThreads), arguments.pointers(), 0, stream);
          return {};
        });
  return {};
}

Status Kernels::load() {
  if (added.empty())
    return {};
  ALLOT_CHECK(library->load());
  // Asking about a kernel loads it on this GPU. Left to the first launch, that may wait for the whole GPU,
  // and so for a collective whose other members wait for this thread.
  for (const LoadedKernel *kernel : std::exchange(added, {}))
    for (cudaKernel_t entry : kernel->entries) {
      cudaFuncAttributes attributes;
      ALLOT_CALL(cudaFuncGetAttributes, &attributes, entry);
    }
  return {};
}

} // namespace allot::cuda
