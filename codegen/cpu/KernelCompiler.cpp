#include "codegen/cpu/KernelCompiler.h"

#include "codegen/cpu/KernelEmitter.h"
#include "codegen/cpu/Lowering.h"
#include "codegen/cpu/VectorMath.h"
#include "codegen/kernel/KernelKey.h"
#include "codegen/kernel/KernelSimplify.h"
#include "ir/support/FileCache.h"

#include <llvm/Config/llvm-config.h>
#include <llvm/ExecutionEngine/Orc/AbsoluteSymbols.h>
#include <llvm/ExecutionEngine/Orc/LLJIT.h>
#include <llvm/IR/Verifier.h>
#include <llvm/Support/TargetSelect.h>
#include <llvm/Target/TargetMachine.h>
#include <llvm/TargetParser/Host.h>

#include <mutex>

namespace allot::cpu {
namespace {

namespace orc = llvm::orc;

int hostVectorBytes() {
  llvm::StringMap<bool> features = llvm::sys::getHostCPUFeatures();
  if (features.lookup("avx512f"))
    return 64;
  return features.lookup("avx") ? 32 : 16;
}

class JitCompiler final : public KernelCompiler {
public:
  JitCompiler(orc::JITTargetMachineBuilder host, std::unique_ptr<orc::LLJIT> jit, llvm::StringRef cacheFolder,
              int vectorBytes)
      : host(std::move(host)), jit(std::move(jit)), cache(cacheFolder), vectorBytes(vectorBytes) {
    std::vector<std::string> features = this->host.getFeatures().getFeatures();
    llvm::sort(features);
    targetKey = llvm::join_items(' ', this->host.getTargetTriple().str(), this->host.getCPU(),
                                 llvm::join(features, ","), std::to_string(vectorBytes));
  }

  llvm::Expected<CompiledKernel> compile(const plan::SymbolicKernel &original, int threadCount) override {
    plan::SymbolicKernel kernel = plan::simplifyKernel(original);
    assert(kernel.loops.size() <= maxLoopCount && "verify the kernel first");
    std::string name = "kernel_" + FileCache::digestOf({ALLOT_EMITTER_VERSION, LLVM_VERSION_STRING, targetKey,
                                                        std::to_string(threadCount), plan::keyOf(kernel)});

    // Threads that want one kernel wait for the first of them. Different kernels compile at once.
    Entry &entry = entryFor(name);
    std::scoped_lock lock(entry.mutex);
    if (entry.compiled.entry != nullptr)
      return entry.compiled;

    LoopSchedule schedule = scheduleKernel(kernel, std::max(threadCount, 1), vectorBytes);
    std::optional<std::string> object = cache.find(name);
    if (!object) {
      ALLOT_ASSIGN(std::string generated, generate(name, kernel, schedule));
      cache.save(name, generated);
      object = std::move(generated);
    }
    ALLOT_ASSIGN(orc::ExecutorAddr address, link(name, *object));
    entry.compiled = {.entry = address.toPtr<CompiledKernel::Entry>(),
                      .phaseCount = static_cast<int>(schedule.nests.size()),
                      .threadCount = schedule.threadCount,
                      .scratchBytes = schedule.scratchBytes};
    return entry.compiled;
  }

private:
  struct Entry {
    std::mutex mutex;
    CompiledKernel compiled;
  };

  Entry &entryFor(llvm::StringRef name) {
    std::scoped_lock lock(mutex);
    return entries[name];
  }

  /// Threads that link at once finish each other's lookups, through atomics that ThreadSanitizer cannot see.
  /// Linking is brief, so they take turns.
  llvm::Expected<orc::ExecutorAddr> link(llvm::StringRef name, llvm::StringRef object) {
    std::scoped_lock lock(linkMutex);
    ALLOT_TRY(jit->addObjectFile(llvm::MemoryBuffer::getMemBufferCopy(object, name)));
    return jit->lookup(name);
  }

  /// A target machine serves one thread at a time, and is slow to make.
  llvm::Expected<std::unique_ptr<llvm::TargetMachine>> takeMachine() {
    std::scoped_lock lock(mutex);
    if (idleMachines.empty())
      return host.createTargetMachine();
    return idleMachines.pop_back_val();
  }

  void returnMachine(std::unique_ptr<llvm::TargetMachine> machine) {
    std::scoped_lock lock(mutex);
    idleMachines.push_back(std::move(machine));
  }

  llvm::Expected<std::string> generate(llvm::StringRef name, const plan::SymbolicKernel &kernel,
                                       const LoopSchedule &schedule) {
    llvm::LLVMContext context;
    llvm::Module module(name, context);
    module.setTargetTriple(jit->getTargetTriple());
    module.setDataLayout(jit->getDataLayout());
    llvm::Function *function = emitKernel(module, name, kernel, schedule);
    for (llvm::StringRef attribute : {"prefer-vector-width", "min-legal-vector-width"})
      function->addFnAttr(attribute, std::to_string(8 * vectorBytes));
    std::string problems;
    if (llvm::raw_string_ostream out(problems); llvm::verifyModule(module, &out))
      return internalError("the code for a kernel is malformed: " + problems);

    ALLOT_ASSIGN(std::unique_ptr<llvm::TargetMachine> machine, takeMachine());
    ALLOT_ASSIGN(std::string object, lowerToObject(*function, *machine));
    returnMachine(std::move(machine));
    return object;
  }

  orc::JITTargetMachineBuilder host;
  std::unique_ptr<orc::LLJIT> jit;
  FileCache cache;
  int vectorBytes;
  std::string targetKey;
  std::mutex linkMutex;

  /// Guards `host` and the members below.
  std::mutex mutex;
  llvm::StringMap<Entry> entries;
  llvm::SmallVector<std::unique_ptr<llvm::TargetMachine>> idleMachines;
};

} // namespace

llvm::Expected<std::unique_ptr<KernelCompiler>> KernelCompiler::create(llvm::StringRef cacheFolder,
                                                                       int vectorBytes) {
  static const bool unsupported = llvm::InitializeNativeTarget() || llvm::InitializeNativeTargetAsmPrinter();
  if (unsupported)
    return internalError("LLVM was built without support for this processor");
  ALLOT_ASSIGN(orc::JITTargetMachineBuilder host, orc::JITTargetMachineBuilder::detectHost());
  host.setRelocationModel(llvm::Reloc::PIC_)
      .setCodeModel(llvm::CodeModel::Small)
      .setCodeGenOptLevel(llvm::CodeGenOptLevel::Less);
  ALLOT_ASSIGN(std::unique_ptr<orc::LLJIT> jit, orc::LLJITBuilder()
                                                    .setJITTargetMachineBuilder(host)
                                                    .setPlatformSetUp(orc::setUpInactivePlatform)
                                                    .create());

  orc::SymbolMap symbols;
  for (const auto &[name, address] : libraryMathFunctions())
    symbols[jit->mangleAndIntern(name)] = {orc::ExecutorAddr::fromPtr(address),
                                           llvm::JITSymbolFlags::Exported | llvm::JITSymbolFlags::Callable};
  ALLOT_TRY(jit->getMainJITDylib().define(orc::absoluteSymbols(std::move(symbols))));
  return std::make_unique<JitCompiler>(std::move(host), std::move(jit), cacheFolder,
                                       vectorBytes != 0 ? vectorBytes : hostVectorBytes());
}

} // namespace allot::cpu
