// Compiles emitted kernels with the real NVRTC, which needs no GPU.
//
// By default each kernel of a sample is compiled for one architecture, in turn. With ALLOT_NVRTC_SWEEP set,
// every kernel is compiled for every architecture.
#include "codegen/driver/Compile.h"
#include "codegen/kernel/AccessAnalysis.h"
#include "codegen/kernel/KernelSimplify.h"
#include "codegen/kernel/KernelVariants.h"
#include "frontend/Import.h"
#include "tests/codegen/cuda/Cases.h"
#include "tests/support/Errors.h"
#include "tests/support/KernelCases.h"

#include <gtest/gtest.h>
#include <llvm/ADT/StringExtras.h>
#include <llvm/ADT/StringSet.h>
#include <llvm/Support/Process.h>
#include <llvm/Support/Regex.h>
#include <nvrtc.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <set>

namespace allot::test {
namespace {

constexpr std::array architectures = {"sm_75", "sm_80", "sm_90", "sm_120"};

struct Assembled {
  std::string log;
  size_t cubinBytes = 0;
};

Assembled assemble(const std::string &source, const std::string &architecture) {
  nvrtcProgram program = nullptr;
  EXPECT_EQ(nvrtcCreateProgram(&program, source.c_str(), "kernels.cu", 0, nullptr, nullptr), NVRTC_SUCCESS);
  std::string target = "-arch=" + architecture;
  // A result from NVRTC's own cache comes without the assembler's report.
  std::array options = {target.c_str(), "--ptxas-options=-v", "--no-cache"};
  Assembled result;
  if (nvrtcCompileProgram(program, options.size(), options.data()) == NVRTC_SUCCESS)
    nvrtcGetCUBINSize(program, &result.cubinBytes);
  size_t logBytes = 0;
  nvrtcGetProgramLogSize(program, &logBytes);
  result.log.resize(logBytes);
  nvrtcGetProgramLog(program, result.log.data());
  nvrtcDestroyProgram(&program);
  return result;
}

/// The assembler's line on an entry's use of local memory.
llvm::StringRef localMemoryOf(llvm::StringRef log, const std::string &entry) {
  return log.split("Function properties for " + entry + "\n")
      .second.split('\n')
      .first.split('.')
      .second.trim();
}

int registersOf(llvm::StringRef log, const std::string &entry) {
  return std::stoi(
      log.split("Function properties for " + entry + "\n").second.split("Used ").second.take_front(3).str());
}

void expectAssemblesCleanly(llvm::ArrayRef<cuda::EmittedKernel> kernels, const std::string &architecture) {
  Assembled assembled = assemble(joinSources(kernels), architecture);
  ASSERT_GT(assembled.cubinBytes, 0) << assembled.log;
  EXPECT_EQ(assembled.log.find("warning"), std::string::npos) << assembled.log.substr(0, 3000);
  for (const cuda::EmittedKernel &kernel : kernels)
    for (const cuda::KernelLaunch &launch : kernel.launches) {
      llvm::StringRef use = localMemoryOf(assembled.log, launch.entry);
      // CUDA's own sine and cosine keep a few words on the stack to reduce very large arguments.
      bool mayHaveFrame = llvm::Regex(" (sin|cos)f?\\(").match(kernel.source);
      EXPECT_TRUE(use.ends_with(" 0 bytes spill stores, 0 bytes spill loads") &&
                  (mayHaveFrame || use.starts_with("0 bytes stack frame")))
          << launch.entry << " on " << architecture << ": " << use.str() << kernel.source;
      // A multiprocessor has 65,536 registers, and needs 512 threads or more to hide the latency of memory.
      EXPECT_LE(registersOf(assembled.log, launch.entry), 65536 / 512)
          << launch.entry << " on " << architecture << kernel.source;
    }
}

/// The sample has one of each set of kernels whose sources differ only in their numbers.
void expectCompiles(llvm::ArrayRef<plan::SymbolicKernel> kernels) {
  bool sweeps = llvm::sys::Process::GetEnv("ALLOT_NVRTC_SWEEP").has_value();
  llvm::StringSet<> seen;
  std::array<std::vector<cuda::EmittedKernel>, architectures.size()> shares;
  for (const plan::SymbolicKernel &kernel : kernels) {
    cuda::EmittedKernel emitted = must(cuda::emitKernel(kernel, manyMultiprocessors));
    std::string key = llvm::join(llvm::split(emitted.source, emitted.name), "");
    if (!sweeps)
      std::erase_if(key, llvm::isDigit);
    if (!seen.insert(key).second)
      continue;
    for (size_t share = 0; share < shares.size(); ++share)
      if (sweeps || seen.size() % shares.size() == share)
        shares[share].push_back(emitted);
  }
  ASSERT_GE(seen.size(), shares.size());
  testing::Test::RecordProperty("kernels", static_cast<int>(seen.size()));
  for (auto [share, architecture] : llvm::zip_equal(shares, architectures))
    expectAssemblesCleanly(share, architecture);
}

TEST(Nvrtc, CompilesTheKernelCases) {
  std::vector<plan::SymbolicKernel> kernels = {hugeCopyCase().kernel};
  for (const std::vector<KernelCase> &cases :
       {patternCases(), gpuCases(), scalarOpCases(1), scalarOpCases(2051)})
    for (const KernelCase &kernelCase : cases)
      kernels.push_back(kernelCase.toEmit());
  for (unsigned seed = 0; seed < 40; ++seed)
    kernels.emplace_back(randomCase(seed).kernel);
  for (unsigned seed = 0; seed < 20; ++seed)
    kernels.push_back(varyingRandomCases(seed, cuda::maxVectorWidth)[0].toEmit());
  expectCompiles(kernels);
}

/// The kernels that the first of two GPUs runs at `batch`, to train a model and to infer with it.
void addKernelsOf(const ImportOptions &model, CompileOptions options, int64_t batch,
                  std::vector<plan::SymbolicKernel> &kernels) {
  options.cluster = must(parseCluster("2xh100-sxm:nvlink"));
  options.strategy = {Strategy::Ddp};
  plan::Plan plan = must(compile(must(importModels(model)), options));
  for (const plan::Program &program : plan.programs)
    for (const plan::Step &step : program.steps)
      if (std::holds_alternative<plan::Kernel>(step.work) && step.devices.front() == 0) {
        plan::KernelSpecializer specializer(step, cuda::maxVectorWidth);
        plan::SymbolValues values;
        kernels.push_back(specializer.specialize(
            specializer.classify({batch, 0, plan.splits}, {plan.maxBatch, 0, plan.splits}, values)));
      }
}

TEST(Nvrtc, CompilesTheExampleModels) {
  std::set<std::filesystem::path> files(std::filesystem::directory_iterator(ALLOT_SOURCE_DIR "/examples"),
                                        {});
  std::vector<plan::SymbolicKernel> kernels;
  for (const std::filesystem::path &file : files) {
    bool isGenerator = file.stem().string().ends_with("generator");
    CompileOptions options{
        .batch = 128,
        .objectives = {isGenerator
                           ? objectiveForModel({LossOptions::MeanSquared}, {.kind = OptimizerOptions::Adam})
                           : objectiveForModel({LossOptions::CrossEntropy}, {.momentum = 0.9})}};
    if (file.extension() == ".pbtxt")
      addKernelsOf({.models = {file}}, options, 128, kernels);
  }
  expectCompiles(kernels);
}

std::vector<plan::SymbolicKernel> bf16ModelKernels() {
  std::vector<plan::SymbolicKernel> kernels;
  CompileOptions options{.batch = 256,
                         .objectives = {objectiveForModel({LossOptions::CrossEntropy}, {.momentum = 0.9})}};
  options.precision = plan::Precision::Bf16;
  addKernelsOf({.models = {ALLOT_SOURCE_DIR "/examples/resnet50.pbtxt"}}, options, 256, kernels);

  std::string config = testing::TempDir() + "allot-gpt2-" + std::to_string(getpid());
  std::filesystem::create_directories(config);
  std::ofstream(config + "/config.json") << R"({"model_type": "gpt2", "n_layer": 1})";
  options.batch = 16;
  options.objectives = {objectiveForModel({LossOptions::NextToken}, {.kind = OptimizerOptions::Adam})};
  for (int64_t batch : {16, 11})
    addKernelsOf({.models = {config}, .dims = {{"seq", 1024}}, .needsWeights = false}, options, batch,
                 kernels);
  std::filesystem::remove_all(config);
  return kernels;
}

TEST(Nvrtc, CompilesAResNetAndATransformerInBf16) { expectCompiles(bf16ModelKernels()); }

TEST(Bf16Models, DoNoFloat64WorkForEachElementAndReadLogitsAsVectors) {
  int lossKernels = 0;
  for (const plan::SymbolicKernel &original : bf16ModelKernels()) {
    plan::SymbolicKernel kernel = plan::simplifyKernel(original);
    plan::AccessAnalysis analysis(kernel);
    std::string source = must(cuda::emitKernel(kernel, manyMultiprocessors)).source;
    for (auto [id, instruction] : llvm::enumerate(kernel.instructions))
      if (instruction.type == ElementType::F64) {
        auto loops = llvm::to_vector_of<int>(analysis.loopsOf(static_cast<int>(id)).set_bits());
        EXPECT_LT(analysis.pointCount(loops), 1 << 16) << source;
      }
    bool isOfLoss = llvm::is_contained(kernel.loops, 50257) && source.find("expf(") != std::string::npos;
    if (isOfLoss) {
      ++lossKernels;
      EXPECT_NE(source.find("*(const int4 *)"), std::string::npos) << source;
    }
  }
  EXPECT_GE(lossKernels, 2);
}

} // namespace
} // namespace allot::test
